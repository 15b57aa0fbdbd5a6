"""The named methods, and the conversion of the estimator's parameters to a configuration."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skscene._core.validation import Seed, check_choice, draw_seed
from skscene._runtime.context import ExecutionContext
from skscene._vectorize import presets
from skscene._vectorize.config import EncoderConfig
from skscene._vectorize.descriptors.custom import VectorFunction
from skscene._vectorize.descriptors.network import NetworkDescriptor
from skscene._vectorize.parameters import (
    SVM,
    Parameters,
    check_applicable,
    get_field_names,
    is_applicable,
    parse_parameters,
    replace_fields,
)
from skscene.classifier._solvers import SOLVERS
from skscene.classifier._solvers.base import Solver
from skscene.classifier._solvers.latent import LatentPyramidSolver, LatentSumSolver
from skscene.classifier._solvers.ridge import RidgeSolver, StreamingRidgeSolver
from skscene.classifier._solvers.svm import LiblinearSolver, LibsvmSolver, SgdSolver

_LINEAR_SVMS = (LiblinearSolver(), SgdSolver())
_SVMS = (LibsvmSolver(), *_LINEAR_SVMS)
_RIDGE_SOLVERS = (RidgeSolver(), StreamingRidgeSolver())


class Method(NamedTuple):
    encoder_config: EncoderConfig
    solvers: tuple[Solver, ...]  # in order of preference


METHODS = {
    "fisher": Method(presets.FISHER, _RIDGE_SOLVERS),
    "fisher+network": Method(presets.FISHER_NETWORK, _RIDGE_SOLVERS),
    "network": Method(presets.NETWORK, _RIDGE_SOLVERS),
    "otc": Method(presets.OTC, _SVMS),
    "hog2x2": Method(presets.HOG2X2, _SVMS),
    "dense-sift": Method(presets.DENSE_SIFT, _SVMS),
    "self-similarity": Method(
        presets.SELF_SIMILARITY, (LibsvmSolver(kernel="exp-chi2"), *_LINEAR_SVMS)
    ),
    "otc+hog2x2": Method(presets.OTC_HOG2X2, _SVMS),
    "sr-lsr": Method(presets.FISHER_QUARTERS, (LatentPyramidSolver(gamma_f=0.1),)),
    "sr-lsr-paper": Method(presets.HOG_PATCHES, (LatentSumSolver(),)),
    "lsr-paper": Method(presets.HOG_PATCHES, (LatentSumSolver(mu=0),)),
    "hog-bow": Method(presets.HOG_WORDS, _SVMS),
}
METHOD_NAMES = tuple(METHODS)


@dataclass(frozen=True)
class ClassifierConfig:
    encoder_config: EncoderConfig
    solvers: tuple[Solver, ...]  # the first that fits `memory_limit` is used
    augment: str | None
    calibrate: bool
    random_state: Seed
    context: ExecutionContext
    saved_parameters: dict[str, Any]  # in the form that a model file stores
    raw_parameters: Mapping[str, Any]  # unmodified, from `get_params`

    @cached_property
    def seed(self) -> int:
        """The seed from `random_state`. It is drawn once, so that a retry trains the same model."""
        return draw_seed(self.random_state)

    def with_vector_functions(self, functions: list[Any]) -> "ClassifierConfig":
        """Resolve the parameters again, with `functions` marked as returning one vector each."""
        descriptors = self.raw_parameters["descriptor"]
        if callable(descriptors):
            descriptors = [descriptors]
        marked = [VectorFunction(item) if item in functions else item for item in descriptors]
        config = resolve_parameters({**self.raw_parameters, "descriptor": marked})
        return replace(config, saved_parameters=self.saved_parameters)


def _to_saved_value(value: Any) -> Any:
    """Convert a parameter to serializable data. Functions and generators cannot be saved."""
    if isinstance(value, np.ndarray | np.generic | range):
        value = np.asarray(value).tolist()
    if isinstance(value, dict):
        return {str(key): _to_saved_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_saved_value(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_to_saved_value(item) for item in value)
    if callable(value):
        return "custom"
    return value if isinstance(value, str | int | float) else None


def _collect_saved_parameters(values: Mapping[str, Any], config: EncoderConfig) -> dict[str, Any]:
    excluded = get_field_names(ExecutionContext)
    saved = {name: _to_saved_value(value) for name, value in values.items() if name not in excluded}
    for descriptor in config.descriptors:
        if isinstance(descriptor, NetworkDescriptor) and values.get("network"):
            saved["network"] = descriptor.network  # a path is private, and not portable
    return saved


def _configure_solvers(
    solvers: tuple[Solver, ...], parameters: Parameters, config: EncoderConfig
) -> tuple[Solver, ...]:
    """Return the first solver that accepts every parameter, and its low-memory fallbacks."""
    if config.is_histogram and solvers == _RIDGE_SOLVERS:
        solvers = _SVMS
    name = parameters.get("svm", "auto")
    if name != "auto" and SVM in solvers[0].list_components(config):
        check_choice("svm", name, ("auto", *SOLVERS))
        solvers = tuple(solver for solver in solvers if solver.name == name) or (SOLVERS[name](),)
    solvers = tuple(solver.apply_parameters(parameters, config) for solver in solvers)
    for index, solver in enumerate(solvers):
        components = config.list_components() | solver.list_components(config)
        if all(is_applicable(key, value, components) for key, value in parameters.items()):
            return solvers[index:]
    return solvers


def resolve_parameters(values: Mapping[str, Any]) -> ClassifierConfig:
    """Check all of an estimator's parameters and build its configuration. No image is read."""
    check_choice("method", values["method"], METHODS)
    check_choice("calibrate", values["calibrate"], (True, False))
    method = METHODS[values["method"]]
    parameters = parse_parameters(values)
    config = method.encoder_config.apply_parameters(parameters)
    solvers = _configure_solvers(method.solvers, parameters, config)
    components = config.list_components() | solvers[0].list_components(config)
    check_applicable(parameters, components, f"the method {values['method']!r}")
    config, augment = config.apply_augment(parameters.get("augment"), "regions" in parameters)
    return ClassifierConfig(
        config,
        solvers,
        augment,
        parameters["calibrate"],
        parameters.get("random_state"),
        replace_fields(ExecutionContext(), parameters),
        _collect_saved_parameters(values, config),
        values,
    )
