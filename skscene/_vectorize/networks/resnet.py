"""Construction of a ResNet's ONNX graph from its weights (He, Zhang, Ren and Sun, CVPR 2016).

The weights are named as in timm and torchvision. Their names and shapes determine the architecture.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper

_BATCH_NORM_EPSILON = 1e-5


class _GraphBuilder:
    """Accumulates nodes and constants. Each method returns the name of its output tensor."""

    def __init__(self, weights: dict[str, NDArray[Any]]) -> None:
        self.unused_weights = dict(weights)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_node(
        self, op_type: str, *inputs: str, output: str | None = None, **attributes: Any
    ) -> str:
        output = output or f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_constant(self, values: NDArray[Any]) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def add_convolution(self, x: str, conv_name: str, norm_name: str, stride: int) -> str:
        """Add a convolution, with the subsequent batch normalization folded into its weights."""
        filters = self.unused_weights.pop(f"{conv_name}.weight")
        scale, shift, mean, variance = (
            self.unused_weights.pop(f"{norm_name}.{name}").astype(np.float32)
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        gain = scale / np.sqrt(variance + _BATCH_NORM_EPSILON)
        weight = self.add_constant(filters * gain.reshape(-1, 1, 1, 1))
        bias = self.add_constant(shift - mean * gain)
        padding = filters.shape[2] // 2
        return self.add_node("Conv", x, weight, bias, strides=[stride] * 2, pads=[padding] * 4)

    def add_block(self, x: str, name: str, stride: int) -> str:
        """Add a basic block (two convolutions) or a bottleneck block (three).

        `stride` applies to the first 3 × 3 convolution.
        """
        is_bottleneck = f"{name}.conv3.weight" in self.unused_weights
        strides = [1, stride, 1] if is_bottleneck else [stride, 1]
        y = self.add_convolution(x, f"{name}.conv1", f"{name}.bn1", strides[0])
        for i, conv_stride in enumerate(strides[1:], 2):
            y = self.add_node("Relu", y)
            y = self.add_convolution(y, f"{name}.conv{i}", f"{name}.bn{i}", conv_stride)
        if f"{name}.downsample.0.weight" in self.unused_weights:
            x = self.add_convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.add_node("Relu", self.add_node("Add", y, x))


def build_resnet_graph(weights: dict[str, NDArray[Any]]) -> ModelProto:
    """Build a model whose stages are named layer1 to layer4. The last two are its outputs."""
    builder = _GraphBuilder(weights)
    x = builder.add_node("Relu", builder.add_convolution("image", "conv1", "bn1", stride=2))
    x = builder.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in ("layer1", "layer2", "layer3", "layer4"):
        x = builder.add_block(x, f"{stage}.0", stride=1 if stage == "layer1" else 2)
        for block_index in itertools.count(1):
            if f"{stage}.{block_index}.conv1.weight" not in weights:
                break
            x = builder.add_block(x, f"{stage}.{block_index}", stride=1)
        x = builder.add_node("Identity", x, output=stage)
    for name in builder.unused_weights:
        if not name.startswith("fc.") and not name.endswith(".num_batches_tracked"):
            raise ValueError(f"unexpected tensor {name!r}")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, (1, 3, "rows", "cols"))
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("layer3", "layer4")]
    return helper.make_model(
        helper.make_graph(builder.nodes, "resnet", [image], outputs, builder.constants),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17)],
    )
