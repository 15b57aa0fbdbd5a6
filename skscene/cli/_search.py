"""skscene index and skscene search"""

import json
from typing import Any

import click

import skscene
from skscene.cli import _options

_INDEX_PARAMETERS = ("n_words", "levels", "descriptor_options", *_options.READ_PARAMETERS)


@click.command("index")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", required=True, metavar="INDEX", help="The index file to write.")
@_options.network_option
@_options.set_option
@_options.seed_option
@_options.jobs_option
@_options.skip_option
@_options.scheduler_option
def run_index(
    paths: tuple[str, ...],
    output: str,
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    on_error: str,
    scheduler: str | None,
) -> None:
    """Index images, with no labels, for `skscene search`.

    \b
    Example:
      skscene index images/ -o images.index
    """
    _options.check_parameter_names(parameters, _INDEX_PARAMETERS)
    files = _options.find_input_images(paths)
    skscene.io.check_outputs([output], [*files, network])  # `save` checks the network's other files
    with _options.use_cluster(scheduler), _options.suggest_skip_option():
        index = skscene.build_index(
            files,
            network=network,
            on_error=on_error,
            rng=seed,
            workers=jobs,
            verbose=_options.should_show_progress(),
            **parameters,
        )
    index.save(output)
    click.echo(f"indexed {len(index)} images, and wrote {output}", err=True)


@click.command("search")
@click.argument("index_file", metavar="INDEX")
@click.argument("image")
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, metavar="K",
    help="How many to list.",
)  # fmt: skip
@_options.network_option
@_options.json_option
def run_search(index_file: str, image: str, top: int, network: str | None, as_json: bool) -> None:
    """List the indexed images that are most similar to one image, with similarities from 0 to 1.

    \b
    Example:
      skscene search images.index beach.jpg --top 5
    """
    (matches,) = skscene.load_index(index_file, network=network).query([image], top)
    if as_json:
        click.echo(json.dumps([match._asdict() for match in matches]))
    else:
        for match in matches:
            click.echo(f"{match.path or match.number}\t{match.similarity:.4f}")
