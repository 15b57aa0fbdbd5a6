"""The descriptors and encodings of the named methods."""

from dataclasses import replace

from skscene._vectorize.config import (
    NETWORK_BRANCH,
    BranchConfig,
    EncoderConfig,
    PreprocessingConfig,
)
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.encodings.fisher import FisherConfig
from skscene._vectorize.encodings.patches import RawPatchConfig
from skscene._vectorize.encodings.words import WordConfig

_make_descriptor = BuiltinDescriptor.from_name

_OTC = BranchConfig(_make_descriptor("otc"), WordConfig(n_words=1000, metric="l1"))
_HOG2X2 = BranchConfig(_make_descriptor("hog2x2"), WordConfig())
_SIFT = _make_descriptor("sift", bin_size=[4, 8], step=5, color="hsv")
_PRESERVE_CONTRAST = PreprocessingConfig(normalize_contrast="outliers")
_SQUARE = PreprocessingConfig(max_pixels=256**2, square=True)
_SCALES = (1.0, 0.71, 0.5, 0.35, 0.25)

OTC = EncoderConfig((_OTC,), _PRESERVE_CONTRAST)
HOG2X2 = EncoderConfig((_HOG2X2,))
DENSE_SIFT = EncoderConfig((BranchConfig(_SIFT, WordConfig()),))
SELF_SIMILARITY = EncoderConfig((BranchConfig(_make_descriptor("self-similarity"), WordConfig()),))
OTC_HOG2X2 = EncoderConfig(
    (replace(_OTC, weight=0.56), replace(_HOG2X2, weight=0.44)), _PRESERVE_CONTRAST
)
HOG_PATCHES = EncoderConfig((BranchConfig(_make_descriptor("hog"), RawPatchConfig()),), _SQUARE)
HOG_WORDS = EncoderConfig(
    (BranchConfig(_make_descriptor("hog"), WordConfig(500, levels=1)),), _SQUARE
)


def _make_fisher_preset(encoding: FisherConfig) -> EncoderConfig:
    """Combine grayscale OTC and SIFT at several scales with small patches of color pixels."""
    otc = replace(_make_descriptor("otc", _SCALES[:4], step=5), steps=(8, 6, 4, 4), gray=True)
    sift = _make_descriptor("sift", _SCALES, step=4, root=True, sigma=0)
    branches = (
        BranchConfig(otc, replace(encoding, n_pca=29), weight=0.5),
        BranchConfig(replace(sift, steps=(8, 4, 4, 4, 4)), encoding),
        BranchConfig(
            _make_descriptor("pixels"), replace(encoding, n_pca=30, scale_weight=0), weight=0.6
        ),
    )
    return EncoderConfig(branches, PreprocessingConfig(min_size=128))


_FISHER_ENCODING = FisherConfig(
    n_words=64,
    n_pca=61,
    position_weight=0.7,
    n_descriptors=30_000,
    scale_weight=0.3,
    equal_splits=True,
)

FISHER = _make_fisher_preset(replace(_FISHER_ENCODING, symmetry="mirror", asymmetry=0.1))
# For the transformers: no scale coordinate, and no symmetry, whose weight only a classifier learns.
UNSYMMETRIZED_FISHER = _make_fisher_preset(replace(_FISHER_ENCODING, scale_weight=0))
FISHER_QUARTERS = _make_fisher_preset(replace(_FISHER_ENCODING, regions=((2, 2),)))

NETWORK = EncoderConfig((NETWORK_BRANCH,), _PRESERVE_CONTRAST)
FISHER_NETWORK = replace(FISHER, branches=(*FISHER.branches, NETWORK_BRANCH))
