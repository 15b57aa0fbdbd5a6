import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest
import skimage.data
from PIL import Image

import skscene
from skscene._kernels import dispatch
from skscene.cli import main

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
collect_ignore = [] if importlib.util.find_spec("onnxruntime") else ["classifier/test_network.py"]

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=dispatch.get_supported_levels())
def level(request):
    """Run the test at each SIMD level."""
    with dispatch.use_simd_level(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def gray_image():
    return skimage.data.camera()[60:210, 150:337]


@pytest.fixture(scope="session")
def color_image():
    return skimage.data.astronaut()[20:170, 130:317]


@pytest.fixture(scope="session")
def real_data():
    """The directory that contains the real data sets."""
    if not os.environ.get("SKSCENE_TEST_DATA"):
        pytest.skip("SKSCENE_TEST_DATA is not set")
    return Path(os.environ["SKSCENE_TEST_DATA"])


@pytest.fixture(scope="session")
def vlfeat():
    from peers import vlfeat

    if not vlfeat.find_library_path():
        pytest.skip("VLFeat is not installed")
    return vlfeat


@pytest.fixture(scope="session")
def tiles():
    """Eight 64 × 64 tiles of each of three textures, and their labels."""
    images, labels = skscene.datasets.toy_tiles("train")
    indices = range(0, 96, 4)
    return [images[index] for index in indices], [labels[index] for index in indices]


@pytest.fixture(scope="session")
def unseen_tiles():
    """Four test tiles of each of the same textures, and their labels."""
    images, labels = skscene.datasets.toy_tiles("test")
    return images[:96:8], labels[:96:8]


@pytest.fixture(scope="session")
def tiny_network(tmp_path_factory):
    pytest.importorskip("onnxruntime")
    from tiny_networks import write_convnet

    return write_convnet(tmp_path_factory.mktemp("weights") / "tiny.onnx")


@pytest.fixture(scope="session")
def make_classifier(request):
    """A factory of seeded classifiers, with a vocabulary and a network that are fast to use."""

    def create_classifier(method="otc", **parameters):
        defaults = {"random_state": 0}
        has_vocabulary = method != "network" and not method.endswith("paper")
        if has_vocabulary:
            defaults["n_words"] = 16
            defaults["n_descriptors"] = 3000
        if "network" in method:
            defaults["network"] = request.getfixturevalue("tiny_network")
            defaults["descriptor_options"] = {"input_size": 64}
        return skscene.SceneClassifier(method, **defaults | parameters)

    return create_classifier


@pytest.fixture(scope="session")
def model(make_classifier, tiles):
    """An "otc" classifier that is fitted on `tiles`. Tests must not modify it."""
    return make_classifier().fit(*tiles)


@pytest.fixture(scope="session")
def image_directory(tiles, tmp_path_factory):
    """`tiles` as PNG files, in a subdirectory for each class. Tests must not modify it."""
    root = tmp_path_factory.mktemp("images")
    for index, (image, label) in enumerate(zip(*tiles, strict=True)):
        (root / label).mkdir(exist_ok=True)
        Image.fromarray(image).save(root / label / f"{index:02}.png")
    return root


@pytest.fixture
def run_cli(capsys, caplog):
    """A function that runs the command line in this process, and returns its status and output."""

    def run_command(*arguments):
        caplog.clear()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        status = exit_info.value.code or 0
        return SimpleNamespace(status=status, out=stdout, err=stderr, log=caplog.text)

    return run_command


@pytest.fixture(scope="session")
def start_python(tmp_path_factory):
    """A function that runs code in a new interpreter, outside the source directory."""
    working_directory = tmp_path_factory.mktemp("working_directory")

    def start_interpreter(code, *arguments, **environment):
        return subprocess.Popen(
            [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
            cwd=working_directory,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start_interpreter
