"""ResNet-18's forward pass in ONNX Runtime: random weights, batch norm folded, one thread."""

import os

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def build_forward_pass():
    """Return a function that runs the network on one random image of 224 × 224 pixels."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    rng = np.random.default_rng(0)
    nodes = []
    weights = []

    def add_node(operator, *inputs, **attributes):
        output_name = f"node{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [output_name], **attributes))
        return output_name

    def add_weight(*shape):
        name = f"weight{len(weights)}"
        values = rng.standard_normal(shape, np.float32) / np.float32(np.prod(shape[1:]) ** 0.5)
        weights.append(numpy_helper.from_array(values, name))
        return name

    def add_convolution(x, in_channels, out_channels, kernel_size, stride):
        filters = add_weight(out_channels, in_channels, kernel_size, kernel_size)
        bias = add_weight(out_channels)
        return add_node("Conv", x, filters, bias, strides=[stride] * 2, pads=[kernel_size // 2] * 4)

    x = add_node("Relu", add_convolution("image", 3, 64, 7, 2))
    x = add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    in_channels = 64
    for out_channels in [64, 64, 128, 128, 256, 256, 512, 512]:
        stride = out_channels // in_channels
        residual = add_node("Relu", add_convolution(x, in_channels, out_channels, 3, stride))
        residual = add_convolution(residual, out_channels, out_channels, 3, 1)
        shortcut = x if stride == 1 else add_convolution(x, in_channels, out_channels, 1, stride)
        x = add_node("Relu", add_node("Add", residual, shortcut))
        in_channels = out_channels
    pooled = add_node("Flatten", add_node("GlobalAveragePool", x))
    logits = add_node("Gemm", pooled, add_weight(1000, 512), transB=1)

    image = rng.random((1, 3, 224, 224), np.float32)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, image.shape)],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, (1, 1000))],
        weights,
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"image": image})
