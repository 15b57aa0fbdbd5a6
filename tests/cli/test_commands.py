"""The demo, train, evaluate, predict, explain, index and search commands, and error reporting."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from skscene.classifier import METHOD_NAMES
from skscene.io._image import _read

FAST_OPTIONS = ("--set", "n_words=16", "--set", "n_descriptors=3000")


@pytest.fixture(scope="module")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.skscene"
    model.save(path)
    return path


@pytest.fixture
def corrupt_directory(image_directory, tmp_path):
    """A copy of `image_directory` that also has a truncated file and an empty file."""
    root = shutil.copytree(image_directory, tmp_path / "images")
    (root / "brick/truncated.png").write_bytes((root / "brick/00.png").read_bytes()[:500])
    (root / "grass/empty.jpg").touch()
    return root


@pytest.fixture
def decoded_paths(monkeypatch):
    """The set of files that have been decoded."""
    paths = set()
    decode_file = _read._decode_file

    def record_path(path, *args):
        paths.add(Path(path).resolve())
        return decode_file(path, *args)

    monkeypatch.setattr(_read, "_decode_file", record_path)
    return paths


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_demo(run_cli):
    result = run_cli("demo")
    assert result.status == 0
    assert "toy" in result.out
    accuracy_percent = result.out.split("mean per-class accuracy")[1].split()[0]
    assert float(accuracy_percent) > 90


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_train_and_predict(run_cli, image_directory, make_classifier, tmp_path, method):
    path = tmp_path / "model"
    network_options = ("--network", make_classifier(method).network) if "network" in method else ()
    size_options = () if method.endswith("paper") or method == "network" else FAST_OPTIONS
    options = ("--method", method, *size_options, *network_options)
    assert run_cli("train", image_directory, "-o", path, *options).status == 0
    records = json.loads(run_cli("predict", path, image_directory, "--json", *network_options).out)
    assert len(records) == 24
    is_correct = [record["label"] == Path(record["path"]).parent.name for record in records]
    assert np.mean(is_correct) > 0.7


def test_evaluate_compares_methods_and_saves_tables(run_cli, image_directory, tmp_path):
    result = run_cli(
        "evaluate", image_directory, *FAST_OPTIONS, "--json",
        "--train-per-class", 4, "--splits", 2,
        "--method", "otc", "--method", "hog2x2",
        "--save-splits", tmp_path / "splits.csv",
        "--save-predictions", tmp_path / "predictions.csv",
    )  # fmt: skip
    scores = json.loads(result.out)
    assert scores["mean_accuracy"] == pytest.approx(np.mean(scores["accuracies"]))
    assert [summary["method"] for summary in scores["methods"]] == ["otc", "hog2x2"]
    assert "hog2x2, split 2 of 2" in result.err
    split_rows = read_csv_rows(tmp_path / "splits.csv")
    prediction_rows = read_csv_rows(tmp_path / "predictions.csv")
    assert {(row["run"], row["path"]) for row in prediction_rows} == {
        (row["run"], row["path"]) for row in split_rows if row["split"] == "test"
    }
    is_correct = [row["label"] == row["predicted"] for row in prediction_rows[:24]]
    assert np.mean(is_correct) == pytest.approx(scores["mean_accuracy"])


def test_evaluate_does_not_divide_table_groups(run_cli, image_directory, tmp_path):
    def get_group(path):
        return int(Path(path).stem) // 2

    table_path = tmp_path / "labels.csv"
    splits_path = tmp_path / "splits.csv"
    paths = sorted(image_directory.glob("*/*"))
    rows = [f"{path},{path.parent.name},{get_group(path)}" for path in paths]
    table_path.write_text("\n".join(["path,label,group", *rows]))
    result = run_cli(
        "evaluate", table_path, *FAST_OPTIONS, "--folds", 2, "--save-splits", splits_path
    )
    assert "gravel" in result.out
    assert "groups: 12, of 2 to 2 images" in result.err
    assignments = {
        (row["run"], row["split"], get_group(row["path"])) for row in read_csv_rows(splits_path)
    }
    assert len(assignments) == 2 * 12


def test_data_options(run_cli, image_directory, tmp_path):
    table_path = tmp_path / "labels.csv"
    paths = image_directory.glob("*/*")
    rows = [f"{path.stem},{path.parent.name},{int(path.stem) // 4}" for path in paths]
    table_path.write_text("\n".join(["key,texture,site", *rows, "extra,,"]))
    result = run_cli(
        "train", table_path, *FAST_OPTIONS, "-o", tmp_path / "model",
        "--image-folder", image_directory, "--label-column", "texture", "--group-column", "site",
    )  # fmt: skip
    assert result.status == 0
    assert "24 images of 3 classes, and 1 unlabelled" in result.err
    assert "groups: 6, of 4 to 4 images" in result.err


def test_predefined_split_with_identical_files(run_cli, image_directory, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(image_directory, data / "train")
    shutil.copytree(image_directory / "brick", data / "test/brick")
    result = run_cli("evaluate", data, *FAST_OPTIONS, "--json")
    scores = json.loads(result.out)
    assert scores["identical_test_files"] == [8]
    assert scores["per_class"]["grass"] is None
    assert "identical" in result.log
    assert result.err.startswith(
        "32 images of 3 classes\n  classes: brick (16), grass (8), gravel (8)\n"
        "  parts: test (8), train (24)\n"
    )
    assert "on 24 images" in run_cli("train", data, *FAST_OPTIONS, "-o", tmp_path / "model").err


@pytest.mark.parametrize("source", ["directory", "table"])
@pytest.mark.parametrize("held_out_split", ["test", "validation"])
def test_train_never_reads_held_out_images(
    run_cli, image_directory, decoded_paths, tmp_path, source, held_out_split
):
    data = tmp_path / "data"
    rows = ["path,label,split"]
    for index, path in enumerate(sorted(image_directory.glob("*/*"))):
        # In each class, 4 labelled and 1 unlabelled for training, and 1 and 2 held out.
        split = "train" if index % 8 < 5 else held_out_split
        label = "" if index % 8 in (4, 6, 7) else path.parent.name
        relative_path = Path(split, label or "_unsure", path.name)
        (data / relative_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, data / relative_path)
        rows.append(f"data/{relative_path.as_posix()},{label},{split}")
    table_path = tmp_path / "labels.csv"
    table_path.write_text("\n".join(rows))

    result = run_cli(
        "train", data if source == "directory" else table_path, "--unlabelled", data,
        *FAST_OPTIONS, "-o", tmp_path / "model",
    )  # fmt: skip
    assert result.status == 0, result.err
    assert "skipped 6 unlabelled" in result.log
    assert len(decoded_paths) == 15
    assert decoded_paths == {path.resolve() for path in data.glob("train/*/*")}


@pytest.mark.parametrize("command", ["train", "evaluate", "index"])
def test_corrupt_files_are_reported_together(run_cli, corrupt_directory, tmp_path, command):
    options = ["--folds", 2] if command == "evaluate" else ["-o", tmp_path / "output"]
    arguments = [command, corrupt_directory, "--set", "n_words=16", *options]
    default_result = run_cli(*arguments)
    skip_result = run_cli(*arguments, "--skip-bad")
    assert default_result.status == 1
    assert skip_result.status == 0
    assert "--skip-bad" in default_result.err
    for name in ("truncated.png", "empty.jpg"):
        assert name in default_result.err
        assert name in skip_result.log


def test_skipped_input_is_not_overwritten(run_cli, corrupt_directory):
    report_path = corrupt_directory / "brick/truncated.png"
    result = run_cli("evaluate", corrupt_directory, "--skip-bad", "--report", report_path)
    assert "one of the inputs" in result.err


def test_predict_labels_every_readable_file(run_cli, model_path, corrupt_directory):
    shutil.copy(corrupt_directory / "brick/00.png", corrupt_directory / "=1+1.png")
    result = run_cli("predict", model_path, corrupt_directory, "missing.jpg", "--json", "--top", 2)
    records = json.loads(result.out)
    assert result.status == 1
    assert len(records) == 28
    labelled_records = [record for record in records if "error" not in record]
    assert len(labelled_records) == 25
    assert all(record["top"][0]["label"] == record["label"] for record in labelled_records)


def test_predict_csv(run_cli, model_path, image_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(image_directory / "brick/00.png", "=1+1.png")
    result = run_cli("predict", model_path, ".", "--csv", "--top", 9)
    (row,) = csv.DictReader(result.out.splitlines())
    assert row["path"] == "'=1+1.png"
    assert row["label"] == "brick"
    assert float(row["confidence"]) >= float(row["confidence_2"]) >= float(row["confidence_3"])


def test_predict_omits_label_below_min_confidence(run_cli, model_path, image_directory):
    result = run_cli("predict", model_path, image_directory / "brick/00.png", "--min-confidence", 1)
    _, label, *_ = result.out.split("\t")
    assert label == ""


@pytest.mark.parametrize(
    ("classes", "expected_fields"),
    [
        ([-1, 0, 1], {"-1", "0", "1"}),
        (["-1", "0", "1"], {"-1", "0", "1"}),
        (["-1", "-1+2", "=3"], {"-1", "'-1+2", "'=3"}),
    ],
    ids=["integers", "strings", "formulas"],
)
def test_predict_csv_escapes_formulas_but_not_negative_numbers(
    run_cli, make_classifier, tiles, image_directory, tmp_path, classes, expected_fields
):
    images, _ = tiles
    make_classifier().fit(images, np.repeat(classes, 8)).save(tmp_path / "model")
    result = run_cli(
        "predict", tmp_path / "model", image_directory / "brick/00.png", "--csv", "--top", 3
    )
    (row,) = csv.DictReader(result.out.splitlines())
    assert row["label"] == "-1"
    assert {row["label"], row["label_2"], row["label_3"]} == expected_fields


def test_explain_prints_prediction_and_writes_figure(
    run_cli, model_path, image_directory, tmp_path
):
    image_path = image_directory / "grass/09.png"
    figure_path = tmp_path / "explanation.png"
    confidence = run_cli("predict", model_path, image_path).out.split()[2]
    result = run_cli("explain", model_path, image_path, "-o", figure_path)
    assert result.out == f"{image_path}\tgrass\t{confidence}\n"
    with Image.open(figure_path) as figure:
        assert figure.width > 1.7 * figure.height > 500


def test_search_finds_indexed_image(run_cli, image_directory, tmp_path):
    image_path = image_directory / "grass/09.png"
    run_cli("index", image_directory, "-o", tmp_path / "index", "--set", "n_words=16")
    result = run_cli("search", tmp_path / "index", image_path, "--top", 1)
    assert result.out == f"{image_path}\t1.0000\n"


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("evaluate missing", "missing"),
        ("evaluate {data}/brick", "no class directories"),
        ("evaluate {data} --method oct", "'oct'"),
        ("evaluate {data} --set words=3", "words"),
        ("evaluate {data} --set patch_size=12", "patch_size=12"),
        ("evaluate {data} --set C", "NAME=VALUE"),
        ("evaluate {data} --splits 0", "--splits"),
        ("evaluate {data} --dataset scene15", "15 classes"),
        ("evaluate {data} --report {data}/x --save-splits {data}/brick/../x", "twice"),
        ("evaluate {data} --layout split/class", "no directory"),
        ("evaluate {data} --group-column site", "belong to a table"),
        ("train {data} -o missing/model", "cannot write"),
        ("train {data} -o {data}/brick/00.png", "one of the inputs"),
        ("predict missing {data}", "missing"),
        ("predict {data}/brick/00.png {data}", "not a skscene model"),
    ],
)
def test_error_is_single_line(run_cli, image_directory, command_line, expected_message):
    result = run_cli(*(word.format(data=image_directory) for word in command_line.split()))
    assert result.status != 0
    assert result.out == ""
    assert result.err.count("\n") == 1, result.err
    assert expected_message in result.err


def test_infeasible_split_error_follows_collection_summary(run_cli, image_directory):
    result = run_cli("evaluate", image_directory, "--train-per-class", 8)
    assert result.status == 1
    assert result.out == ""
    *summary_lines, error_line = result.err.splitlines()
    assert summary_lines == [
        "24 images of 3 classes",
        "  classes: brick (8), grass (8), gravel (8)",
        "  parts: none",
        "  groups: none given",
    ]
    assert error_line.startswith("error: the class 'brick' has 8 images")


@pytest.mark.parametrize(
    "command_line", ["--help", "evaluate --help", "predict {model} {data}/brick/00.png"]
)
def test_command_does_not_import_scipy_or_sklearn(
    start_python, model_path, image_directory, command_line
):
    code = """
        import atexit, sys
        atexit.register(lambda: print("imported:", *{"scipy", "sklearn"} & sys.modules.keys()))
        from skscene.cli import main
        main()
    """
    words = [word.format(model=model_path, data=image_directory) for word in command_line.split()]
    output, _ = start_python(code, *words).communicate()
    assert output.endswith("imported:\n")
    assert "error" not in output


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupt(start_python, model_path, image_directory, n_jobs):
    # SIGINT is raised in the main thread, directly after the third of 50,001 results is printed.
    code = """
        import atexit, signal, sys
        import click
        from skscene.cli import main
        from skscene.io._image import _read

        echo, decode_file = click.echo, _read._decode_file
        messages, decoded_paths = [], []

        def echo_and_interrupt(message, **options):
            echo(message, **options)
            messages.append(message)
            if len(messages) == 3:
                signal.raise_signal(signal.SIGINT)

        def record_path(path, *args):
            decoded_paths.append(path)
            return decode_file(path, *args)

        click.echo = echo_and_interrupt
        _read._decode_file = record_path
        signal.signal(signal.SIGINT, signal.default_int_handler)
        atexit.register(lambda: print(len(decoded_paths)))
        main(sys.argv[1:] + sys.argv[-1:] * 50_000)
    """
    image_path = image_directory / "brick/00.png"
    with start_python(code, "predict", "--jobs", n_jobs, model_path, image_path) as process:
        output, _ = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in output
    *prediction_lines, error_line, decode_count = filter(None, output.splitlines())
    assert [line.split("\t")[0] for line in prediction_lines] == [str(image_path)] * 3
    assert error_line == "error: interrupted"
    assert 3 <= int(decode_count) < 10_000
