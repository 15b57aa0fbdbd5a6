from ._config import METHOD_NAMES
from ._estimator import SceneClassifier, load
from ._explanation import Explanation
from ._model import Prediction
from ._predictor import Predictor
from ._scene_map import SceneMap
from ._transformers import VLAD, BagOfWords, FisherVectors

__all__ = [
    "METHOD_NAMES",
    "VLAD",
    "BagOfWords",
    "Explanation",
    "FisherVectors",
    "Prediction",
    "Predictor",
    "SceneClassifier",
    "SceneMap",
    "load",
]
