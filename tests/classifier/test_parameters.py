"""No parameter is silently ignored, and the parameter table matches the components."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import skscene
from skscene._runtime.context import ExecutionContext
from skscene._vectorize import parameters as parameter_table
from skscene._vectorize.descriptors import builtin, make_descriptor
from skscene._vectorize.descriptors.network import NetworkDescriptor
from skscene._vectorize.encodings import ENCODINGS
from skscene._vectorize.encodings.base import Encoding, EncodingConfig, gather_patches
from skscene._vectorize.parameters import DESCRIPTOR_OPTIONS, PARAMETERS, get_field_names

ESTIMATOR_PARAMETERS = set(skscene.SceneClassifier().get_params())
NON_DEFAULT_VALUES = {
    "random_state": 1, "descriptor": "hog2x2", "weights": [3], "scales": [0.9], "patch_size": 7,
    "step": 7, "n_orientations": 3, "h_bin": 0.5, "descriptor_options": {"step": 9},
    "encoding": "vlad", "n_words": 5, "metric": "l2", "levels": 2, "n_descriptors": 300, "n_pca": 3,
    "regions": [(3, 3)], "position_weight": 2, "power": 0.9, "svm": "sgd", "kernel": "chi2",
    "gamma": 50, "C": 1e-3, "feature_map": "chi2", "n_components": 3, "alpha": 9, "gamma_f": 9,
    "gamma_g": 9, "gamma_z": 0.3, "mu": 9, "search": True, "resize": False, "max_pixels": 40**2,
    "min_size": 150, "color": "gray", "normalize_contrast": False, "bands": 2,
    "intensity_range": (60, 160), "augment": "turns", "calibrate": False, "network": "resnet50",
}  # fmt: skip
BASELINES = {
    "otc": {},
    "linear": {"svm": "linear"},
    "unresized": {"resize": False},
    "fisher": {"method": "fisher", "n_words": 2},
    "paper": {"method": "sr-lsr-paper", "max_pixels": 48**2},
}
LATENT_PARAMETERS = {"n_components", "alpha", "gamma_f", "gamma_g", "gamma_z", "mu", "search"}
FISHER_PARAMETERS = {"n_pca", "regions", "position_weight", "power"}
HISTOGRAM_PARAMETERS = {"metric", "levels", "kernel", "feature_map"}
REJECTED_BY_OTC = LATENT_PARAMETERS | FISHER_PARAMETERS | {"weights", "gamma", "network"}
# For each baseline, the parameters whose non-default value must raise. All others must be accepted.
REJECTED_PARAMETERS = {
    "otc": REJECTED_BY_OTC,
    "linear": REJECTED_BY_OTC | {"kernel"},
    "unresized": REJECTED_BY_OTC | {"max_pixels"},
    "fisher": LATENT_PARAMETERS | HISTOGRAM_PARAMETERS | {"gamma", "network"},
    "paper": FISHER_PARAMETERS | HISTOGRAM_PARAMETERS | {
        "weights", "patch_size", "n_orientations", "h_bin", "encoding", "n_words", "n_descriptors",
        "svm", "gamma", "C", "resize", "network",
    },
}  # fmt: skip


def test_every_parameter_has_non_default_value():
    execution_parameters = get_field_names(ExecutionContext)
    assert ESTIMATOR_PARAMETERS - execution_parameters - {"method"} == NON_DEFAULT_VALUES.keys()


@pytest.fixture(scope="module")
def compute_scores(make_classifier, color_image):
    """A function that fits a baseline with some parameters changed, and scores two images."""
    training_images = [
        color_image[row : row + 48, col : col + 48] for row in (0, 100) for col in (0, 45, 90, 135)
    ]
    test_images = [color_image[50:98, :48] // 8, color_image[40:130, 60:150]]

    def fit_and_score(baseline, **changes):
        classifier = make_classifier(**BASELINES[baseline] | changes)
        return classifier.fit(training_images, [0] * 4 + [1] * 4).decision_function(test_images)

    return fit_and_score


@pytest.fixture(scope="module")
def get_baseline_scores(compute_scores):
    return functools.cache(compute_scores)


def list_cases(*, is_rejected):
    """Return the (baseline, name, value) triples that must be rejected, or those that must not."""
    cases = []
    for baseline, parameters in BASELINES.items():
        for name, value in NON_DEFAULT_VALUES.items():
            is_changed = parameters.get(name) != value
            if is_changed and (name in REJECTED_PARAMETERS[baseline]) == is_rejected:
                cases.append(pytest.param(baseline, name, value, id=f"{baseline}-{name}"))
    return cases


@pytest.mark.parametrize(("baseline", "name", "value"), list_cases(is_rejected=False))
def test_applicable_parameter_changes_scores(
    compute_scores, get_baseline_scores, baseline, name, value
):
    if name == "weights":
        value = [*value, 1, 1]  # "fisher" has three descriptors
    scores = compute_scores(baseline, **{name: value})
    assert not np.array_equal(scores, get_baseline_scores(baseline))


@pytest.mark.parametrize(("baseline", "name", "value"), list_cases(is_rejected=True))
def test_inapplicable_parameter_raises(compute_scores, baseline, name, value):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        compute_scores(baseline, **{name: value})


@pytest.mark.parametrize(
    ("parameters", "ignored_name"),
    [
        ({"gamma": 50}, "gamma"),
        ({"svm": "kernel", "feature_map": "chi2"}, "feature_map"),
        ({"svm": "linear", "kernel": "exp-chi2"}, "kernel"),
        ({"resize": False, "max_pixels": 400}, "max_pixels"),
        ({"method": "sr-lsr-paper", "search": True, "gamma_g": 1}, "gamma_g"),
    ],
    ids=str,
)
def test_ineffective_combination_raises_before_reading(make_classifier, parameters, ignored_name):
    with pytest.raises(ValueError, match=f"{ignored_name} has no effect"):
        make_classifier(**parameters).fit(["missing.jpg"] * 2, [0, 1])


def test_invalid_random_state_raises_before_reading(make_classifier):
    with pytest.raises(ValueError, match="non-negative"):
        make_classifier(random_state=-1).fit(["missing.jpg"] * 2, [0, 1])


def list_component_parameters(component):
    """Return the names of the parameters that the table assigns to `component`."""
    return {name for name, parameter in PARAMETERS.items() if component in parameter.components}


def test_table_contains_only_estimator_parameters():
    assert PARAMETERS.keys() <= ESTIMATOR_PARAMETERS


def test_table_contains_only_existing_components():
    constants = {
        value
        for name, value in vars(parameter_table).items()
        if name.isupper() and isinstance(value, str)
    }
    existing_components = {*builtin._SPECS, "network", "custom", *ENCODINGS, *constants}
    for name, parameter in PARAMETERS.items():
        assert set(parameter.components) <= existing_components, name


@pytest.mark.parametrize("name", builtin._SPECS)
def test_table_matches_builtin_descriptor_options(name):
    descriptor = make_descriptor(name, (1.0,))
    expected = ESTIMATOR_PARAMETERS & set(descriptor.option_names)
    # The option "color" is set through `descriptor_options`; the parameter is the color mode.
    expected.discard("color")
    assert list_component_parameters(descriptor.name) == expected
    assert expected <= set(DESCRIPTOR_OPTIONS)


def test_table_matches_network_descriptor_options():
    descriptor = NetworkDescriptor()
    assert not ESTIMATOR_PARAMETERS & set(descriptor.option_names)
    assert list_component_parameters(descriptor.name) == {"network"}


def test_table_passes_every_descriptor_option_to_custom_descriptor():
    descriptor = make_descriptor(np.ravel, (1.0,))
    assert descriptor.option_names is None  # it accepts any option
    assert list_component_parameters(descriptor.name) == set(DESCRIPTOR_OPTIONS)


@pytest.mark.parametrize("name", ENCODINGS)
def test_table_matches_encoding_fields(name):
    config_class, _ = ENCODINGS[name]
    expected = ESTIMATOR_PARAMETERS & get_field_names(config_class)
    assert list_component_parameters(name) == expected


def test_numpy_scalars_are_accepted(make_classifier, model, tiles):
    images, labels = tiles
    classifier = make_classifier(calibrate=np.True_, resize=np.True_, n_words=np.int64(16))
    classifier.fit(images, labels)
    assert_array_equal(classifier.predict_proba(images), model.predict_proba(images))


def test_encoding_can_differ_by_descriptor(make_classifier, tiles, unseen_tiles):
    classifier = make_classifier("fisher", descriptor=["sift", "hog"], encoding=["fisher", "vlad"])
    classifier.fit(*tiles)
    branches = classifier._model.encoder.branches
    assert [branch.encoding.tag for branch in branches] == ["fisher", "vlad"]
    assert classifier.score(*unseen_tiles) > 0.7


@dataclass(frozen=True)
class StdEncoding(Encoding, EncodingConfig):
    """The standard deviation of each feature of the OTC descriptors."""

    tag: ClassVar = "std"
    length: ClassVar = 185

    def estimate_row_bytes(self, n_descriptors, n_features):
        return 4 * n_features

    def learn(self, sample, seed, workers):
        return self

    def pool(self, grids):
        descriptors, _ = gather_patches(grids, 0)
        stds = descriptors.std(axis=0)
        return stds / np.linalg.norm(stds)


def test_new_encoding_needs_only_class_and_registration(tiles, unseen_tiles, tmp_path, monkeypatch):
    monkeypatch.setitem(ENCODINGS, "std", (StdEncoding, StdEncoding))
    skscene.SceneClassifier("otc", 0, encoding="std").fit(*tiles).save(tmp_path / "model")
    loaded = skscene.load(tmp_path / "model")
    images, labels = unseen_tiles
    assert loaded.transform(images).shape == (12, 185)
    assert loaded.score(images, labels) > 0.7
    explanation = loaded.explain(images[0])
    assert explanation.score == pytest.approx(loaded.decision_function(images[:1]).max(), abs=1e-4)
    assert explanation.contributions.any()
    scores = loaded.predict_map(np.hstack(images), window=64).scores[0]
    assert_allclose(scores, loaded.decision_function(images), atol=1e-3)
