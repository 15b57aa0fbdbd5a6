"""Reference implementation of OTC in float64, from the paper's equations."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LUMA_WEIGHTS = np.array([0.2125, 0.7154, 0.0721])


def find_strip(x, y, theta):
    """Return the strip of the pixel (x, y). Both are relative to the center of the patch."""
    u = (x * math.cos(theta) + y * math.sin(theta)) / (abs(math.cos(theta)) + abs(math.sin(theta)))
    integer, fraction = divmod(round(abs(u), 8), 1)
    return int(math.copysign(integer + (fraction > 0.5), u))


def dense_otc(image, patch_size=13, step=3, n_orientations=8, h_bin=0.05):
    image = np.atleast_3d(image).astype(np.float64)
    patches = sliding_window_view(image, (patch_size, patch_size), axis=(0, 1))[::step, ::step]
    offsets = range(-(patch_size // 2), patch_size // 2 + 1)
    segments = [np.full((*patches.shape[:2], 1), h_bin)]
    for k in range(n_orientations):
        theta = k * math.pi / n_orientations
        strips = np.array([[find_strip(x, y, theta) for x in offsets] for y in offsets])
        curve = np.stack([patches[..., strips == i].mean(axis=-1) for i in offsets], axis=2)
        differences = np.diff(curve, axis=2)
        if image.shape[2] == 1:
            gradients = differences[..., 0]
        else:
            gradients = np.sign(differences @ LUMA_WEIGHTS) * np.linalg.norm(differences, axis=-1)
        curvatures = np.diff(gradients)
        segments += [np.sort(gradients), np.sort(curvatures)]
    descriptors = np.concatenate(segments, axis=-1)
    return descriptors / np.linalg.norm(descriptors, axis=-1, keepdims=True)
