"""Encodings: each converts an image's grids of descriptors to one vector."""

from skscene._vectorize.encodings.base import Encoding, EncodingConfig
from skscene._vectorize.encodings.fisher import FisherConfig, FisherEncoding
from skscene._vectorize.encodings.mean import MeanConfig, MeanEncoding
from skscene._vectorize.encodings.patches import RawPatchConfig, RawPatches
from skscene._vectorize.encodings.vlad import VladConfig, VladEncoding
from skscene._vectorize.encodings.words import WordConfig, WordPyramid

# For each value of the parameter `encoding`: its configuration and its fitted record.
ENCODINGS: dict[str, tuple[type[EncodingConfig], type[Encoding]]] = {
    "words": (WordConfig, WordPyramid),
    "fisher": (FisherConfig, FisherEncoding),
    "vlad": (VladConfig, VladEncoding),
    "mean": (MeanConfig, MeanEncoding),
    "patches": (RawPatchConfig, RawPatches),
}
