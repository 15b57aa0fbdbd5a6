from . import classifier, datasets, encoding, evaluation, feature, io, latent, metrics, plot, svm
from ._core.warnings import (
    EvaluationWarning,
    FallbackWarning,
    ImageSizeWarning,
    SkippedInputWarning,
    SksceneWarning,
)
from ._format.archive import ModelFileError
from ._kernels.dispatch import simd_level
from ._runtime.decode_cache import cache_decoded_images
from .classifier import (
    VLAD,
    BagOfWords,
    Explanation,
    FisherVectors,
    Prediction,
    Predictor,
    SceneClassifier,
    SceneMap,
    load,
)
from .encoding import spm_encode
from .search import Match, SceneIndex, build_index, find_duplicates, load_index, suggest

__all__ = [
    "VLAD",
    "BagOfWords",
    "EvaluationWarning",
    "Explanation",
    "FallbackWarning",
    "FisherVectors",
    "ImageSizeWarning",
    "Match",
    "ModelFileError",
    "Prediction",
    "Predictor",
    "SceneClassifier",
    "SceneIndex",
    "SceneMap",
    "SkippedInputWarning",
    "SksceneWarning",
    "build_index",
    "cache_decoded_images",
    "classifier",
    "datasets",
    "encoding",
    "evaluation",
    "feature",
    "find_duplicates",
    "io",
    "latent",
    "load",
    "load_index",
    "metrics",
    "plot",
    "simd_level",
    "spm_encode",
    "suggest",
    "svm",
]

__version__: str
