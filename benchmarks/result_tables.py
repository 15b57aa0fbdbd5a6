"""Build the tables of the manual and the README from doc/results.json.

A table is a list of rows, of which the first is the header.
"""

import json
import re
import statistics
from pathlib import Path

from skscene.datasets import published_accuracy

ROOT = Path(__file__).parents[1]
RESULTS_PATH = ROOT / "doc/results.json"
README_PATH = ROOT / "README.md"
MAIN_METHODS = ("fisher", "fisher+network", "network", "otc", "probe")
DATASET_TITLES = {"scene15": "Scene-15", "sun8": "sun8", "aerial7": "aerial7"}


def load_results(path=RESULTS_PATH):
    return json.loads(path.read_text("utf-8"))


def _select_records(results, prefix):
    """Return the records whose keys start with `prefix`, keyed by the remainder."""
    return {
        key.removeprefix(prefix): record
        for key, record in results.items()
        if key.startswith(prefix)
    }


def _get_accuracy_records(results, method):
    """Return the record of `method` for each dataset, or None where it was not measured."""
    return [results.get(f"accuracy/{dataset}/{method}") for dataset in DATASET_TITLES]


def _format_method(method):
    return "ResNet-18 probe" if method == "probe" else f"``{method}``"


def _format_mean(record):
    return f"{100 * statistics.fmean(record['accuracies']):.1f}" if record else ""


def _format_mean_std(record):
    if not record or record["n_splits"] == 1:
        return _format_mean(record)
    return f"{_format_mean(record)}\u00a0±\u00a0{100 * statistics.stdev(record['accuracies']):.1f}"


def _format_published_accuracy(dataset, protocol, method):
    accuracy = published_accuracy(dataset, protocol, method)
    return "" if accuracy is None else f"{100 * accuracy:.4g}"


def _format_number(value):
    """Format `value` with two significant digits, or as an integer if it has more."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:#.2g}"


def _format_duration(seconds):
    if seconds >= 1:
        return f"{_format_number(seconds)} s"
    return f"{_format_number(1000 * seconds)} ms"


def _format_method_times(record):
    keys = ("training_seconds", "image_seconds")
    return [_format_duration(record[key]) if record else "" for key in keys]


def build_accuracy_table(results):
    rows = [["Method", *DATASET_TITLES.values(), "Splits", "OTC paper"]]
    for method in _select_records(results, "accuracy/scene15/"):
        records = _get_accuracy_records(results, method)
        split_counts = ", ".join(str(record["n_splits"]) for record in records if record)
        published = _format_published_accuracy("scene15", "otc", method)
        accuracies = map(_format_mean_std, records)
        rows.append([_format_method(method), *accuracies, split_counts, published])
    return rows


def build_calibration_table(results):
    rows = [["Method", *DATASET_TITLES.values()]]
    for method in MAIN_METHODS:
        records = _get_accuracy_records(results, method)
        errors = [f"{record['calibration_error']:.3f}" if record else "" for record in records]
        rows.append([_format_method(method), *errors])
    return rows


def build_sr_lsr_table(results):
    rows = [["Method", "Scene-15", "Published", "Outdoor", "Published (LabelMe)"]]
    for key, record in _select_records(results, "sr-lsr/scene15/").items():
        method = record["method"]
        is_uncalibrated = bool(record["parameters"])
        title = _format_method(method) + (", Eq. 18 alone" if is_uncalibrated else "")
        if method.endswith("-paper") and not is_uncalibrated:  # the paper does not calibrate
            published_scene15 = published_labelme = ""
        else:
            published_scene15 = _format_published_accuracy("scene15", "sr-lsr", method)
            published_labelme = _format_published_accuracy("labelme", "sr-lsr", method)
        scene15 = _format_mean_std(record)
        outdoor = _format_mean_std(results.get(f"sr-lsr/scene15-outdoor/{key}"))
        rows.append([title, scene15, published_scene15, outdoor, published_labelme])
    return rows


def build_sr_lsr_settings_table(results):
    records = _select_records(results, "sr-lsr/settings/")
    return [
        ["Setting", *(f"``{setting}``" for setting in records)],
        ["Accuracy", *map(_format_mean, records.values())],
    ]


def build_methods_table(results):
    rows = [["Method", "Training", "Per image", "Model file"]]
    for method, record in _select_records(results, "time/method/").items():
        file_size = ""
        if "model_bytes" in record:
            file_size = f"{_format_number(record['model_bytes'] / 1e6)} MB"
        rows.append([_format_method(method), *_format_method_times(record), file_size])
    return rows


def build_calls_table(results):
    rows = [["Task", "skscene", "Peer", "Peer time", "Ratio"]]
    for record in _select_records(results, "time/call/").values():
        task = record["work"] + (f" ({record['note']})" if record["note"] else "")
        skscene_time = _format_duration(record["seconds"])
        peer_time = _format_duration(record["peer_seconds"])
        rows.append(
            [task, skscene_time, record["peer"], peer_time, _format_number(record["ratio"])]
        )
    return rows


def build_machines_table(results):
    rows = [["Measurements", "Processor", "SIMD level"]]
    for key, record in results.items():
        category = key.partition("/")[0]
        row = [category, record["processor"], record["simd_level"]]
        if row not in rows:
            rows.append(row)
    return rows


def build_summary_table(results):
    rows = [["Method", *DATASET_TITLES.values(), "Training", "Per image"]]
    for method in ("fisher", "fisher+network", "otc", "probe"):
        accuracies = map(_format_mean, _get_accuracy_records(results, method))
        times = _format_method_times(results.get(f"time/method/{method}"))
        rows.append([_format_method(method), *accuracies, *times])
    return rows


# Keyed by the argument of the manual's `results` directive.
TABLE_BUILDERS = {
    "accuracy": build_accuracy_table,
    "calibration": build_calibration_table,
    "calls": build_calls_table,
    "machines": build_machines_table,
    "methods": build_methods_table,
    "sr_lsr": build_sr_lsr_table,
    "sr_lsr_settings": build_sr_lsr_settings_table,
    "summary": build_summary_table,
}


def replace_summary_table(readme_text, results):
    """Return `readme_text` with its summary table rebuilt from `results`."""
    header, *rows = build_summary_table(results)
    separator = ["---"] * len(header)
    lines = [f"| {' | '.join(row)} |\n" for row in (header, separator, *rows)]
    markdown = "".join(lines).replace("``", "`")
    text, table_count = re.subn(r"^\| Method .*\n(\|.*\n)+", markdown, readme_text, flags=re.M)
    if table_count != 1:
        raise ValueError(
            f"README.md must have one table whose first column is 'Method', got {table_count}"
        )
    return text


def update_readme(results):
    README_PATH.write_text(replace_summary_table(README_PATH.read_text("utf-8"), results), "utf-8")
