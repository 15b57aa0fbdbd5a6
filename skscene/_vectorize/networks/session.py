"""Inference with an ONNX image model, and conversion of its outputs to feature grids."""

import functools
import importlib.util
import math
import os
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skscene._core.validation import Float32Array, check_finite
from skscene._vectorize.networks.weights import read_network

_REQUIRED_MODULES = ("onnxruntime", "onnx", "safetensors", "huggingface_hub")
_INPUT_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_MAX_PREFIX_TOKENS = 9  # a class token and register tokens

_open_lock = threading.Lock()


def require_extra() -> None:
    """Raise ImportError unless the optional dependencies for networks are installed."""
    if not all(map(importlib.util.find_spec, _REQUIRED_MODULES)):
        raise ImportError(
            "a pretrained network requires the extra 'network': install skscene[network]"
        )


def _create_inference_session(model: Any) -> Any:
    # Official ONNX Runtime builds send telemetry unless this is set before the import.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # skscene parallelizes over images, so that results do not depend on the thread count.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # errors are raised, so they need not be logged too
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _declare_outputs(graph: Any, outputs: tuple[str, ...]) -> None:
    """Add `outputs` to the graph's declared outputs. They may name any intermediate tensor."""
    declared = {output.name for output in graph.output}
    unknown = set(outputs).difference(declared, *(node.output for node in graph.node))
    if unknown:
        raise ValueError(f"it computes no {min(unknown)!r}; its outputs are {sorted(declared)}")
    for name in sorted(set(outputs) - declared):
        graph.output.add(name=name)


def _convert_tokens(tokens: Float32Array, rows: int, cols: int) -> list[Float32Array]:
    """Convert a transformer's tokens to a grid of patch tokens and, if present, a class token.

    The patch tokens come last, and the first of any prefix tokens is the class token. `rows` and
    `cols` are the size of the input image.
    """
    patch_sizes = range(1, min(rows, cols) + 1)
    shapes = ((rows // patch_size, cols // patch_size) for patch_size in patch_sizes)
    grid_shape = next((shape for shape in shapes if math.prod(shape) <= len(tokens)), (0, 0))
    n_prefix_tokens = len(tokens) - math.prod(grid_shape)
    if n_prefix_tokens > min(_MAX_PREFIX_TOKENS, len(tokens) - 1):
        # The tokens do not tile the image, so pool them.
        return [tokens.mean(axis=0).reshape(1, 1, -1)]
    patch_tokens = tokens[n_prefix_tokens:].reshape(*grid_shape, -1)
    return [patch_tokens, tokens[:1, np.newaxis]] if n_prefix_tokens else [patch_tokens]


class Session:
    """A loaded network. It is safe to call from multiple threads."""

    def __init__(self, source: str, model: Any, outputs: tuple[str, ...]) -> None:
        self._source = source
        try:
            _declare_outputs(model.graph, outputs)
            self._runtime = _create_inference_session(model)
        except Exception as error:  # ONNX Runtime's errors have no narrower common base class
            raise ValueError(f"the network {source} cannot be used: {error}") from None
        self._output_names = list(outputs) or [
            output.name for output in self._runtime.get_outputs()
        ]

        inputs = self._runtime.get_inputs()
        # A dynamic dimension becomes None.
        shape = [n if isinstance(n, int) else None for n in inputs[0].shape] if inputs else []
        if (
            len(inputs) != 1
            or inputs[0].type not in _INPUT_TYPES
            or len(shape) != 4
            or shape[0] not in (1, None)
        ):
            signature = ", ".join(
                f"{tensor.name}: {tensor.type} {tensor.shape}" for tensor in inputs
            )
            raise ValueError(
                f"the network {source} must take one image, as (1, channels, rows, cols) or "
                f"(1, rows, cols, channels), but it takes {signature}"
            )
        self._input_name = inputs[0].name
        self.dtype = _INPUT_TYPES[inputs[0].type]
        self._channels_last = shape[3] in (1, 3)
        if self._channels_last:
            _, rows, cols, n_channels = shape
        else:
            _, n_channels, rows, cols = shape
        self.is_gray = n_channels == 1
        self.fixed_size = (rows, cols) if rows and cols else None

    def _convert_output(
        self, name: str, output: NDArray[Any], rows: int, cols: int
    ) -> list[Float32Array]:
        """Convert the output `name`, for an image of `rows` × `cols` pixels, to feature grids."""
        if not 2 <= np.ndim(output) <= 4 or len(output) != 1 or output.dtype.kind != "f":
            raise ValueError(
                f"the output {name!r} of the network {self._source} is not a grid, tokens or a "
                "feature vector; select other outputs with descriptor_options={'outputs': [...]}"
            )
        values = output[0].astype(np.float32, copy=False)
        check_finite(f"the network's output {name!r}", values)
        if values.ndim == 1:
            return [values.reshape(1, 1, -1)]
        if values.ndim == 2:
            return _convert_tokens(values, rows, cols)

        def compute_aspect_error(grid: Float32Array) -> float:
            return abs(math.log(grid.shape[0] * cols / (grid.shape[1] * rows)))

        # Some networks move the channel axis, but a grid has the aspect ratio of the image.
        # The layout of the input is listed first, so that it is selected in a tie.
        layouts = [np.moveaxis(values, 0, -1), values]
        if self._channels_last:
            layouts.reverse()
        return [min(layouts, key=compute_aspect_error)]

    def __call__(self, planes: Float32Array) -> list[Float32Array]:
        """Run the network, and return (rows, cols, features) grids. A pooled vector is 1 × 1."""
        image = np.moveaxis(planes, 0, -1) if self._channels_last else planes
        if self.dtype is np.uint8:
            image = np.rint(image).clip(0, 255)
        batch = np.ascontiguousarray(image[np.newaxis], self.dtype)
        rows, cols = planes.shape[1:]
        try:
            outputs = self._runtime.run(self._output_names, {self._input_name: batch})
        except Exception as error:
            raise ValueError(
                f"the network {self._source} failed on an image of {rows} × {cols} pixels; check "
                f"input_size and scales. {error}"
            ) from None
        return [
            grid
            for name, output in zip(self._output_names, outputs, strict=True)
            for grid in self._convert_output(name, output, rows, cols)
        ]


@functools.lru_cache(maxsize=4)
def _open_cached_session(source: str, checksum: str, outputs: tuple[str, ...]) -> Session:
    require_extra()
    model, actual_checksum = read_network(source)
    if actual_checksum != checksum:
        raise ValueError(f"{source} has changed since the model was trained or loaded")
    return Session(source, model, outputs)


def open_session(source: str, checksum: str, outputs: tuple[str, ...]) -> Session:
    """Return a cached session, so that all models and threads of a process load `source` once."""
    with _open_lock:
        return _open_cached_session(source, checksum, outputs)
