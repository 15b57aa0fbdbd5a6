"""skscene train"""

from typing import Any

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import print_collection


@click.command("train")
@click.argument("data")
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@_options.method_option
@click.option(
    "--unlabelled", multiple=True, metavar="PATH",
    help="Also learn from these images, which have no labels. May be repeated.",
)  # fmt: skip
@_options.add_data_options
@_options.network_option
@_options.add_set_and_cache_options
@_options.seed_option
@_options.jobs_option
@_options.skip_option
@_options.scheduler_option
def run_train(
    data: str,
    output: str,
    method: str,
    unlabelled: tuple[str, ...],
    data_options: dict[str, Any],
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    on_error: str,
    scheduler: str | None,
) -> None:
    """Train a model on labelled images, and save it.

    DATA is a directory with a subdirectory for each class, or a table of paths and labels. If it
    is split, only its training part is used. A table's rows with no label count as unlabelled.

    \b
    Examples:
      skscene train images/ -o scenes.skscene
      skscene train labels.csv -o scenes.skscene --unlabelled images/
      skscene train train.csv -o scenes.skscene --image-folder jpg/ --label-column habitat
      skscene train tiles/ -o land.skscene --set augment=all --set resize=false
    """
    collection = skscene.io.read_collection(data, **data_options)
    unlabelled_files = _options.find_input_images(unlabelled) if unlabelled else []
    parameters = {"network": network} | parameters
    classifier = _options.make_classifier(method, seed, jobs, on_error, parameters)
    inputs = [data, *collection.paths, *collection.unlabelled, *unlabelled_files]
    skscene.io.check_outputs([output], [*inputs, *classifier.list_input_files()])
    print_collection(collection)
    training = collection.select_training(unlabelled_files)
    with _options.use_cluster(scheduler), _options.suggest_skip_option():
        classifier.fit(
            training.paths, training.labels, training.groups, unlabelled=training.unlabelled or None
        )
    classifier.save(output)
    n_labelled = len(training) - sum(index < len(training) for index in classifier.skipped_)
    n_unlabelled = classifier.chosen_.get("n_unlabelled")
    suffix = "" if n_unlabelled is None else f" and {n_unlabelled} unlabelled images"
    click.echo(
        f"trained {classifier.method} on {n_labelled} images of {len(classifier.classes_)} "
        f"classes{suffix}, and wrote {output}",
        err=True,
    )
