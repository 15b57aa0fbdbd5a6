"""Pretrained networks, tested with small generated models.

test_methods.py covers the behavior that is common to all methods.
"""

import hashlib
import json
import os
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import skimage.data
import tiny_networks
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto
from reference import resnet
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from tiny_networks import write_convnet

import skscene
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.networks import session, weights
from skscene.io import read_collection

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
N_NETWORK_FEATURES = 24  # of `write_convnet`

requires_resnet18 = pytest.mark.skipif(
    not os.environ.get("SKSCENE_TEST_NETWORK"), reason="SKSCENE_TEST_NETWORK is not set"
)


@pytest.fixture(scope="module")
def crops():
    """RGB images that a 64 × 64 network receives without resizing, and their labels."""
    image = skimage.data.astronaut()
    return [image[top : top + 64, 180:244] for top in (60, 90, 300, 330)], [0, 0, 1, 1]


@pytest.fixture(scope="module")
def fisher_network_model(make_classifier, tiles):
    return make_classifier("fisher+network").fit(*tiles)


def make_network_classifier(network, **descriptor_options):
    return skscene.SceneClassifier(
        "network", 0, network=network, descriptor_options={"input_size": 64} | descriptor_options
    )


def fit_and_encode(model, dataset):
    """Fit `model` without contrast normalization, and return the training images' vectors."""
    images, labels = dataset
    return model.set_params(normalize_contrast=False).fit(images, labels).transform(images)


def compute_mean_encoding(*grids):
    """Compute the L2-normalized mean of the signed square roots of (features, rows, cols) grids."""
    signed_roots = [np.sign(grid) * np.sqrt(np.abs(grid)) for grid in grids]
    means = np.concatenate([roots.mean(axis=(1, 2)) for roots in signed_roots])
    return means / np.linalg.norm(means)


def downsample_grid(grid):
    """Average each 2 × 2 block of a (features, rows, cols) grid."""
    return grid.reshape(len(grid), -1, 2, grid.shape[2] // 2, 2).mean(axis=(2, 4))


def standardize_image(image):
    return (image - IMAGENET_MEAN) / IMAGENET_STD


@pytest.mark.parametrize("bottleneck", [False, True])
def test_resnet_matches_reference_implementation(bottleneck, crops, tmp_path):
    tensors = tiny_networks.make_resnet_weights(bottleneck)
    model = make_network_classifier(tiny_networks.write_resnet_directory(tmp_path, tensors))
    vectors = fit_and_encode(model, crops)
    images, _ = crops
    planes = np.moveaxis(standardize_image(images[0] / 255), 2, 0)
    *_, third_stage, fourth_stage = resnet.iter_stage_outputs(tensors, planes)
    expected = compute_mean_encoding(downsample_grid(third_stage), fourth_stage)
    assert_allclose(vectors[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["layer1.0.se.fc1.weight", "bn1.bias"], ids=["extra", "missing"])
def test_resnet_with_extra_or_missing_tensor_is_rejected(name, crops, tmp_path):
    tensors = tiny_networks.make_resnet_weights(bottleneck=False)
    if name in tensors:
        del tensors[name]
    else:
        tensors[name] = np.ones(1)
    tiny_networks.write_resnet_directory(tmp_path, tensors)
    with pytest.raises(ValueError, match=f"standard ResNet.*{name}"):
        make_network_classifier(tmp_path).fit(*crops)


@pytest.mark.parametrize(("input_size", "grid_shape"), [(64, (4, 4)), ((48, 80), (3, 5))])
@pytest.mark.parametrize("input_shape", [(1, 3, "rows", "cols"), ("batch", "rows", "cols", 3)])
def test_grid_and_token_outputs_are_equal_in_every_layout(
    input_size, grid_shape, input_shape, crops, tiny_network, tmp_path
):
    images, _ = crops
    expected = fit_and_encode(make_network_classifier(tiny_network, input_size=input_size), crops)
    network_path = write_convnet(tmp_path / "net.onnx", shape=input_shape)
    for output_name in ("grid", "grid_last", "patches"):
        model = make_network_classifier(network_path, input_size=input_size, outputs=output_name)
        assert_allclose(fit_and_encode(model, crops), expected, atol=1e-5)
        assert model.explain(images[0]).contributions.shape == grid_shape


@pytest.mark.parametrize(
    ("outputs", "component_names"),
    [("tokens", ["grid", "class_token"]), (["grid", "cell"], ["grid", "pooled"])],
)
def test_class_token_and_pooled_vector_are_appended_to_grid_encoding(
    outputs, component_names, crops, tiny_network
):
    vectors = fit_and_encode(make_network_classifier(tiny_network, outputs=outputs), crops)
    for component, name in zip(np.hsplit(vectors, 2), component_names, strict=True):
        expected = fit_and_encode(make_network_classifier(tiny_network, outputs=name), crops)
        norms = np.linalg.norm(component, axis=1, keepdims=True)
        assert_allclose(component / norms, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("input_type", "n_channels", "options", "preprocess_image"),
    [
        (TensorProto.FLOAT, 3, {}, standardize_image),
        (TensorProto.FLOAT16, 3, {"mean": 0.5, "std": [1, 2, 4]}, lambda x: (x - 0.5) / [1, 2, 4]),
        (TensorProto.UINT8, 3, {}, lambda x: x * 255),
        (TensorProto.FLOAT, 1, {"mean": 0}, lambda x: x @ [[0.2125], [0.7154], [0.0721]]),
    ],
)
def test_network_input_preprocessing(
    input_type, n_channels, options, preprocess_image, crops, tmp_path
):
    nodes = [("Cast", ["image"], "copy", {"to": TensorProto.FLOAT})]
    input_shape = (1, 64, 64, n_channels)
    path = tiny_networks.write_onnx_model(
        tmp_path / "net", nodes, input_shape, ["copy"], element_type=input_type
    )
    model = skscene.SceneClassifier("network", network=path, descriptor_options=options)
    images, _ = crops
    expected_input = np.moveaxis(preprocess_image(images[0] / 255), 2, 0)
    vectors = fit_and_encode(model, crops)
    assert_allclose(vectors[0], compute_mean_encoding(expected_input), atol=2e-4)


def test_low_contrast_collection_is_normalized(make_classifier, tiles, unseen_tiles):
    """Without normalization, 12-bit values in a 16-bit image would be nearly black."""

    def convert_to_12_bits(images):
        return [image * np.uint16(16) for image in images]

    images, labels = tiles
    test_images, _ = unseen_tiles
    reference_model = make_classifier("network", normalize_contrast=True).fit(images, labels)
    model = make_classifier("network").fit(convert_to_12_bits(images), labels)
    vectors = model.transform(convert_to_12_bits(test_images))
    assert_allclose(vectors, reference_model.transform(test_images), atol=1e-3)


def test_masked_cells_have_zero_contribution(make_classifier, tiles, unseen_tiles):
    test_images, _ = unseen_tiles
    _, column_indices = np.indices((64, 64))
    masked_image = np.ma.array(test_images[0], mask=column_indices < 32)
    contributions = make_classifier("network").fit(*tiles).explain(masked_image).contributions
    assert not contributions[:, :2].any()
    assert contributions[:, 2:].all()


def test_vlad_at_multiple_scales(make_classifier, tiles, unseen_tiles):
    model = make_classifier("network", encoding="vlad", scales=[1, 2], n_words=4, n_pca=8)
    model.fit(*tiles)
    test_images, test_labels = unseen_tiles
    assert model.score(test_images, test_labels) >= 0.65
    assert model.explain(test_images[0]).contributions.shape == (4, 4)
    assert model._model.encoder.branches[0].descriptor.shapes == [(64, 64), (128, 128)]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"network": "resnet19"}, "must be 'resnet18', 'resnet50', an ONNX file that exists"),
        ({"network": Path(__file__).parent}, "directory that contains a ResNet's model"),
        ({"network": 18}, "network=18 must be"),
        ({"network": __file__}, "not a valid ONNX model"),
        ({"method": "otc", "descriptor_options": None}, "network has no effect"),
        ({"n_words": 8}, "n_words has no effect"),
        ({"descriptor_options": {"outputs": "gird"}}, r"no 'gird'; its outputs are \['grid'\]"),
        ({"descriptor_options": {"outputs": "label"}}, "'label' .* is not a grid, tokens or"),
        ({"descriptor_options": {"input_size": 10**6}}, "input_size=1000000 must be"),
        ({"descriptor_options": {"input_size": 8}}, "failed on an image of 8 × 8"),
        ({"descriptor_options": {"std": 0}}, "std=0 must be"),
        ({"descriptor_options": {"mean": [0, 0]}}, "one number, or three"),
    ],
)
def test_invalid_parameters_are_rejected(parameters, message, crops, tiny_network):
    with pytest.raises(ValueError, match=message):
        make_network_classifier(tiny_network).set_params(**parameters).fit(*crops)


@pytest.mark.parametrize(
    ("input_shape", "message"),
    [((1, 3, 32, 32), r"only images of \(32, 32\)"), ((8, 3, 64, 64), "must take one image")],
)
def test_incompatible_input_shape_is_rejected(input_shape, message, crops, tmp_path):
    with pytest.raises(ValueError, match=message):
        make_network_classifier(write_convnet(tmp_path / "net.onnx", shape=input_shape)).fit(*crops)


def test_model_file_contains_checksum_but_not_graph_or_path(
    make_classifier, tiles, tiny_network, tmp_path
):
    make_classifier("network").fit(*tiles).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert hashlib.sha256(tiny_network.read_bytes()).hexdigest().encode() in content
    assert tiny_network.parent.name.encode() not in content
    assert len(content) < tiny_network.stat().st_size


def test_load_requires_identical_network(
    fisher_network_model, unseen_tiles, tiny_network, tmp_path, monkeypatch
):
    model_path = tmp_path / "model"
    fisher_network_model.save(model_path)
    monkeypatch.chdir(tiny_network.parent)  # the saved file name must not be resolved as a path
    with pytest.raises(ValueError, match=r"network 'tiny\.onnx', which it does not contain"):
        skscene.load(model_path)
    for different_network in (write_convnet(tmp_path / "tiny.onnx", seed=1), "resnet18"):
        with pytest.raises(ValueError, match="has other weights"):
            skscene.load(model_path, network=different_network)
    loaded_model = skscene.load(model_path, network=shutil.copy(tiny_network, tmp_path / "copy"))
    images, _ = unseen_tiles
    expected = fisher_network_model.predict_proba(images)
    assert_array_equal(loaded_model.predict_proba(images), expected)


def test_load_rejects_network_for_model_without_network(model, tiny_network, tmp_path):
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="made without one"):
        skscene.load(tmp_path / "model", network=tiny_network)


def test_network_path_in_model_file_is_ignored(model, tiny_network, tmp_path):
    altered_model = skscene.SceneClassifier()
    altered_model._set_fitted(replace(model._model, parameters={"network": str(tiny_network)}), {})
    altered_model.save(tmp_path / "model")
    assert skscene.load(tmp_path / "model").network is None


def test_checksum_includes_external_weights(crops, tmp_path):
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        write_convnet(
            tmp_path / name / "net.onnx", seed, save_as_external_data=True, location="data"
        )
    assert (tmp_path / "a/net.onnx").read_bytes() == (tmp_path / "b/net.onnx").read_bytes()
    make_network_classifier(tmp_path / "a/net.onnx").fit(*crops).save(tmp_path / "model")
    with pytest.raises(ValueError, match="has other weights"):
        skscene.load(tmp_path / "model", network=tmp_path / "b/net.onnx")
    (tmp_path / "a/data").unlink()
    with pytest.raises(ValueError, match="not a valid ONNX model"):
        skscene.load(tmp_path / "model", network=tmp_path / "a/net.onnx")


def test_cache_identifies_network_by_weights(crops, tmp_path, monkeypatch):
    def make_cached_classifier(seed):
        network_path = write_convnet(tmp_path / "net.onnx", seed)
        return make_network_classifier(network_path).set_params(cache=tmp_path)

    expected = fit_and_encode(make_cached_classifier(seed=0), crops)
    assert np.abs(fit_and_encode(make_cached_classifier(seed=1), crops) - expected).max() > 0.01
    with monkeypatch.context() as patch:
        patch.delattr(session.Session, "__call__")
        model = make_cached_classifier(seed=0)
        assert_array_equal(fit_and_encode(model, crops), expected)
    images, _ = crops
    uncached_image = images[0][1:]
    assert model.predict([uncached_image]) == [0]


def test_folds_reuse_forward_passes(make_classifier, image_directory, tiles, tmp_path, monkeypatch):
    forward_calls = []
    run_session = session.Session.__call__

    def record_and_run(*arguments):
        forward_calls.append(arguments)
        return run_session(*arguments)

    monkeypatch.setattr(session.Session, "__call__", record_and_run)
    expected_call_count = 24 + 3  # each fit runs one more image to get the number of features
    model = make_classifier("fisher+network", normalize_contrast=True)
    collection = read_collection(image_directory)
    splits = skscene.evaluation.per_class_splits(collection.labels, 4, 3, rng=0)
    skscene.evaluation.evaluate(model, collection.paths, collection.labels, splits)
    assert len(forward_calls) == expected_call_count

    forward_calls.clear()
    cached_model = clone(model).set_params(cache=tmp_path)
    probabilities = cross_val_predict(cached_model, *tiles, cv=3, method="predict_proba")
    assert len(forward_calls) == expected_call_count
    expected = cross_val_predict(model, *tiles, cv=3, method="predict_proba")
    assert_array_equal(probabilities, expected)


@pytest.fixture
def hub_downloads(tmp_path, monkeypatch):
    """The repositories downloaded from a mock Hugging Face Hub, whose resnet18 is very narrow."""
    tensors = tiny_networks.make_resnet_weights(bottleneck=False)
    weights_path = (
        tiny_networks.write_resnet_directory(tmp_path / "hub", tensors) / "model.safetensors"
    )
    checksum = hashlib.sha256(weights_path.read_bytes()).hexdigest()
    mock_network = weights.BUILTIN_NETWORKS["resnet18"]._replace(checksum=checksum)
    downloads = []

    def get_cached_path(*arguments, **options):
        return str(weights_path) if downloads else None

    def record_download(repository, *arguments, **options):
        downloads.append(repository)
        return str(weights_path)

    monkeypatch.setitem(weights.BUILTIN_NETWORKS, "resnet18", mock_network)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", get_cached_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_download)
    session._open_cached_session.cache_clear()
    return downloads


def test_weights_are_downloaded_and_logged_once(hub_downloads, crops, caplog):
    for _ in range(2):
        make_network_classifier(None).fit(*crops)
        session._open_cached_session.cache_clear()
    assert hub_downloads == ["timm/resnet18.a1_in1k"]
    assert caplog.messages == [
        "downloading timm/resnet18.a1_in1k from Hugging Face, once (47 MB, license Apache-2.0)"
    ]


def test_builtin_weights_are_recognized_in_local_directory(hub_downloads, crops, tmp_path):
    images, labels = crops
    model = make_network_classifier(tmp_path / "hub").fit(images, labels)
    model.save(tmp_path / "model")
    skscene.load(tmp_path / "model", network=tmp_path / "hub").predict(images)
    assert not hub_downloads
    loaded_model = skscene.load(tmp_path / "model")
    assert loaded_model.network == "resnet18"
    assert_array_equal(loaded_model.predict_proba(images), model.predict_proba(images))


def test_corrupt_download_is_rejected(hub_downloads, crops, tmp_path):
    (tmp_path / "hub/model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ValueError, match="damaged; delete it"):
        make_network_classifier("resnet18").fit(*crops)


def test_offline_and_missing_extra_errors_give_remedies(start_python, tmp_path):
    code = """
        import sys, skscene
        tiles = [column[::24] for column in skscene.datasets.toy_tiles()]
        skscene.SceneClassifier("hog2x2", n_words=4).fit(*tiles)
        assert not {"onnx", "onnxruntime", "huggingface_hub"} & set(sys.modules)
        for _ in range(2):
            try:
                skscene.SceneClassifier("network").fit(*tiles)
            except (OSError, ImportError) as error:
                print(error)
            sys.modules["onnxruntime"] = None
    """
    output, _ = start_python(code, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path)).communicate()
    assert "Fetch https://huggingface.co/timm/resnet18.a1_in1k/resolve/" in output
    assert "put it in a directory" in output
    assert "install skscene[network]" in output


def compute_noise_features(image):
    """Return pseudorandom features that are independent of the class."""
    return np.random.default_rng(int(image.sum() * 1000)).standard_normal(200)


def compute_corner_histogram(image):
    counts, _ = np.histogram(image[:8, :8], 8, (0, 1))
    return counts


@pytest.mark.parametrize("svm", ["auto", "linear", "streaming"])
def test_uninformative_branch_gets_low_weight(svm, make_classifier, tiles, unseen_tiles):
    model = make_classifier("fisher", descriptor=["sift", compute_noise_features], svm=svm)
    model.fit(*tiles)
    assert model.chosen_["network_share"] <= 0.1
    baseline_model = make_classifier("fisher", descriptor="sift").fit(*tiles)
    assert model.score(*unseen_tiles) >= baseline_model.score(*unseen_tiles)


@pytest.mark.parametrize("svm", ["auto", "linear", "streaming"])
def test_informative_branch_gets_high_weight(svm, make_classifier, rng):
    # The texture is noise, and only the intensity of one corner depends on the class.
    labels = np.arange(60) % 2
    images = rng.uniform(0.3, 0.7, (60, 128, 128))
    images[:, :8, :8] += (0.1 * labels - 0.05)[:, np.newaxis, np.newaxis]
    model = make_classifier("fisher", descriptor=["sift", compute_corner_histogram], svm=svm)
    model.fit(images[:30], labels[:30])
    assert model.chosen_["network_share"] >= 0.5
    assert model.score(images[30:], labels[30:]) == 1


def test_selected_weight_equals_variance_fraction(fisher_network_model, tiles):
    images, _ = tiles
    variances = fisher_network_model.transform(images).var(axis=0)
    fraction = variances[-N_NETWORK_FEATURES:].sum() / variances.sum()
    assert fraction == pytest.approx(fisher_network_model.chosen_["network_share"], abs=0.01)


def test_explicit_weights_disable_weight_selection(make_classifier, tiles):
    images, labels = tiles
    model = make_classifier("fisher+network", descriptor=["sift", "network"], weights=[3, 1])
    model.fit(images, labels)
    assert "network_share" not in model.chosen_
    (vector,) = model.transform(images[:1])
    assert np.square(vector[-N_NETWORK_FEATURES:]).sum() == pytest.approx(0.25)


@pytest.mark.parametrize("method", ["otc", "fisher"])
@pytest.mark.parametrize("output_shape", [(-1,), (1, -1), (1, 1, -1)])
def test_custom_descriptor_that_returns_single_vector(method, output_shape, tiles, tmp_path):
    def compute_quantiles(image):
        return (np.quantile(image, [0.1, 0.5, 0.9]) - 0.5).reshape(output_shape)

    images, labels = tiles
    model = skscene.SceneClassifier(
        method, descriptor=compute_quantiles, normalize_contrast=False, min_size=64
    )
    model.fit(images, labels).save(tmp_path / "model")
    loaded_model = skscene.load(tmp_path / "model", descriptor=compute_quantiles)
    image = images[0]
    expected = compute_mean_encoding(compute_quantiles(image / 255).reshape(3, 1, 1))
    assert_allclose(loaded_model.transform([image])[0], expected, atol=1e-5)
    assert loaded_model.predict([np.ma.array(image, mask=np.eye(64))])[0] in labels


def test_fisher_branches_use_fused_kernel(fisher_network_model, unseen_tiles, monkeypatch):
    images, _ = unseen_tiles
    expected = fisher_network_model.transform(images[:1])
    monkeypatch.delattr(BuiltinDescriptor, "__call__")
    assert_array_equal(fisher_network_model.transform(images[:1]), expected)


def test_audit_detects_incorrect_label(tiles, tiny_network):
    images, true_labels = tiles
    labels = [true_labels[-1], *true_labels[1:]]
    audit = skscene.evaluation.audit(
        images, labels, method="fisher+network", network=tiny_network, n_words=4
    )
    first_issue = audit.label_issues[0]
    assert (first_issue.label, first_issue.suggested) == (labels[0], true_labels[0])


def test_model_commands_accept_network_option(run_cli, image_directory, tiny_network, tmp_path):
    def run_with_network(*arguments):
        return run_cli(*arguments, "--network", tiny_network)

    model_path = tmp_path / "model"
    image_path = min(image_directory.glob("grass/*"))
    train_options = ["-o", model_path, "--method", "fisher+network", "--set", "n_words=4"]
    assert run_with_network("train", image_directory, *train_options).status == 0
    inputs = [model_path, image_path]
    assert "--network" in run_cli("predict", *inputs).err
    assert run_with_network("predict", *inputs).out.split("\t")[1] == "grass"
    assert run_with_network("explain", *inputs, "-o", tmp_path / "explanation.png").status == 0
    assert "1\tgrass\t1" in run_with_network("map", *inputs, "-o", tmp_path / "map.tif").out
    evaluate_options = ["--method", "network", "--folds", 2]
    assert run_with_network("evaluate", image_directory, *evaluate_options).status == 0


def test_index_commands_accept_network_option(run_cli, image_directory, tiny_network, tmp_path):
    index_path = tmp_path / "index"
    image_path = min(image_directory.glob("grass/*"))
    network_option = ["--network", tiny_network]
    assert run_cli("index", image_directory, "-o", index_path, *network_option).status == 0
    assert "--network" in run_cli("search", index_path, image_path).err
    matches = json.loads(run_cli("search", index_path, image_path, "--json", *network_option).out)
    assert matches[0]["path"] == str(image_path)
    assert matches[0]["similarity"] == pytest.approx(1, abs=1e-3)
    assert all("grass" in match["path"] for match in matches[:3])


@requires_resnet18
def test_resnet18_matches_pytorch_features():
    image = skimage.data.astronaut()
    images = [image[:224, 100:324], image[224:448, 100:324]] * 2
    model = skscene.SceneClassifier("network", calibrate=False)
    vectors = fit_and_encode(model, (images, [0, 1, 0, 1]))
    # Computed with the ResNet of the transformers package, with the same weights.
    expected = [0.0092, 0.1011, 0.0136, 0.0146, 0.0045, 0.0219, 0.0154, 0.0031]
    assert_allclose(vectors[0, ::96], expected, atol=1e-4)


@requires_resnet18
def test_resnet18_accuracy_with_five_images_per_class(real_data):
    collection = read_collection(real_data / "sun8")
    model = skscene.SceneClassifier("fisher+network", 0)
    model.fit(collection.paths[::20], collection.labels[::20])
    assert model.score(collection.paths[1::8], collection.labels[1::8]) > 0.88
    assert model.familiarity([np.zeros((256, 256))])[0] < 0.01
