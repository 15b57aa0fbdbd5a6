from ._aggregation import fisher_encode, vlad_encode
from ._assignment import WordIndex, assign_words
from ._kmedians import KMedians
from ._mixture import Mixture, learn_gmm
from ._pca import Projection, learn_pca, reduce_descriptors
from ._pyramid import spm_encode, spm_histogram
from ._vocabulary import TooFewDescriptorsError, learn_vocabulary

__all__ = [
    "KMedians",
    "Mixture",
    "Projection",
    "TooFewDescriptorsError",
    "WordIndex",
    "assign_words",
    "fisher_encode",
    "learn_gmm",
    "learn_pca",
    "learn_vocabulary",
    "reduce_descriptors",
    "spm_encode",
    "spm_histogram",
    "vlad_encode",
]
