"""The base class of the estimators that take images."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED

from skscene._runtime.context import ExecutionContext
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.parameters import replace_fields

_IMAGE_METHODS = {
    "fit",
    "fit_transform",
    "transform",
    "predict",
    "predict_proba",
    "decision_function",
    "score",
}


def _accept_keywords(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `method` to accept the keywords `images` and `labels`, or scikit-learn's X and y."""

    @functools.wraps(method)
    def call_method(self: Any, *args: Any, **kwargs: Any) -> Any:
        for position, names in enumerate([("images", "X"), ("labels", "y")]):
            for name in names:
                if name in kwargs and len(args) == position:
                    args = (*args, kwargs.pop(name))
        return method(self, *args, **kwargs)

    return call_method


class ImageEstimator(TransformerMixin, BaseEstimator, ABC):
    """An estimator whose X is a collection of images."""

    bands: Any
    intensity_range: Any

    # scikit-learn treats any argument that is not named X or y as metadata.
    __metadata_request__fit: ClassVar = {"images": UNUSED, "labels": UNUSED}
    __metadata_request__transform: ClassVar = {"images": UNUSED}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        # This runs last, because scikit-learn's `set_output` wrapper only accepts the name X.
        super().__init_subclass__(**kwargs)
        for name in _IMAGE_METHODS & vars(cls).keys():
            setattr(cls, name, _accept_keywords(vars(cls)[name]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags

    @abstractmethod
    def _make_encoder_config(self) -> EncoderConfig:
        """Check the parameters, and return the configuration of the encoder."""

    def _make_context(self) -> ExecutionContext:
        parameters = {name: value for name, value in vars(self).items() if value is not None}
        return replace_fields(ExecutionContext(), parameters)
