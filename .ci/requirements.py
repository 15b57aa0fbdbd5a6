"""Print the requirements of skscene and of the named extras, without building skscene."""

import argparse
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def iter_extra_requirements(extras: list[str]) -> Iterator[str]:
    """Yield the requirements of `extras`, expanding references such as "skscene[plot]"."""
    for extra in extras:
        for requirement in PROJECT["optional-dependencies"][extra]:
            reference = re.fullmatch(r"skscene\[(?P<extras>.*)\](?P<marker>;.*|)", requirement)
            if reference is None:
                yield requirement
                continue
            nested_extras = reference["extras"].replace(" ", "").split(",")
            for nested_requirement in iter_extra_requirements(nested_extras):
                yield nested_requirement + reference["marker"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("extras", nargs="*")
parser.add_argument("--oldest", action="store_true", help="pin each to its minimum version")
arguments = parser.parse_args()
for requirement in [*PROJECT["dependencies"], *iter_extra_requirements(arguments.extras)]:
    print(re.sub(r">=([\d.]+)", r"==\1.*", requirement) if arguments.oldest else requirement)
