"""Locating, downloading and reading networks, and the checksums that identify them.

A source is a built-in network's name, or the absolute path of an ONNX file or of a ResNet's
weights. A path always comes from the user, never from a model file.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_logger = logging.getLogger("skscene")

_WEIGHTS_FILE = "model.safetensors"


class _PublishedNetwork(NamedTuple):
    repository: str  # on Hugging Face
    revision: str
    checksum: str
    megabytes: int
    license: str


BUILTIN_NETWORKS = {
    "resnet18": _PublishedNetwork(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        47,
        "Apache-2.0",
    ),
    "resnet50": _PublishedNetwork(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        102,
        "Apache-2.0",
    ),
}


def find_builtin_name(checksum: str) -> str | None:
    for name, network in BUILTIN_NETWORKS.items():
        if network.checksum == checksum:
            return name
    return None


def resolve_source(network: Any) -> str:
    """Convert a value of the estimator parameter `network` to a source."""
    if isinstance(network, str) and network in BUILTIN_NETWORKS:
        return network
    if isinstance(network, str | os.PathLike):
        path = Path(network).expanduser().absolute()
        if path.is_dir():
            path = path / _WEIGHTS_FILE
        if path.is_file():
            return str(path)
    raise ValueError(
        f"network={network!r} must be 'resnet18', 'resnet50', an ONNX file that exists, or a "
        f"directory that contains a ResNet's {_WEIGHTS_FILE}"
    )


def _find_cached_weights(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    network = BUILTIN_NETWORKS[name]
    path = try_to_load_from_cache(network.repository, _WEIGHTS_FILE, revision=network.revision)
    return Path(path) if isinstance(path, str) else None


def _download_weights(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if (path := _find_cached_weights(name)) is not None:
        return path
    repository, revision, _, megabytes, license = BUILTIN_NETWORKS[name]
    _logger.warning(
        "downloading %s from Hugging Face, once (%d MB, license %s)", repository, megabytes, license
    )
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # the hub and its HTTP clients have no common base class
        url = f"https://huggingface.co/{repository}/resolve/{revision}/{_WEIGHTS_FILE}"
        raise OSError(
            f"the weights of {name} could not be downloaded ({type(error).__name__}). Fetch "
            f"{url} ({megabytes} MB), put it in a directory, and pass that directory with "
            "network= or --network"
        ) from error


def _read_resnet(content: bytes, path: Path) -> Any:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    from skscene._vectorize.networks.resnet import build_resnet_graph

    try:
        return build_resnet_graph(load(content))
    except (SafetensorError, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} does not contain the weights of a standard ResNet ({type(error).__name__}: "
            f"{error}); export any other network to ONNX"
        ) from None


def _read_onnx(content: bytes, path: Path, digest: Any) -> Any:
    """Parse an ONNX model, load its external data files, and add their weights to `digest`."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(content)
        tensors = list(model.graph.initializer)
        tensors += [attribute.t for node in model.graph.node for attribute in node.attribute]
        external_tensors = [tensor for tensor in tensors if tensor.external_data]
        onnx.load_external_data_for_model(model, str(path.parent))
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"{path} is not a valid ONNX model: {error}") from None
    for tensor in external_tensors:
        digest.update(tensor.raw_data)
    return model


def read_network(source: str) -> tuple[Any, str]:
    """Return the ONNX model of `source`, and the SHA-256 of the data that it was read from."""
    path = _download_weights(source) if source in BUILTIN_NETWORKS else Path(source)
    content = path.read_bytes()
    digest = hashlib.sha256(content)
    if source in BUILTIN_NETWORKS and digest.hexdigest() != BUILTIN_NETWORKS[source].checksum:
        raise ValueError(f"{path.resolve()} is damaged; delete it to download it again")
    if path.suffix == ".safetensors":
        model = _read_resnet(content, path)
    else:
        model = _read_onnx(content, path, digest)
    return model, digest.hexdigest()


def _iter_external_locations(message: Any) -> Iterator[str]:
    """Yield the data files of all tensors in an ONNX message, at any depth of subgraphs."""
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (entry.value for entry in value if entry.key == "location")
        elif field.message_type is not None:
            children = [value] if hasattr(value, "ListFields") else value  # single or repeated
            for child in children:
                yield from _iter_external_locations(child)


def list_network_files(source: str) -> list[Path]:
    """List the files that a network is read from."""
    path = _find_cached_weights(source) if source in BUILTIN_NETWORKS else Path(source)
    if path is None:
        return []
    if path.suffix == ".safetensors":
        return [path]
    import onnx

    model = onnx.load_model_from_string(path.read_bytes())
    return [path, *(path.parent / name for name in set(_iter_external_locations(model)))]


def compute_checksum(source: str) -> str:
    return (
        BUILTIN_NETWORKS[source].checksum if source in BUILTIN_NETWORKS else read_network(source)[1]
    )
