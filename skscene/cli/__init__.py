"""The ``skscene`` command: arguments and printing only, over the public API."""

from skscene.cli._main import main

__all__ = ["main"]
