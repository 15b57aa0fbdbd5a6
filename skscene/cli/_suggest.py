"""skscene suggest"""

from pathlib import Path
from typing import Any

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import format_count, print_collection


@click.command("suggest")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "-n", "count", type=click.IntRange(1), required=True, metavar="N",
    help="How many images to select.",
)  # fmt: skip
@click.option("--labelled", "data", metavar="DATA", help="The images that are labelled so far.")
@click.option("-o", "--output", metavar="TABLE", help="Add rows to this table, to fill in.")
@click.option(
    "--copy-to", metavar="DIR", help="Copy the images here, to drag into class directories."
)
@click.option(
    "--method", default="fisher", show_default=True, metavar="M",
    help="fisher, fisher+network or network.",
)  # fmt: skip
@_options.add_data_options
@_options.network_option
@_options.add_set_and_cache_options
@_options.seed_option
@_options.jobs_option
@_options.skip_option
@_options.scheduler_option
def run_suggest(
    paths: tuple[str, ...],
    count: int,
    data: str | None,
    output: str | None,
    copy_to: str | None,
    method: str,
    data_options: dict[str, Any],
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    on_error: str,
    scheduler: str | None,
) -> None:
    """Select the images that are most informative to label, and print their paths.

    The first round selects typical and diverse images. With --labelled, it selects those whose
    class is most uncertain.

    \b
    Examples:
      skscene suggest images/ -n 40 --copy-to labelled/ --cache cache/
      skscene suggest images/ -n 20 --labelled labels.csv -o labels.csv
    """
    _options.check_parameter_names(parameters, _options.READ_PARAMETERS + _options.CACHE_PARAMETERS)
    sorter = None if copy_to is None else skscene.io.FileSorter(copy_to)
    files = _options.find_input_images(paths, sorter)
    labelled = None if data is None else skscene.io.read_collection(data, **data_options)
    table = None
    if output is not None:
        # The table of labels is the one input that may be the output, since it is only extended.
        classifier = skscene.SceneClassifier(method, network=network, **parameters)
        inputs = [*files, *classifier.list_input_files()]
        if labelled is not None:
            inputs += [*labelled.paths, *labelled.unlabelled]
        skscene.io.check_outputs([output], inputs)
        is_data_table = Path(output).exists() and (data is None or Path(output).samefile(data))
        table_options = {name: value for name, value in data_options.items() if name != "layout"}
        table = skscene.io.LabelTable(output, **(table_options if is_data_table else {}))
    if labelled is not None:
        print_collection(labelled)
    with _options.use_cluster(scheduler), _options.suggest_skip_option():
        indices = skscene.suggest(
            files,
            count,
            labelled=labelled,
            random_state=seed,
            n_jobs=jobs,
            method=method,
            network=network,
            on_error=on_error,
            verbose=_options.should_show_progress(),
            **parameters,
        )
    selected_files = [files[index] for index in indices]
    for path in selected_files:
        click.echo(path)
    if sorter is not None:
        n_written = sorter.add_unlabelled(selected_files).written
        click.echo(
            f"{copy_to}: {n_written} written, {len(selected_files) - n_written} already there; "
            "drag each new image into a directory named for its class",
            err=True,
        )
    if table is not None:
        rows = format_count(table.append_unlabelled(selected_files), "row")
        click.echo(f"added {rows} to {output}; fill in the empty labels", err=True)
