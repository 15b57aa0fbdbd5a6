"""The accuracies that the two papers report."""

from collections.abc import Iterable

# Accuracy in percent, by (dataset, protocol) and then by method.
_PUBLISHED_ACCURACIES = {
    ("scene15", "otc"): {"otc": 84.37, "hog2x2": 81.0, "dense-sift": 81.2, "self-similarity": 77.2},
    ("mit67", "official"): {"otc": 47.33, "dense-sift": 34.40},
    ("sun397", "official"): {
        "otc": 34.56,
        "hog2x2": 27.2,
        "dense-sift": 21.5,
        "self-similarity": 22.5,
        "otc+hog2x2": 49.6,
    },
    ("scene15", "sr-lsr"): {"sr-lsr-paper": 85.7, "lsr-paper": 84.7, "hog-bow": 74.5},
    ("labelme", "sr-lsr"): {"sr-lsr-paper": 89.8, "lsr-paper": 88.4, "hog-bow": 60.1},
    ("uiuc-sports", "sr-lsr"): {"sr-lsr-paper": 83.9, "lsr-paper": 79.4, "hog-bow": 64.2},
}

SR_LSR_METHODS = ("sr-lsr", "sr-lsr-paper", "lsr-paper", "hog-bow")

# These parameters preserve the paper's definition of a method, or move the method closer to it.
_NEUTRAL_PARAMETERS = {
    "cache", "cache_size", "calibrate", "memory_limit", "n_jobs", "normalize_contrast", "on_error",
    "random_state", "search", "verbose",
}  # fmt: skip


def published_accuracy(
    dataset: str, protocol: str, method: str, changed: Iterable[str] = ()
) -> float | None:
    """Return the accuracy that a paper reports for a method with the paper's parameters.

    Parameters
    ----------
    dataset : str
        As in `load_benchmark`.
    protocol : str
        One of `Benchmark.protocols`.
    method : str
        As in `skscene.SceneClassifier`.
    changed : iterable of str, default=()
        The names of the parameters that were set. If one of them makes the method differ from the
        paper's, there is no comparable accuracy.

    Returns
    -------
    float or None
        The reported accuracy, from 0 to 1, or None if there is none. skscene did not measure it.

    See Also
    --------
    load_benchmark : Load a benchmark.

    Examples
    --------
    >>> from skscene.datasets import published_accuracy
    >>> published_accuracy("scene15", "otc", "otc")
    0.8437
    """
    if set(changed) - _NEUTRAL_PARAMETERS:
        return None
    percent = _PUBLISHED_ACCURACIES.get((dataset, protocol), {}).get(method)
    return None if percent is None else round(percent / 100, 4)
