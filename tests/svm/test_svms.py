import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from skscene import metrics
from skscene.svm import FEATURE_MAPS, KernelSVM, LinearSVM, _kernel, map_features


@pytest.fixture
def dataset(rng):
    """120 histograms with 30 bins, whose labels cycle through 4 classes."""
    targets = np.arange(120) % 4
    class_distributions = rng.dirichlet(np.ones(30), 4)
    counts = np.array([rng.multinomial(25, class_distributions[target]) for target in targets])
    return counts / 25, np.array(list("abcd"))[targets]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_kernel_svm_matches_one_vs_rest_svc(dataset, n_classes):
    class_mask = np.arange(120) % 4 < n_classes
    X, y = (array[class_mask] for array in dataset)
    X_train, X_test = X[:40], X[40:]
    expected = OneVsRestClassifier(SVC(kernel=metrics.intersection_kernel, C=10))
    expected.fit(X_train, y[:40])
    model = KernelSVM(n_jobs=2).fit(sparse.csr_array(X_train), y[:40])
    assert_allclose(model.decision_function(X_test), expected.decision_function(X_test), atol=5e-3)
    assert_array_equal(model.predict(X_test), expected.predict(X_test))


class OppositeIndexingSVC(SVC):
    """SVC whose `support_` uses the indexing convention that the installed SVC does not."""

    def fit(self, X, y, sample_weight):
        super().fit(X, y, sample_weight)
        nonzero_indices = np.flatnonzero(sample_weight)
        probe = SVC(kernel="precomputed").fit(np.eye(4), [0, 1, 0, 1], [0, 0, 1, 1])
        if 0 in probe.support_:
            self.support_ = nonzero_indices[self.support_]
        else:
            self.support_ = np.searchsorted(nonzero_indices, self.support_)
        return self


@pytest.mark.parametrize("solver_class", [SVC, OppositeIndexingSVC])
def test_zero_weight_samples_are_ignored(dataset, solver_class, monkeypatch):
    monkeypatch.setattr(_kernel, "SVC", solver_class)
    uncached_function = _kernel._is_support_reindexed.__wrapped__
    monkeypatch.setattr(_kernel, "_is_support_reindexed", uncached_function)
    X, y = dataset
    gram = metrics.intersection_kernel(X)
    mask = np.arange(120) % 3 > 0
    weighted = KernelSVM("precomputed").fit(gram, y, sample_weight=mask)
    expected = KernelSVM("precomputed").fit(gram[mask][:, mask], y[mask])
    assert_allclose(weighted.decision_function(gram), expected.decision_function(gram[:, mask]))


@pytest.mark.parametrize(("kernel", "tolerance"), [("chi2", 0.06), ("intersection", 0.15)])
def test_feature_map_approximates_kernel(dataset, kernel, tolerance):
    X, _ = dataset
    mapped = map_features(X, kernel)
    assert_allclose(mapped @ mapped.T, metrics.pairwise_kernel(X, kernel=kernel), rtol=tolerance)


@pytest.mark.parametrize("feature_map", [None, *FEATURE_MAPS])
def test_linear_svm_sparse_input_matches_dense(dataset, feature_map):
    X, y = dataset
    dense_model = LinearSVM(feature_map=feature_map).fit(X[:80], y[:80])
    sparse_model = LinearSVM(feature_map=feature_map).fit(sparse.csr_array(X[:80]), y[:80])
    assert_allclose(dense_model.coef_, sparse_model.coef_, atol=1e-6)
    assert sparse_model.score(sparse.csr_array(X[80:]), y[80:]) > 0.9


@pytest.mark.parametrize("svm_class", [KernelSVM, LinearSVM])
def test_class_weight_increases_class_score(dataset, svm_class):
    X, y = dataset
    baseline_scores = svm_class(C=0.05).fit(X, y).decision_function(X)
    weighted_scores = svm_class(C=0.05, class_weight={"a": 20}).fit(X, y).decision_function(X)
    assert weighted_scores[:, 0].mean() > baseline_scores[:, 0].mean() + 0.2


@pytest.mark.parametrize("svm_class", [KernelSVM, LinearSVM])
@pytest.mark.parametrize(
    ("weight", "message"), [(0, "every sample of class b"), (-1, "class_weight")]
)
def test_nonpositive_class_weight_raises_value_error(dataset, svm_class, weight, message):
    with pytest.raises(ValueError, match=message):
        svm_class(class_weight={"b": weight}).fit(*dataset)


def get_expected_failures(estimator):
    reason = "the solvers stop at a tolerance, so weights only approximate repeated samples"
    failures = {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }
    if estimator.__sklearn_tags__().input_tags.positive_only:
        failures["check_class_weight_classifiers"] = "the check passes negative values"
    return failures


@parametrize_with_checks(
    [KernelSVM(), KernelSVM("precomputed"), LinearSVM(), LinearSVM(feature_map="hellinger")],
    expected_failed_checks=get_expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
