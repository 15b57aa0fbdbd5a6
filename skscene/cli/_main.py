"""The group of commands, and the reporting of errors and warnings."""

import io
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from skscene import SksceneWarning, __version__
from skscene.cli._audit import run_audit
from skscene.cli._demo import run_demo
from skscene.cli._evaluate import run_evaluate
from skscene.cli._explain import run_explain
from skscene.cli._map import run_map
from skscene.cli._predict import run_predict
from skscene.cli._search import run_index, run_search
from skscene.cli._suggest import run_suggest
from skscene.cli._train import run_train


@click.group(
    "skscene",
    commands=[
        run_demo,
        run_audit,
        run_evaluate,
        run_suggest,
        run_train,
        run_predict,
        run_map,
        run_explain,
        run_index,
        run_search,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def command_group() -> None:
    """Classify scenes from labelled images, on a CPU.

    \b
    Examples:
      skscene demo
      skscene evaluate images/
      skscene train images/ -o scenes.skscene
      skscene predict scenes.skscene new/ --csv > labels.csv
    """


def _exit_with_error(message: object, status: int = 1) -> NoReturn:
    click.echo(f"error: {message}", err=True)
    sys.exit(status)


def _log_warning(message: Warning | str, *args: object) -> None:
    logging.getLogger("skscene").warning("%s", message)


def _run_command(arguments: Sequence[str] | None) -> int | None:
    """Run the command, printing skscene's warnings as plain text and hiding other libraries'."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("always", SksceneWarning)
        warnings.showwarning = _log_warning  # type: ignore[assignment]
        return command_group.main(arguments, "skscene", standalone_mode=False)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Any file name can be printed, and a redirected table is UTF-8 on every system.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape", line_buffering=True)
    logging.basicConfig(format="%(message)s")
    try:
        sys.exit(_run_command(arguments))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    except OSError as error:
        _exit_with_error(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        )
    except MemoryError:
        _exit_with_error(
            "out of memory; use fewer --jobs, or --set memory_limit to what this machine has"
        )
    except (ValueError, ImportError) as error:
        _exit_with_error(error)
