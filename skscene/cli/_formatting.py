"""Results as text: tables for people, and JSON for programs."""

import json
import math
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from skscene.evaluation import Evaluation, Experiment
    from skscene.io import Collection, SortCounts

ExtraScores = Mapping[str, Sequence[float | None]]  # by name, with a value for each method

_MAX_LISTED_CLASSES = 100


def format_percent(fraction: float) -> str:
    return "not tested" if math.isnan(fraction) else f"{100 * fraction:.2f} %"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print the first column aligned left, and the others aligned right."""
    name_width, *widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *values in rows:
        cells = [value.rjust(width) for value, width in zip(values, widths, strict=True)]
        click.echo("   ".join([name.ljust(name_width), *cells]).rstrip())


def _print_counts(title: str, counts: Mapping[str, int]) -> None:
    # NUL replaces the spaces at which a line must not break.
    items = [f"{name} ({count})".replace(" ", "\0") for name, count in sorted(counts.items())]
    if len(items) > _MAX_LISTED_CLASSES:
        items[_MAX_LISTED_CLASSES:] = [f"and {len(items) - _MAX_LISTED_CLASSES} more"]
    text = textwrap.fill(
        ", ".join(items),
        width=100,
        initial_indent=f"  {title}: ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo(text.replace("\0", " "), err=True)


def print_collection(collection: "Collection") -> None:
    """Report on standard error how the data was parsed: its classes, splits and groups."""
    class_sizes = Counter(collection.labels)
    suffix = f", and {len(collection.unlabelled)} unlabelled" if collection.unlabelled else ""
    click.echo(f"{len(collection)} images of {len(class_sizes)} classes{suffix}", err=True)
    _print_counts("classes", class_sizes)
    if collection.parts:
        _print_counts("parts", Counter(collection.parts))
    else:
        click.echo("  parts: none", err=True)
    if collection.groups:
        sizes = Counter(collection.groups).values()
        click.echo(f"  groups: {len(sizes)}, of {min(sizes)} to {max(sizes)} images", err=True)
    else:
        click.echo("  groups: none given", err=True)


def print_sort_counts(root: object, counts: "SortCounts") -> None:
    """Report on standard error what happened to each input file."""
    outcomes = [f"{counts.written} written", f"{counts.present} already there"]
    if counts.moved:
        outcomes.append(f"{counts.moved} moved to their new prediction")
    outcomes.append(f"{counts.mismatched} left where they are though the prediction now differs")
    if counts.duplicates:
        outcomes.append(f"{counts.duplicates} identical to another input")
    click.echo(f"{root}: {', '.join(outcomes)}", err=True)
    if counts.replaced_links:
        click.echo(f"replaced {format_count(counts.replaced_links, 'link')} with copies", err=True)
    if counts.movable:
        click.echo(f"--update would move the {counts.movable} that you have not moved", err=True)


def print_experiment(experiment: "Experiment", description: str) -> None:
    """Report the near-duplicates and the splits on standard error."""
    duplicates = experiment.duplicates
    sizes = [size for size in Counter(duplicates.tolist()).values() if size > 1]
    summary = "none"
    if sizes:
        summary = f"{format_count(len(sizes), 'group')} of {sum(sizes)} images in all"
        if all(
            set(duplicates[train]).isdisjoint(duplicates[test]) for train, test in experiment.splits
        ):
            summary += ", each kept on one side of every split"
    click.echo(f"  near-duplicates: {summary}\nevaluating on {description}", err=True)


def print_scores(results: Mapping[str, "Evaluation"], extra_scores: ExtraScores) -> None:
    """Print a column for each method: its classes, their mean, and any extra scores."""
    evaluations = list(results.values())
    rows = [["class", *results]]

    def add_row(name: str, fractions: Sequence[float | None]) -> None:
        cells = ["" if fraction is None else format_percent(fraction) for fraction in fractions]
        rows.append([name, *cells])

    for index, label in enumerate(evaluations[0].classes):
        add_row(str(label), [result.per_class[index] for result in evaluations])
    add_row("", [None] * len(evaluations))
    add_row("mean per-class accuracy", [result.mean_accuracy for result in evaluations])
    n_splits, n_leaked = len(evaluations[0].splits), sum(evaluations[0].n_leaked)
    if n_splits > 1:
        deviations = [result.std_accuracy for result in evaluations]
        add_row(f"standard deviation of {n_splits} splits", deviations)
    else:
        intervals = [result.interval for result in evaluations]
        cells = [f"{100 * low:.2f} to {format_percent(high)}" for low, high in intervals]
        rows.append(["95 % interval", *cells])
    if n_leaked:
        accuracies = [result.accuracy_without_leaks for result in evaluations]
        add_row(f"without {format_count(n_leaked, 'leaked test')}", accuracies)
    for name, scores in extra_scores.items():
        if any(score is not None for score in scores):
            add_row(name.replace("_", " "), scores)
    _print_table(rows)


def _replace_nan(value: float) -> float | None:
    return None if math.isnan(value) else value


def _summarize_evaluation(result: "Evaluation") -> dict[str, Any]:
    per_class = map(_replace_nan, result.per_class.tolist())
    return {
        "mean_accuracy": result.mean_accuracy,
        "std_accuracy": result.std_accuracy,
        "interval": result.interval,
        "accuracy_without_leaks": _replace_nan(result.accuracy_without_leaks),
        "leaked_test_images": result.n_leaked,
        "duplicate_groups": result.n_duplicate_groups,
        "class_sizes": result.class_sizes,
        "accuracies": result.accuracies,
        "per_class": dict(zip(result.classes, per_class, strict=True)),
        "classes": result.classes,
        "confusion": result.confusion.tolist(),
        "calibration_error": result.calibration_error,
        "train_seconds": [split.train_seconds for split in result.splits],
        "test_seconds": [split.test_seconds for split in result.splits],
    }


def print_json_scores(
    results: Mapping[str, "Evaluation"], extra_scores: ExtraScores, identical_counts: list[int]
) -> None:
    """Print the first method's scores at the top level, and those of several under "methods"."""
    summaries = []
    for index, (method, result) in enumerate(results.items()):
        summary = {"method": method} | _summarize_evaluation(result)
        summary |= {
            name: row[index] for name, row in extra_scores.items() if row[index] is not None
        }
        summaries.append(summary)
    document = summaries[0] | {"identical_test_files": identical_counts}
    if len(summaries) > 1:
        document["methods"] = summaries
    click.echo(json.dumps(document))
