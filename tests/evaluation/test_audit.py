"""`audit`, as a function and as a command."""

import dataclasses
import html.parser
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from skscene import FallbackWarning, ImageSizeWarning, datasets, evaluation
from skscene._vectorize.inspection import ImageStatistics
from skscene.evaluation import DuplicateGroup
from skscene.evaluation._class_checks import find_confounders, find_confused_classes

FAST_PARAMETERS = {"n_words": 8, "n_descriptors": 3000}
FAST_OPTIONS = ("--set", "n_words=8", "--set", "n_descriptors=3000")


@pytest.fixture(scope="module")
def textures():
    """32 tiles each of brick, grass and gravel, and their labels."""
    images, labels = datasets.toy_tiles()
    return images[:96], labels[:96]


@pytest.fixture(scope="module")
def corrupted_audit(textures):
    """The audit of `textures` with two wrong labels and six defective images appended."""
    images, labels = map(list, textures)
    labels[3] = "grass"
    labels[70] = "brick"
    splits = ["train"] * 96
    for image, label, split in [
        ("missing.jpg", "absent", "train"),  # 96
        (images[40][2:, 2:], "grass", "train"),  # 97: a near-duplicate
        (images[41][2:, 2:], "grass", "test"),  # 98: a leak
        (images[10][2:, 2:], "gravel", "train"),  # 99: a near-duplicate with another label
        (np.zeros((64, 64)), "gravel", "train"),  # 100: an outlier
        (images[3], "grass", "train"),  # 101: must not be trained on when image 3 is held out
    ]:
        images.append(image)
        labels.append(label)
        splits.append(split)
    return evaluation.audit(images, labels, parts=splits, **FAST_PARAMETERS)


@pytest.fixture(scope="module")
def mislabelled_textures(textures):
    """Every second tile of `textures`, with wrong labels at the indices 1 and 46."""
    images, labels = (values[::2] for values in textures)
    labels[1] = "gravel"
    labels[46] = "brick"
    return images, labels


def test_wrong_labels_rank_first_with_true_class(corrupted_audit):
    issues = corrupted_audit.label_issues
    top_issues = [issue for issue in issues if issue.number != 100][:4]
    assert {(issue.number, issue.label, issue.suggested) for issue in top_issues} == {
        (3, "grass", "brick"),
        (70, "brick", "gravel"),
        (99, "gravel", "brick"),
        (101, "grass", "brick"),
    }
    probabilities = [issue.label_probability for issue in issues]
    assert probabilities == sorted(probabilities)
    assert all(issue.label_probability < issue.confidence for issue in issues)


def test_duplicates_across_classes_precede_leaks(corrupted_audit):
    assert corrupted_audit.duplicates == [
        DuplicateGroup([10, 99], across_classes=True, across_parts=False),
        DuplicateGroup([41, 98], across_classes=False, across_parts=True),
        DuplicateGroup([3, 101], across_classes=False, across_parts=False),
        DuplicateGroup([40, 97], across_classes=False, across_parts=False),
    ]


def test_duplicate_with_minority_label_is_listed_first(tiles):
    images, labels = tiles
    result = evaluation.audit(
        images + images[:1] * 2, [*labels, "brick", "grass"], **FAST_PARAMETERS
    )
    assert result.duplicates == [
        DuplicateGroup([25, 0, 24], across_classes=True, across_parts=False)
    ]


def test_outliers_unreadable_files_and_class_findings(corrupted_audit):
    assert corrupted_audit.outliers[0] == 100
    assert list(corrupted_audit.unreadable) == [96]
    assert corrupted_audit.small_classes == {"absent": 0}
    assert corrupted_audit.confused_classes == []
    assert corrupted_audit.giveaways == []


@pytest.mark.parametrize(
    "parameters",
    [
        {"method": "hog2x2"},
        {"method": "hog2x2", "svm": "linear"},
        {"method": "hog2x2", "svm": "kernel"},
        {"augment": "mirror"},
    ],
    ids=str,
)
def test_each_solver_finds_wrong_labels(mislabelled_textures, parameters):
    result = evaluation.audit(*mislabelled_textures, **FAST_PARAMETERS, **parameters)
    assert {issue.number for issue in result.label_issues[:4]} >= {1, 46}


def test_fallback_solver_finds_wrong_labels(mislabelled_textures):
    with pytest.warns(FallbackWarning, match="svm='streaming' is used"):
        result = evaluation.audit(*mislabelled_textures, **FAST_PARAMETERS, memory_limit="100kB")
    assert {issue.number for issue in result.label_issues[:4]} >= {1, 46}


@pytest.mark.parametrize(
    ("base_parameters", "changed_parameters"),
    [
        ({"method": "otc"}, {"C": 1e-6}),
        ({"method": "otc"}, {"svm": "kernel"}),
        ({"method": "otc"}, {"svm": "linear"}),
        ({"method": "otc"}, {"calibrate": False}),
        ({"method": "otc", "svm": "kernel"}, {"C": 0.5}),
        ({"method": "fisher"}, {"C": 1e-6}),
        ({"method": "fisher"}, {"calibrate": False}),
    ],
    ids=str,
)
def test_classifier_parameter_changes_label_issues(
    mislabelled_textures, base_parameters, changed_parameters
):
    parameters = FAST_PARAMETERS | base_parameters
    baseline = evaluation.audit(*mislabelled_textures, **parameters)
    result = evaluation.audit(*mislabelled_textures, **parameters, **changed_parameters)
    assert (
        baseline.label_issues == evaluation.audit(*mislabelled_textures, **parameters).label_issues
    )
    assert result.label_issues != baseline.label_issues


def test_single_group_class_is_small_and_has_no_label_issues(tiles):
    groups = ["wall"] * 8 + list("abcdefgh") + list("iijjkkll")
    result = evaluation.audit(*tiles, groups, **FAST_PARAMETERS)
    assert list(result.small_classes.items()) == [("brick", 1), ("gravel", 4), ("grass", 8)]
    assert "brick" not in {issue.label for issue in result.label_issues}


def test_synonymous_labels_are_reported_as_confused(textures, rng):
    images, labels = textures
    labels = ["wall"] * 16 + labels[16:]
    order = np.r_[rng.permutation(32), 32:96]
    result = evaluation.audit([images[index] for index in order], labels, **FAST_PARAMETERS)
    assert [pair.labels for pair in result.confused_classes] == [("brick", "wall")]


def test_class_below_min_size_is_not_reported_as_confused():
    y_true = np.array([0] * 9 + [1] * 2)
    assert find_confused_classes(["a", "b"], y_true, np.zeros_like(y_true)) == []


def test_size_shape_and_color_confounders(textures):
    images, labels = (values[::4] for values in textures)
    images[:8] = [np.kron(image, np.ones((2, 2), np.uint8)) for image in images[:8]]
    images[8:16] = [np.dstack([image, image // 2, image]) for image in images[8:16]]
    images[16:] = [np.asarray(Image.fromarray(image).resize((85, 48))) for image in images[16:]]
    with pytest.warns(ImageSizeWarning, match="smaller than those of the other classes"):
        result = evaluation.audit(images, labels, **FAST_PARAMETERS)
    assert set(result.giveaways) == {
        ("brick", "size", "about 128 × 128 pixels", "about 64 × 64 pixels"),
        ("gravel", "shape", "1.77 times as wide as high", "1.00 times as wide as high"),
        ("grass", "color", "color", "gray"),
    }


def test_class_independent_attributes_are_not_confounders(rng):
    statistics = [
        ImageStatistics(rng.uniform(1e4, 1e6), rng.choice([0.75, 1.33]), index % 2, 0, 0, 0)
        for index in range(120)
    ]
    assert find_confounders(list("abcd"), np.arange(120) // 30, statistics) == []


def test_invalid_input(tiles):
    images, labels = tiles
    with pytest.raises(ValueError, match=r"missing\.jpg"):
        evaluation.audit([images[0], "missing.jpg"], ["a", "b"])
    with pytest.raises(ValueError, match="parts"):
        evaluation.audit(images, labels, parts=["train"])


def test_single_image_classes_have_no_label_issues(tiles):
    images, _ = tiles
    with pytest.warns(FallbackWarning, match="no image can be held out"):
        result = evaluation.audit(images[7:9], [1, 2], **FAST_PARAMETERS)
    assert result.label_issues == []
    assert result.small_classes == {1: 1, 2: 1}


def test_audit_command(run_cli, image_directory, tmp_path):
    data = shutil.copytree(image_directory, tmp_path / "undisclosed" / "data")
    report_path = tmp_path / "report.html"
    brick_directory = (data / "brick").rename(data / "brick &amp; 'mortar'")
    mislabelled_path = (data / "gravel/20.png").rename(brick_directory / "20.png")
    shutil.copy(data / "grass/09.png", data / "grass/copy.png")
    corrupt_path = data / "grass/corrupt.png"
    corrupt_path.write_bytes(b"not an image")
    original_contents = {path: path.read_bytes() for path in data.glob("*/*")}

    result = run_cli("audit", data, *FAST_OPTIONS, "--json", "--report", report_path)
    findings = json.loads(result.out)
    top_issue = findings["label_issues"][0]
    assert top_issue["path"] == str(mislabelled_path)
    assert top_issue["label"] == brick_directory.name
    assert top_issue["suggested"] == "gravel"
    assert [record["path"] for record in findings["unreadable"]] == [str(corrupt_path)]
    assert [len(group["images"]) for group in findings["duplicates"]] == [2]
    assert {path: path.read_bytes() for path in data.glob("*/*")} == original_contents
    report = report_path.read_text("utf-8")
    assert "grass/corrupt.png" in report
    assert "undisclosed" not in report

    result = run_cli("audit", data, *FAST_OPTIONS)
    assert result.status == 0
    assert f"{mislabelled_path}: labelled {brick_directory.name}, predicted gravel" in result.out
    assert run_cli("audit", data, "--report", mislabelled_path).status == 1


def test_report_escapes_labels_and_paths(tiles, tmp_path):
    markup = '"><script>alert(1)</script>'
    images, labels = tiles
    images = [*images, images[3], "<script>.png"]
    labels = [markup + label for label in ["grass", *labels[1:], "grass", "brick"]]
    result = evaluation.audit(images, labels, parts=[markup] * 26, **FAST_PARAMETERS)
    result.write_report(tmp_path / "report.html", title=markup)

    tags, text_nodes = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = text_nodes.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert tags & {"img", "script", "link"} == {"img"}
    assert markup + "brick" in text_nodes
    assert any(text.startswith("<script>.png") for text in text_nodes)


def test_report_renders_every_section(corrupted_audit, tmp_path):
    result = dataclasses.replace(
        corrupted_audit,
        confused_classes=[evaluation.Confusion(("brick", "grass"), (0.5, 0.25))],
        giveaways=[evaluation.Giveaway("brick", "color", "color", "gray")],
    )
    result.write_report(tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text("utf-8")
    section_ids = re.findall(r'<h2 id="(.*?)"', report)
    assert len(set(section_ids)) == 8
    assert re.findall(r'href="#(.*?)"', report) == section_ids
    assert "<td>brick</td><td>grass</td><td>50.0 %</td><td>25.0 %</td>" in report
    assert "<td>brick</td><td>color</td><td>gray</td>" in report
