"""``--help`` lists the commands, the methods and valid examples."""

import re
import shlex

import pytest

from skscene.classifier import METHOD_NAMES
from skscene.cli._main import command_group

COMMAND_NAMES = [
    "audit", "demo", "evaluate", "explain", "index", "map", "predict", "search", "suggest", "train",
]  # fmt: skip


def get_option_help(help_text, option):
    """Return the description of `option` on one line."""
    description = re.search(rf"^  {option} \S+ +(.*?)^  -", help_text, re.M | re.S)[1]
    return " ".join(re.sub(r"-\n +", "-", description).split())


def test_main_help_lists_commands(run_cli):
    result = run_cli("--help")
    assert result.status == 0
    _, command_section = result.out.split("Commands:")
    assert re.findall(r"^  (\w+) ", command_section, re.M) == COMMAND_NAMES
    assert "Examples:" in result.out


@pytest.mark.parametrize("name", COMMAND_NAMES)
def test_help_has_valid_examples(run_cli, name):
    result = run_cli(name, "--help")
    assert result.status == 0
    examples = re.findall(rf"^    skscene {name}\b([^>\n]*)", result.out, re.M)
    assert examples
    for example in examples:
        # This parses the arguments without running the command, and raises if one is invalid.
        command_group.commands[name].make_context(name, shlex.split(example))


@pytest.mark.parametrize(
    ("name", "expected_methods"),
    [
        ("audit", METHOD_NAMES),
        ("evaluate", METHOD_NAMES),
        ("train", METHOD_NAMES),
        ("suggest", ["fisher", "fisher+network", "network"]),
    ],
)
def test_help_lists_methods(run_cli, name, expected_methods):
    description = get_option_help(run_cli(name, "--help").out, "--method")
    method_list = description.split(".")[0].removeprefix("One of ")
    assert re.split(", | or ", method_list) == list(expected_methods)
    assert "[default: fisher]" in description
