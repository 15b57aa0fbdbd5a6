"""Small networks with random weights, so that the tests need no download."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file


def write_onnx_model(
    path, nodes, shape, outputs, weights=None, element_type=TensorProto.FLOAT, **save_options
):
    """Write an ONNX model whose input "image" has `shape` and `element_type`.

    Each of `nodes` is (operator, input names, output name, attributes). Return `path`.
    """
    graph_nodes = [
        helper.make_node(operator, inputs, [output], **attributes)
        for operator, inputs, output, attributes in nodes
    ]
    graph = helper.make_graph(
        graph_nodes,
        "tiny",
        [helper.make_tensor_value_info("image", element_type, shape)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, path, **save_options)
    return path


def write_convnet(path, seed=0, shape=(1, 3, "rows", "cols"), outputs=("grid",), **save_options):
    """Write a network that computes 24 features for each 16 × 16 cell, and return `path`.

    `shape` may be channels-first or channels-last. `outputs` selects among the tensors below,
    which include a grid in either layout, tokens and a pooled vector.
    """
    rng = np.random.default_rng(seed)
    is_channels_last = shape[3] in (1, 3)
    n_channels = shape[3] if is_channels_last else shape[1]
    input_permutation = [0, 3, 1, 2] if is_channels_last else [0, 1, 2, 3]
    first_filters = rng.standard_normal((16, n_channels, 8, 8), np.float32)
    weights = {
        "first": (first_filters - first_filters.mean(axis=(1, 2, 3), keepdims=True)) / 8,
        "second": rng.standard_normal((24, 16, 4, 4), np.float32) / 8,
        "flat": np.array([1, 24, -1]),
    }
    nodes = [
        ("Transpose", ["image"], "planes", {"perm": input_permutation}),
        ("Conv", ["planes", "first"], "edges", {"strides": [4, 4], "pads": [2] * 4}),
        ("Relu", ["edges"], "fine", {}),
        ("Conv", ["fine", "second"], "mixed", {"strides": [4, 4]}),
        ("Relu", ["mixed"], "grid", {}),
        ("Transpose", ["grid"], "grid_last", {"perm": [0, 2, 3, 1]}),
        ("Reshape", ["grid", "flat"], "columns", {}),
        ("Transpose", ["columns"], "patches", {"perm": [0, 2, 1]}),
        ("ReduceMax", ["patches"], "class_token", {"axes": [1]}),
        ("Concat", ["class_token", "class_token", "patches"], "tokens", {"axis": 1}),
        ("GlobalAveragePool", ["grid"], "cell", {}),
        ("Flatten", ["cell"], "pooled", {}),
        ("ArgMax", ["pooled"], "label", {"axis": 1}),
    ]
    return write_onnx_model(path, nodes, shape, outputs, weights, **save_options)


def make_resnet_weights(bottleneck, seed=0):
    """Return the weights of a narrow ResNet with two blocks per stage, under timm's names."""
    rng = np.random.default_rng(seed)
    weights = {}

    def add_layer(conv_name, norm_name, in_channels, out_channels, kernel_size):
        shape = (out_channels, in_channels, kernel_size, kernel_size)
        filters = rng.standard_normal(shape, np.float32)
        weights[f"{conv_name}.weight"] = filters / np.float32(kernel_size * in_channels**0.5)
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{norm_name}.{name}"] = rng.random(out_channels, np.float32) + np.float32(0.1)

    kernel_sizes = [1, 3, 1] if bottleneck else [3, 3]
    n_channels = 4
    add_layer("conv1", "bn1", 3, n_channels, 7)
    for stage, width in enumerate([4, 6, 8, 10], 1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            if n_channels != width:
                add_layer(f"{block}.downsample.0", f"{block}.downsample.1", n_channels, width, 1)
            for index, kernel_size in enumerate(kernel_sizes, 1):
                add_layer(
                    f"{block}.conv{index}", f"{block}.bn{index}", n_channels, width, kernel_size
                )
                n_channels = width
    return weights


def write_resnet_directory(directory, weights):
    """Write `weights` to model.safetensors in `directory`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    save_file(weights, directory / "model.safetensors")
    return directory
