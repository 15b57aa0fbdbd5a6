"""ctypes bindings for VLFeat. Set `VLFEAT_LIBRARY` to use a build other than the system's."""

import ctypes
import ctypes.util
import functools
import os
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_uint32, c_void_p

import numpy as np

# Values of VLFeat's enumerations and flags.
_TYPE_FLOAT = 1
_DISTANCE_L1 = 0
_KMEANS_ELKAN = 1
_HOG_VARIANT_UOCTTI = 1
_FISHER_FLAG_IMPROVED = 3


# The setters are inline functions in VLFeat's headers, so the structures are filled directly.
class _DenseSift(ctypes.Structure):
    _fields_ = (
        ("size_and_steps", c_int * 4),
        ("bounds", c_int * 4),
        ("geometry", c_int * 5),
        ("use_flat_window", c_int),
        ("window_size", c_double),
        ("n_frames", c_int),
        ("descriptor_length", c_int),
        ("frames", c_void_p),
        ("descriptors", POINTER(c_float)),
    )


class _KMeans(ctypes.Structure):
    _fields_ = (
        ("data_type", c_uint32),
        ("sizes", c_size_t * 4),
        ("initialization", c_int),
        ("algorithm", c_int),
        ("distance", c_int),
        ("max_iter", c_size_t),
        ("tol", c_double),
        ("n_repetitions", c_size_t),
        ("verbosity", c_int),
        ("centers", POINTER(c_float)),
    )


def find_library_path():
    return os.environ.get("VLFEAT_LIBRARY") or ctypes.util.find_library("vl")


@functools.cache
def _load_library():
    path = find_library_path()
    if not path:
        raise ImportError("libvl was not found; install VLFeat, or set VLFEAT_LIBRARY to its path")
    library = ctypes.CDLL(path)
    library.vl_set_num_threads(c_size_t(1))
    for name in ("vl_dsift_new_basic", "vl_hog_new", "vl_kmeans_new"):
        getattr(library, name).restype = c_void_p
    library.vl_kmeans_cluster.restype = c_double
    return library


def _get_pointer(array):
    assert array.dtype == np.float32 and array.flags.c_contiguous
    return array.ctypes.data_as(c_void_p)


def dense_sift(image, bin_size=4, step=3):
    """Compute SIFT descriptors on skscene's grid, without smoothing `image`."""
    vl = _load_library()
    height, width = image.shape
    handle = c_void_p(vl.vl_dsift_new_basic(width, height, step, bin_size))
    state = ctypes.cast(handle, POINTER(_DenseSift)).contents
    start_margin = bin_size // 2
    end_margin = bin_size - start_margin
    state.bounds[:] = start_margin, start_margin, width - end_margin, height - end_margin
    state.use_flat_window = 1
    state.window_size = 1.5
    vl.vl_dsift_process(handle, _get_pointer(image))
    descriptors = np.ctypeslib.as_array(state.descriptors, (state.n_frames, 128)).copy()
    vl.vl_dsift_delete(handle)
    n_rows = (height - 4 * bin_size) // step + 1
    return descriptors.reshape(n_rows, -1, 128)


def dense_hog(planes, cell_size=8):
    """Compute the 31 HOG features of each cell of `planes`, of shape (channels, rows, cols)."""
    vl = _load_library()
    n_channels, height, width = planes.shape
    handle = c_void_p(vl.vl_hog_new(_HOG_VARIANT_UOCTTI, c_size_t(9), 0))
    sizes = map(c_size_t, (width, height, n_channels, cell_size))
    vl.vl_hog_put_image(handle, _get_pointer(planes), *sizes)
    cells = np.empty((31, vl.vl_hog_get_height(handle), vl.vl_hog_get_width(handle)), np.float32)
    vl.vl_hog_extract(handle, _get_pointer(cells))
    vl.vl_hog_delete(handle)
    return np.moveaxis(cells, 0, -1)


def fisher_encode(descriptors, gmm):
    """Compute the improved Fisher vector of `descriptors`."""
    means = np.ascontiguousarray(gmm.means_, np.float32)
    variances = np.ascontiguousarray(gmm.covariances_, np.float32)
    priors = np.ascontiguousarray(gmm.weights_, np.float32)
    n_components, n_features = means.shape
    vector = np.empty(2 * means.size, np.float32)
    _load_library().vl_fisher_encode(
        _get_pointer(vector),
        _TYPE_FLOAT,
        _get_pointer(means),
        c_size_t(n_features),
        c_size_t(n_components),
        _get_pointer(variances),
        _get_pointer(priors),
        _get_pointer(descriptors),
        c_size_t(len(descriptors)),
        _FISHER_FLAG_IMPROVED,
    )
    return vector


def learn_vocabulary(descriptors, n_words, max_iter=12):
    """Return `n_words` k-medians centers, computed with Elkan's algorithm."""
    vl = _load_library()
    n_descriptors, n_features = descriptors.shape
    handle = c_void_p(vl.vl_kmeans_new(_TYPE_FLOAT, _DISTANCE_L1))
    state = ctypes.cast(handle, POINTER(_KMeans)).contents
    state.algorithm = _KMEANS_ELKAN
    state.max_iter = max_iter
    sizes = map(c_size_t, (n_features, n_descriptors, n_words))
    vl.vl_kmeans_cluster(handle, _get_pointer(descriptors), *sizes)
    centers = np.ctypeslib.as_array(state.centers, (n_words, n_features)).copy()
    vl.vl_kmeans_delete(handle)
    return centers
