"""A linear probe: logistic regression on ResNet-18's pooled features."""

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skscene._vectorize.descriptors.network import NetworkDescriptor

_NETWORK = NetworkDescriptor(outputs=("layer4",))
_MEAN = np.float32(_NETWORK.mean)
_STD = np.float32(_NETWORK.std)


def extract_features(path):
    """Return the pooled features of `path`. Only the weights and the runtime are skscene's."""
    with Image.open(path) as image:
        resized = image.convert("RGB").resize(_NETWORK.input_size, Image.Resampling.BILINEAR)
    normalized = (np.asarray(resized, np.float32) / 255 - _MEAN) / _STD
    session = _NETWORK._get_session()
    (grid,) = session(np.moveaxis(normalized, -1, 0))
    return grid.mean(axis=(0, 1))


def make_linear_probe(feature_extractor=extract_features):
    return make_pipeline(
        FunctionTransformer(lambda paths: np.array([feature_extractor(path) for path in paths])),
        StandardScaler(),
        LogisticRegression(C=0.1, max_iter=500),
    )
