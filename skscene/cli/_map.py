"""skscene map"""

from typing import Any

import click

import skscene
from skscene.cli import _options


@click.command("map")
@click.argument("model_file", metavar="MODEL")
@click.argument("raster")
@click.option(
    "-o", "--output", required=True, metavar="FILE",
    help="A GeoTIFF (.tif), or a figure with a legend (.png).",
)  # fmt: skip
@click.option(
    "--window", type=click.IntRange(1), metavar="N",
    help="The side of a window in the raster's pixels; by default that of a training tile.",
)  # fmt: skip
@click.option(
    "--step", type=click.IntRange(1), metavar="N",
    help="The distance between windows; by default their side.",
)  # fmt: skip
@click.option(
    "--mark-unfamiliar", is_flag=True,
    help="Give windows that are unlike the training tiles a separate class.",
)  # fmt: skip
@_options.network_option
@_options.set_option
@_options.jobs_option
def run_map(
    model_file: str,
    raster: str,
    output: str,
    window: int | None,
    step: int | None,
    mark_unfamiliar: bool,
    network: str | None,
    parameters: dict[str, Any],
    jobs: int,
) -> None:
    """Label a large raster window by window, and write a map.

    The map has the raster's georeference. Its confidence and familiarity go in a file beside it.
    Each printed line holds a class's index, its name and its count of windows.

    \b
    Examples:
      skscene map landuse.skscene county.tif -o map.tif
      skscene map landuse.skscene mosaic.jpg -o map.png --step 64
    """
    _options.check_parameter_names(parameters, _options.READ_PARAMETERS)
    output_files = skscene.SceneMap.list_output_files(output)
    verbose = _options.should_show_progress()
    predictor = skscene.Predictor(
        model_file, network=network, n_jobs=jobs, verbose=verbose, **parameters
    )
    inputs = [*predictor.list_input_files(), *skscene.io.list_raster_files(raster)]
    skscene.SceneMap.check_output(output, inputs)
    scene_map = predictor.predict_map(raster, window, step)
    scene_map.save(output, mark_unfamiliar=mark_unfamiliar)

    class_indices, legend = scene_map.index_classes(mark_unfamiliar)
    for index, (name, _) in enumerate(legend):
        click.echo(f"{index}\t{name}\t{(class_indices == index).sum()}")
    counts = f"{(class_indices < 0).sum()} empty"
    if scene_map.unfamiliar is not None:
        counts += f", {scene_map.unfamiliar.sum()} unfamiliar"
    n_rows, n_cols = class_indices.shape
    click.echo(
        f"{n_rows} × {n_cols} windows of {scene_map.window} pixels ({counts}); "
        f"wrote {', '.join(map(str, output_files))}",
        err=True,
    )
    if scene_map.georeference is None and len(output_files) > 1:
        click.echo(
            f"{raster} has no georeference, so the map's coordinates are its pixels; "
            "name the output .png for a figure with a legend",
            err=True,
        )
