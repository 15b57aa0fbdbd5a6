"""What the format 2 fixtures need at load time. The input images are those of format 1."""

from pathlib import Path

import numpy as np
from format1.inputs import block_statistics

NETWORK_PATH = Path(__file__).with_name("tiny.onnx")


def compute_channel_statistics(image):
    """Return one vector for the image: each channel's mean and mean absolute gradient."""
    gradients = [np.abs(np.diff(image, axis=axis)).mean(axis=(0, 1)) for axis in (0, 1)]
    return np.hstack([image.mean(axis=(0, 1)), *gradients])


def get_load_arguments(name):
    """Return the keyword arguments that supply what the fixture `name` does not store."""
    if "network" in name:
        return {"network": NETWORK_PATH}
    if name == "custom-vector":
        return {"descriptor": compute_channel_statistics}
    return {"descriptor": block_statistics} if name.startswith("custom") else {}
