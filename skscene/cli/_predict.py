"""skscene predict"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import print_sort_counts

if TYPE_CHECKING:
    from skscene import Prediction

Record = dict[str, Any]

_CSV_BOOLEANS = {True: "true", False: "false", None: None}
_MAX_CACHED_IMAGES = 2400  # a report shows too few of a larger collection to cache it all


def _make_record(
    path: str, prediction: "Prediction", classes: list[Any], top: int | None, min_confidence: float
) -> Record:
    probabilities = prediction.probabilities
    if probabilities is None:
        return {"path": path, "error": str(prediction.error)}
    ranking = [
        {"label": classes[index], "confidence": float(probabilities[index])}
        for index in (-probabilities).argsort(kind="stable")[: top or 1]
    ]
    record = {"path": path, **ranking[0], "known": prediction.is_known}
    if record["confidence"] < min_confidence:
        record["label"] = None
    if top is not None:
        record["top"] = ranking
    return record


def _list_fields(record: Record) -> list[Any]:
    fields = [record["path"]]
    for entry in [record, *record.get("top", [])[1:]]:
        fields += [entry["label"], round(entry["confidence"], 4)]
    return fields


def _print_json(records: Iterable[Record]) -> None:
    click.echo("[", nl=False)
    separator = ""
    for record in records:
        click.echo(f"{separator}\n  {json.dumps(record)}", nl=False)
        separator = ","
    click.echo("\n]")


def _print_csv(records: Iterable[Record], n_ranks: int) -> None:
    header = ["path", "label", "confidence"]
    for rank in range(2, n_ranks + 1):
        header += [f"label_{rank}", f"confidence_{rank}"]
    skscene.io.write_csv_row(sys.stdout, [*header, "known"])
    for record in records:
        if "error" not in record:
            fields = [*_list_fields(record), _CSV_BOOLEANS[record["known"]]]
            skscene.io.write_csv_row(sys.stdout, fields)


def _print_text(records: Iterable[Record]) -> None:
    for record in records:
        if "error" not in record:
            fields = ["" if field is None else str(field) for field in _list_fields(record)]
            if record["known"] is False:
                fields.append("unknown")
            click.echo("\t".join(fields))


@click.command("predict")
@click.argument("model_file", metavar="MODEL")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--top", type=click.IntRange(1), metavar="K", help="List the K most likely classes.")
@click.option(
    "--min-confidence", type=click.FloatRange(0, 1), default=0, metavar="P",
    help="Leave an image unlabelled if its best class has a lower probability.",
)  # fmt: skip
@_options.json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--sort-into", metavar="DIR",
    help="Copy each image to its class's directory here; unlabelled and unknown ones to _unsure.",
)  # fmt: skip
@click.option("--link", is_flag=True, help="With --sort-into, make links instead of copies.")
@click.option(
    "--update", is_flag=True,
    help="With --sort-into, move earlier copies whose prediction changed, unless you moved them.",
)  # fmt: skip
@click.option("--report", metavar="FILE", help="Write an HTML page of thumbnails by class.")
@_options.network_option
@_options.add_set_and_cache_options
@_options.jobs_option
@_options.scheduler_option
def run_predict(
    model_file: str,
    paths: tuple[str, ...],
    top: int | None,
    min_confidence: float,
    as_json: bool,
    as_csv: bool,
    sort_into: str | None,
    link: bool,
    update: bool,
    report: str | None,
    network: str | None,
    parameters: dict[str, Any],
    jobs: int,
    scheduler: str | None,
) -> int:
    """Label images, and those in directories, with a saved model.

    Each line holds a path, its label and that label's probability. It ends in "unknown" if the
    image is unlike those that the model was trained on. A file that cannot be read is reported and
    makes the exit status 1; the others are still labelled.

    \b
    Examples:
      skscene predict scenes.skscene beach.jpg --top 3
      skscene predict scenes.skscene new/ --min-confidence 0.8 --csv > labels.csv
      skscene predict scenes.skscene new/ --sort-into sorted/ --report sorted.html
    """
    if as_json and as_csv:
        raise click.UsageError("choose either --json or --csv")
    if (link or update) and sort_into is None:
        raise click.UsageError(f"{'--link' if link else '--update'} needs --sort-into")
    _options.check_parameter_names(parameters, _options.READ_PARAMETERS + _options.CACHE_PARAMETERS)
    sorter = None
    if sort_into is not None:
        sorter = skscene.io.FileSorter(sort_into, link=link, update=update)
    files = _options.find_input_images(paths, sorter)
    verbose = False
    if len(files) > 1 or jobs == 0:  # counting the cores would take longer than one image
        verbose = _options.should_show_progress() and not sys.stdout.isatty()
        parameters |= {"n_jobs": jobs, "verbose": verbose}
    predictor = skscene.Predictor(model_file, network=network, **parameters)
    if report is not None:
        sorted_files = [] if sorter is None else sorter.list_input_files()
        skscene.io.check_outputs([report], [*files, *sorted_files, *predictor.list_input_files()])
        if len(files) <= _MAX_CACHED_IMAGES:
            files = click.get_current_context().with_resource(skscene.cache_decoded_images(files))

    predictions: list[Prediction] = []
    labelled_files: list[str] = []
    sort_labels: list[Any] = []
    unknown_files: list[str] = []

    def iter_records() -> Iterator[Record]:
        for file, prediction in zip(files, predictor.iter_predict(files), strict=True):
            record = _make_record(file, prediction, predictor.classes, top, min_confidence)
            if report is not None:
                predictions.append(prediction)
            if prediction.error is not None:
                click.echo(f"error: {prediction.error}", err=True)
            else:
                labelled_files.append(file)
                sort_labels.append(None if prediction.is_known is False else record["label"])
            if prediction.is_known is False:
                unknown_files.append(file)
            yield record

    with _options.use_cluster(scheduler):
        if as_json:
            _print_json(iter_records())
        elif as_csv:
            _print_csv(iter_records(), min(top or 1, len(predictor.classes)))
        else:
            _print_text(iter_records())
    if unknown_files:
        click.echo(
            f"{len(unknown_files)} of {len(files)} marked unknown: unlike the training images",
            err=True,
        )
    if report is not None:
        skscene.evaluation.write_prediction_report(
            report,
            files,
            predictions,
            predictor.classes,
            min_confidence=min_confidence,
            bands=predictor.bands,
            intensity_range=predictor.intensity_range,
        )
    if sorter is not None:  # last, because --update may move an input
        counts = sorter.sort(labelled_files, sort_labels, predictor.classes, verbose=verbose)
        print_sort_counts(sorter.root, counts)
    return int(len(labelled_files) < len(files))
