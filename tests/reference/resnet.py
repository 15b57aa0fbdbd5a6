"""Reference implementation of a ResNet, from the paper, without batch-norm folding."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def extract_windows(x, kernel_size, stride):
    padding = (kernel_size // 2, kernel_size // 2)
    padded = np.pad(x, [(0, 0), padding, padding])
    return sliding_window_view(padded, (kernel_size, kernel_size), (1, 2))[:, ::stride, ::stride]


def iter_stage_outputs(weights, x):
    """Yield the output of each of the four stages for the (channels, H, W) input `x`."""

    def apply_conv_norm(x, conv, norm, stride=1):
        filters = weights[f"{conv}.weight"]
        y = np.einsum("crxij,fcij->rxf", extract_windows(x, filters.shape[2], stride), filters)
        y = (y - weights[f"{norm}.running_mean"]) / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        return np.moveaxis(y * weights[f"{norm}.weight"] + weights[f"{norm}.bias"], 2, 0)

    x = apply_conv_norm(x, "conv1", "bn1", 2).clip(0)
    x = extract_windows(x, 3, 2).max(axis=(3, 4))
    for stage in range(1, 5):
        for block in (0, 1):
            name = f"layer{stage}.{block}"
            stride = 2 if stage > 1 and block == 0 else 1
            is_bottleneck = f"{name}.conv3.weight" in weights
            if is_bottleneck:
                y = apply_conv_norm(x, f"{name}.conv1", f"{name}.bn1").clip(0)
                y = apply_conv_norm(y, f"{name}.conv2", f"{name}.bn2", stride).clip(0)
                y = apply_conv_norm(y, f"{name}.conv3", f"{name}.bn3")
            else:
                y = apply_conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).clip(0)
                y = apply_conv_norm(y, f"{name}.conv2", f"{name}.bn2")
            if stride == 2:
                x = apply_conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
            x = (x + y).clip(0)
        yield x
