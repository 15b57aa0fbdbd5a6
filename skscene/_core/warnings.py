"""Warning categories for the events that change a result."""

import inspect
import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_DECORATOR_MODULES = ("contextlib", "sklearn.utils._set_output")


class SksceneWarning(UserWarning):
    """The base class of skscene's warnings. Each reports something that changes a result.

    Examples
    --------
    >>> import warnings, skscene
    >>> with warnings.catch_warnings(action="error", category=skscene.SksceneWarning):
    ...     groups = skscene.find_duplicates(skscene.datasets.toy_tiles()[0])
    """


class SkippedInputWarning(SksceneWarning):
    """Images, files or rows of a table were left out.

    Examples
    --------
    >>> import warnings, skscene
    >>> with warnings.catch_warnings(action="ignore", category=skscene.SkippedInputWarning):
    ...     groups = skscene.find_duplicates([[[0.0]], "missing.jpg"], on_error="skip")
    """


class FallbackWarning(SksceneWarning):
    """Less was done than requested, such as no calibration, fewer words or another solver.

    Examples
    --------
    >>> import warnings, skscene
    >>> with warnings.catch_warnings(action="ignore", category=skscene.FallbackWarning):
    ...     indices = skscene.suggest(skscene.datasets.toy_tiles()[0][:3], 5)
    """


class ImageSizeWarning(SksceneWarning):
    """The sizes or pixel sizes of the images differ enough to affect the result.

    Examples
    --------
    >>> import skscene
    >>> issubclass(skscene.ImageSizeWarning, skscene.SksceneWarning)
    True
    """


class EvaluationWarning(SksceneWarning):
    """A score may mislead, because of leaks or of classes that cannot be tested.

    Examples
    --------
    >>> import skscene
    >>> issubclass(skscene.EvaluationWarning, skscene.SksceneWarning)
    True
    """


def warn(message: str, category: type[SksceneWarning]) -> None:
    """Issue a warning that is attributed to the first caller outside skscene."""
    frame, stack_level = inspect.currentframe(), 1
    while frame is not None:
        is_decorator = frame.f_globals.get("__name__") in _DECORATOR_MODULES
        if not (is_decorator or frame.f_code.co_filename.startswith(_PACKAGE_PREFIX)):
            break
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, category, stacklevel=stack_level)
