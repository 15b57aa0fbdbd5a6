import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import encodings as reference
from skimage.feature import fisher_vector
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from skscene import encoding, feature


def make_mixture(rng, n_gaussians, n_features):
    shape = (n_gaussians, n_features)
    weights = rng.dirichlet(np.full(n_gaussians, 5))
    means = rng.normal(size=shape) / 2
    variances = rng.uniform(0.5, 2, shape)
    return encoding.Mixture(weights, means, variances)


@given(n_points=st.integers(1, 70), n_gaussians=st.integers(1, 70), n_features=st.integers(1, 40))
def test_fisher_matches_reference(level, n_points, n_gaussians, n_features):
    rng = np.random.default_rng(n_points)
    gmm = make_mixture(rng, n_gaussians, n_features)
    points = rng.normal(size=(n_points, n_features))
    unnormalized = encoding.fisher_encode(points, gmm, power=1, normalize=False, min_posterior=0)
    assert_allclose(
        unnormalized, reference.compute_fisher_vector(points, gmm), atol=2e-5, rtol=1e-4
    )


@pytest.fixture(scope="module")
def points_and_gmm(gray_image):
    """OTC descriptors after PCA, and a scikit-learn mixture fitted to them."""
    grid = feature.dense_otc(gray_image)
    points = encoding.reduce_descriptors(grid, encoding.learn_pca(grid, 20)).reshape(-1, 20)
    gmm = GaussianMixture(12, covariance_type="diag", random_state=0).fit(points.astype(float))
    return points, gmm


def test_fisher_with_low_variance_gaussians(level, points_and_gmm):
    points, gmm = points_and_gmm
    vector = encoding.fisher_encode(points[::2], gmm)
    expected = reference.normalize_power_l2(reference.compute_fisher_vector(points[::2], gmm))
    assert_allclose(vector, expected, atol=2e-4)


def test_fisher_matches_scikit_image(points_and_gmm):
    points, gmm = points_and_gmm
    # scikit-image prepends one weight gradient per Gaussian.
    gradients = fisher_vector(points[::2].astype(float), gmm)[gmm.n_components :]
    mean_gradients, variance_gradients = np.split(gradients, 2)
    result = encoding.fisher_encode(points[::2], gmm, power=1, normalize=False)
    assert_allclose(result, np.r_[mean_gradients, -variance_gradients], atol=1e-4)


def test_fisher_matches_vlfeat(vlfeat, points_and_gmm):
    points, gmm = points_and_gmm
    points = points[::2].copy()
    assert_allclose(
        encoding.fisher_encode(points, gmm), vlfeat.fisher_encode(points, gmm), atol=5e-4
    )


@pytest.mark.parametrize("encoding_name", ["fisher", "vlad"])
def test_regions_and_masks(rng, encoding_name):
    grid = rng.normal(size=(12, 10, 5))
    gmm = make_mixture(rng, 4, 5)
    encode = getattr(encoding, f"{encoding_name}_encode")
    codebook = gmm if encoding_name == "fisher" else gmm.means_
    regions = [
        grid,
        grid[:4],
        grid[4:8],
        grid[8:],
        grid[:6, :5],
        grid[:6, 5:],
        grid[6:, :5],
        grid[6:, 5:],
    ]
    expected = np.concatenate([encode(region, codebook) for region in regions]) / np.sqrt(8)
    assert_allclose(encode(grid, codebook, regions=[(1, 1), (3, 1), (2, 2)]), expected, atol=1e-5)

    mask = np.zeros((12, 10), bool)
    mask[:6] = True
    top, bottom = np.split(encode(grid, codebook, regions=[(2, 1)], mask=mask), 2)
    assert_allclose(top, encode(grid[:6], codebook), atol=1e-6)
    assert not bottom.any()


def test_vlad_matches_reference(level, rng):
    points = rng.normal(size=(300, 21))
    words = rng.normal(size=(9, 21))
    residual_sums = reference.compute_vlad(points, words)
    expected = reference.normalize_power_l2(residual_sums.ravel())
    assert_allclose(encoding.vlad_encode(points, words), expected, atol=1e-4)

    intra_normalized = encoding.vlad_encode(points, words, power=1, normalize_words=True)
    unit_sums = residual_sums / np.linalg.norm(residual_sums, axis=1, keepdims=True)
    assert_allclose(intra_normalized, unit_sums.ravel() / np.sqrt(len(words)), atol=1e-5)


@pytest.mark.parametrize("whiten", [False, True])
def test_projection_matches_scikit_learn(level, rng, whiten):
    points = rng.normal(size=(101, 45)) + 3
    pca = PCA(35, whiten=whiten).fit(points)
    assert_allclose(encoding.reduce_descriptors(points, pca), pca.transform(points), atol=1e-5)


def test_learn_gmm_recovers_true_parameters(level, rng):
    points = np.r_[rng.normal(0, 1, (30_000, 3)), rng.normal(3, 0.5, (10_000, 3))]
    gmm = encoding.learn_gmm(points, 2, tol=1e-5, rng=0)
    order = np.argsort(gmm.weights_)
    assert_allclose(gmm.weights_[order], [0.25, 0.75], atol=0.01)
    assert_allclose(gmm.means_[order], [[3] * 3, [0] * 3], atol=0.03)
    assert_allclose(gmm.covariances_[order], [[0.25] * 3, [1] * 3], rtol=0.05)
    assert_array_equal(gmm.means_, encoding.learn_gmm(points, 2, tol=1e-5, rng=0, workers=2).means_)


def test_invalid_input_raises(level, rng):
    points = rng.normal(size=(40, 3))
    gmm = make_mixture(rng, 3, 3)
    with pytest.raises(ValueError, match="diag"):
        encoding.fisher_encode(points, GaussianMixture(3, covariance_type="tied").fit(points))
    with pytest.raises(ValueError, match="regions"):
        encoding.fisher_encode(points, gmm, regions=[2, 2])
    pca = encoding.learn_pca(points, 2)
    for nonfinite_value in (np.nan, np.inf):
        points[17, 1] = nonfinite_value
        with pytest.raises(ValueError, match="NaN"):
            encoding.fisher_encode(points, gmm)
        with pytest.raises(ValueError, match="NaN"):
            encoding.reduce_descriptors(points, pca)


@pytest.mark.parametrize("attribute", ["weights_", "means_", "covariances_"])
@pytest.mark.parametrize("use_scikit_learn", [False, True])
def test_in_place_mixture_change_invalidates_cache(rng, attribute, use_scikit_learn):
    points = rng.normal(size=(40, 3))
    gmm = make_mixture(rng, 3, 3)
    if use_scikit_learn:
        gmm = GaussianMixture(3, covariance_type="diag", random_state=0).fit(points)
    encoding.fisher_encode(points, gmm)
    getattr(gmm, attribute)[0] *= 2
    expected = reference.normalize_power_l2(reference.compute_fisher_vector(points, gmm))
    assert_allclose(encoding.fisher_encode(points, gmm), expected, atol=1e-4)


def test_fisher_with_near_zero_variances_and_outliers(level, rng):
    """The 16-bit log-likelihood estimates are inaccurate here, and must not affect the result."""
    gmm = make_mixture(rng, 9, 30)
    gmm.covariances_[:4] = 1e-7
    gmm.means_[1:4] = gmm.means_[0] + 1e-4 * rng.normal(size=(3, 30))
    inliers = gmm.means_[0] + 3e-4 * rng.normal(size=(90, 30))
    outliers = 9 * rng.normal(size=(20, 30))
    points = np.r_[inliers, outliers].astype(np.float32)
    unnormalized = encoding.fisher_encode(points, gmm, power=1, normalize=False)
    assert_allclose(
        unnormalized,
        reference.compute_fisher_vector(points.astype(float), gmm),
        atol=3e-3,
        rtol=1e-3,
    )
