"""Options and helpers that several commands share."""

import ast
import functools
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

import skscene

Command = Callable[..., Any]

# The parameters that `--set` may give to a command that does not train a classifier.
READ_PARAMETERS = ("bands", "intensity_range")
CACHE_PARAMETERS = ("cache", "cache_size")

_KEYWORD_VALUES = {"true": True, "false": False, "none": None}
_DATA_OPTIONS = {
    "layout": (
        "LEVELS",
        "What each level of a directory names: class, split, group or skip, as in split/class.",
    ),
    "image_folder": ("DIR", "The directory of a table's images, if they are not beside it."),
    "path_column": ("NAME", "A table's column of images, by its header or its position from 1."),
    "label_column": ("NAME", "Its column of labels. Repeat it for one-hot columns."),
    "group_column": ("NAME", "Its column of groups, which no split may divide."),
    "split_column": ("NAME", "Its column of train, test and validation."),
}


class MethodOption(click.Option):
    """An option whose help lists the methods. They are imported only when the help is shown."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        self.help = (self.help or "").format(methods=", ".join(skscene.classifier.METHOD_NAMES))
        return super().get_help_record(ctx)


def _parse_value(name: str, text: str) -> Any:
    if name == "cache":  # a directory, even if it is named 2024
        return text
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text.split(",") if name == "descriptor" else text


def _parse_assignments(context: Any, option: Any, assignments: Sequence[str]) -> dict[str, Any]:
    parameters = {}
    for assignment in assignments:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise click.BadParameter(f"{assignment!r} must be NAME=VALUE, such as n_words=300")
        name = name.strip().replace("-", "_")
        parameters[name] = _parse_value(name, value.strip())
    return parameters


method_option = click.option(
    "--method", cls=MethodOption, default="fisher", show_default=True, metavar="M",
    help="One of {methods}.",
)  # fmt: skip
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, metavar="N",
    help="Seeds every random choice.",
)  # fmt: skip
jobs_option = click.option(
    "--jobs", type=int, default=-1, metavar="N", help="Threads; by default every core."
)
set_option = click.option(
    "--set", "parameters", multiple=True, metavar="NAME=VALUE", callback=_parse_assignments,
    help="Set a parameter, such as n_words=300 or bands=0,1,2. May be repeated.",
)  # fmt: skip
_cache_option = click.option(
    "--cache", metavar="DIR", help="Store the images' vectors here, so that later runs are faster."
)
network_option = click.option(
    "--network", metavar="NAME",
    help="The pretrained network: resnet18, resnet50, a directory of weights, or an ONNX file.",
)  # fmt: skip
skip_option = click.option(
    "--skip-bad", "on_error", flag_value="skip", default="raise",
    help="Continue without images that cannot be read.",
)  # fmt: skip
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Encode the images on this Dask cluster."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def add_set_and_cache_options(command: Command) -> Command:
    """Add --set, and --cache as a short form of one parameter."""

    @functools.wraps(command)
    def call(cache: str | None, **arguments: Any) -> Any:
        if cache is not None:
            arguments["parameters"]["cache"] = cache
        return command(**arguments)

    return set_option(_cache_option(call))


def add_data_options(command: Command) -> Command:
    """Add the options of `read_collection`. Those that are set are passed as `data_options`."""

    @functools.wraps(command)
    def call(**arguments: Any) -> Any:
        values = {name: arguments.pop(name) for name in _DATA_OPTIONS}
        data_options = {name: value for name, value in values.items() if value not in (None, ())}
        return command(data_options=data_options, **arguments)

    for name, (metavar, text) in reversed(_DATA_OPTIONS.items()):
        flag = f"--{name.replace('_', '-')}"
        click.option(flag, metavar=metavar, help=text, multiple=name == "label_column")(call)
    return call


def should_show_progress() -> bool:
    return sys.stderr.isatty()


def check_parameter_names(parameters: dict[str, Any], valid_names: Collection[str]) -> None:
    if unknown_names := parameters.keys() - set(valid_names):
        raise click.UsageError(
            f"--set {min(unknown_names)}: no such parameter; choose from {', '.join(valid_names)}"
        )


def make_classifier(
    method: str, seed: int, jobs: int, on_error: str, parameters: dict[str, Any]
) -> "skscene.SceneClassifier":
    verbose = should_show_progress()
    classifier = skscene.SceneClassifier(method, seed, jobs, on_error=on_error, verbose=verbose)
    check_parameter_names(parameters, classifier.get_params())
    return classifier.set_params(**parameters)


@contextmanager
def suggest_skip_option() -> Iterator[None]:
    """Name --skip-bad in an error about unusable images, instead of the Python parameter."""
    try:
        yield
    except skscene.io.UnusableImagesError as error:
        remedy = error.remedy and "add --skip-bad"
        raise skscene.io.UnusableImagesError(error.errors, remedy) from None


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs the extra 'dask': install skscene[dask]") from None
    # Dask's own configuration sets the timeout.
    with Client(address), joblib.parallel_config("dask"):
        yield


def find_input_images(
    paths: Sequence[str], sorter: "skscene.io.FileSorter | None" = None
) -> list[str]:
    files = skscene.io.find_images(paths) if sorter is None else sorter.find_images(paths)
    if not files:
        raise ValueError(f"there are no images in {', '.join(paths)}")
    return files
