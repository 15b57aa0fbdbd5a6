"""skscene audit"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import print_collection

if TYPE_CHECKING:
    from skscene.evaluation import Audit

_MAX_LINES_PER_SECTION = 10
_MAX_PATHS_PER_GROUP = 4


def _to_json_document(result: "Audit") -> dict[str, Any]:
    def describe_image(index: int) -> dict[str, Any]:
        record = {"path": str(result.images[index]), "label": result.labels[index]}
        if result.parts is not None:
            record["part"] = result.parts[index]
        return record

    return {
        "label_issues": [
            {
                **describe_image(issue.number),
                "suggested": issue.suggested,
                "confidence": issue.confidence,
                "label_probability": issue.label_probability,
            }
            for issue in result.label_issues
        ],
        "duplicates": [
            {
                "images": list(map(describe_image, group.numbers)),
                "across_classes": group.across_classes,
                "across_parts": group.across_parts,
            }
            for group in result.duplicates
        ],
        "outliers": list(map(describe_image, result.outliers)),
        "unreadable": [
            describe_image(index) | {"error": error} for index, error in result.unreadable.items()
        ],
        "small_classes": [
            {"label": label, "count": count} for label, count in result.small_classes.items()
        ],
        "confused_classes": [pair._asdict() for pair in result.confused_classes],
        "giveaways": [confounder._asdict() for confounder in result.giveaways],
    }


def _format_sections(result: "Audit") -> dict[str, list[str]]:
    def format_image(index: int) -> str:
        suffix = "" if result.parts is None else f", in {result.parts[index]}"
        return f"{result.images[index]}: labelled {result.labels[index]}{suffix}"

    def format_group(indices: list[int]) -> str:
        lines = list(map(format_image, indices[:_MAX_PATHS_PER_GROUP]))
        if len(indices) > _MAX_PATHS_PER_GROUP:
            lines.append(f"{len(indices) - _MAX_PATHS_PER_GROUP} more")
        return "\n    and ".join(lines)

    groups = [format_group(group.numbers) for group in result.duplicates]
    n_conflicts = sum(group.across_classes or group.across_parts for group in result.duplicates)
    return {
        "near-duplicates across classes or splits": groups[:n_conflicts],
        "label issues": [
            f"{format_image(issue.number)}, predicted {issue.suggested} ({issue.confidence:.2f})"
            for issue in result.label_issues
        ],
        "outliers": list(map(format_image, result.outliers)),
        "unreadable files": list(result.unreadable.values()),
        "small classes, with their independent images": [
            f"{label}: {count}" for label, count in result.small_classes.items()
        ],
        "pairs of confused classes": [
            f"{100 * forward:.0f} % of {first} is predicted {second}, and "
            f"{100 * reverse:.0f} % the reverse"
            for (first, second), (forward, reverse) in result.confused_classes
        ],
        "confounders (size, shape or color mode)": [
            f"{confounder.label}: {confounder.typical}, where others are {confounder.others}"
            for confounder in result.giveaways
        ],
        "other groups of near-duplicates": groups[n_conflicts:],
    }


def _print_findings(result: "Audit") -> None:
    for title, lines in _format_sections(result).items():
        click.echo(f"{title}: {len(lines) or 'none'}")
        for line in lines[:_MAX_LINES_PER_SECTION]:
            click.echo(f"  {line}")
        if len(lines) > _MAX_LINES_PER_SECTION:
            click.echo(f"  ... {len(lines) - _MAX_LINES_PER_SECTION} more; see --report or --json")


@click.command("audit")
@click.argument("data")
@_options.method_option
@_options.add_data_options
@_options.network_option
@_options.add_set_and_cache_options
@_options.seed_option
@_options.jobs_option
@_options.scheduler_option
@_options.json_option
@click.option("--report", metavar="FILE", help="Write an HTML page of thumbnails.")
def run_audit(
    data: str,
    method: str,
    data_options: dict[str, Any],
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    scheduler: str | None,
    as_json: bool,
    report: str | None,
) -> None:
    """Find wrong labels, duplicates and outliers in labelled images.

    DATA is a directory with a subdirectory for each class, or a table of paths and labels. Each
    image is predicted by a model of the others. The most severe findings come first, and no file
    is changed.

    \b
    Examples:
      skscene audit images/ --report audit.html
      skscene audit images.csv --method fisher+network --json
    """
    collection = skscene.io.read_collection(data, **data_options)
    parameters = {"network": network} | parameters
    classifier = _options.make_classifier(method, seed, jobs, "raise", parameters)
    inputs = [data, *collection.paths, *collection.unlabelled, *classifier.list_input_files()]
    skscene.io.check_outputs([report], inputs)
    print_collection(collection)
    with (
        skscene.cache_decoded_images(collection.paths, classifier.memory_limit) as paths,
        _options.use_cluster(scheduler),
    ):
        result = skscene.evaluation.audit(
            paths,
            collection.labels,
            collection.groups,
            parts=collection.parts,
            **classifier.get_params(deep=False),
        )
        if as_json:
            click.echo(json.dumps(_to_json_document(result)))
        else:
            _print_findings(result)
        if report:
            result.write_report(report, title=f"Audit of {Path(data).resolve().name}")
