"""Upgrading the JSON document of an older file to the current format.

The values here are deliberately literals. They are those that the older release used, and must not
follow the current defaults.
"""

import math
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]

_DESCRIPTOR_DEFAULTS_V1 = {
    "otc": {"patch_size": 13, "step": 3, "n_orientations": 8, "h_bin": 0.05},
    "hog": {"patch_size": 16, "step": 16, "min_contrast": 0},
    "hog2x2": {"cell_size": 8},
    "sift": {
        "bin_size": 4, "step": 3, "color": "gray", "root": False, "sigma": None,
        "min_contrast": 0.005,
    },
    "self-similarity": {
        "step": 4, "patch_size": 5, "radius": 40, "n_radii": 3, "n_angles": 10,
        "noise_variance": 0.002306805074971165,
    },
    "color": {"cell_size": 4, "step": 4},
}  # fmt: skip
_TAGS_BY_CLASS_NAME_V1 = {
    "Model": "model", "SceneIndex": "index", "Encoder": "encoder", "Preparation": "preparation",
    "Reading": "read-options", "Sizing": "resize-rule", "Contrast": "contrast", "Part": "branch",
    "Descriptor": "builtin-descriptor", "Words": "word-pyramid", "Deviations": "fisher",
    "RawPatches": "raw-patches", "Projection": "projection", "Mixture": "mixture",
    "KernelHead": "kernel-head", "LinearHead": "linear-head", "SumHead": "latent-sum-head",
    "PyramidHead": "latent-pyramid-head", "Coding": "latent-codes", "SparseRows": "sparse-rows",
    "Calibration": "calibration",
}  # fmt: skip


def _compute_encoding_length_v1(encoding: Record) -> int:
    """Return the vector length of an encoding that a latent model accepts."""
    if encoding["type"] == "raw-patches":
        return encoding["side"] ** 2 * encoding["depth"]
    n_regions = sum(rows * cols for rows, cols in encoding["regions"])
    return 2 * n_regions * math.prod(encoding["mixture"]["means_"]["shape"])


def _complete_model_v1(model: Record) -> None:
    """Add to `model` the fields that format 1 derived from its head and encoder."""
    head = model["head"]
    if "coding" in head:
        codes = head.pop("coding")
        head["codes"] = codes
        encodings = [branch["encoding"] for branch in model["encoder"]["branches"]]
        n_patches = codes["side"] ** 2
        codes["widths"] = [
            _compute_encoding_length_v1(encoding) // n_patches for encoding in encodings
        ]
        model["route"] = "latent"
    elif head["type"] == "kernel-head":
        model["route"] = "kernel"


def _upgrade_record_v1(old: Record) -> Record:
    """Convert a record from format 1 to format 2.

    Format 1 tagged records with their Python class names, and omitted constants and defaults.
    """
    new: Record = {"type": _TAGS_BY_CLASS_NAME_V1[old["type"]]}
    for name, value in old.items():
        if name == "parts":
            new["branches"] = [_upgrade_record_v1(branch) for branch in value]
        elif name not in ("options", "parameters") and isinstance(value, dict) and "type" in value:
            new[name] = _upgrade_record_v1(value)
        elif name != "type":
            new[name] = value
    match old["type"]:
        case "Model":
            _complete_model_v1(new)
        case "Encoder":
            del new["side"]
        case "Preparation":
            new["resize_rule"] = new.pop("sizing")
        case "Sizing":
            new |= {"sharpening": 1.25, "max_sharpening": 10, "sharpening_sigma": 0.7}
            new |= {"draft_margin": 2, "reduced_pixels": None}
        case "Part":
            new["encoding"] = new.pop("coder")
        case "Descriptor" if old["name"] == "custom":
            del new["name"]
            new["type"] = "function-descriptor"
        case "Descriptor":
            new["options"] = _DESCRIPTOR_DEFAULTS_V1[old["name"]] | old["options"]
        case "Words":
            new["offset"] = 0
        case "Deviations" if old["mixture"] is None:
            del new["mixture"]
            new |= {"type": "vlad", "offset": 0.5}
        case "Deviations":
            del new["vocabulary"]
            new |= {"offset": 0.5, "min_posterior": 1e-3}
    return new


# Maps each older format version to the function that converts it to the next version.
MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _upgrade_record_v1}
