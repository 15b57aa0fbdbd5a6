"""The CPU time of mapping a mosaic on one thread, compared with predicting its tiles as files."""

import tempfile
import time
from pathlib import Path

import measure
import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window
from suite import processes

import skscene

# Runs the command line, and prints its CPU time as the last line.
_TIMED_COMMAND_SOURCE = """
import atexit, sys, time
from skscene.cli import main
atexit.register(lambda: print(time.process_time()))
main(sys.argv[1:])
"""


def _create_geotiff(path, size):
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=size,
        height=size,
        count=3,
        crs="EPSG:32633",
        transform=rasterio.Affine(1, 0, 5e5, 0, -1, 4e6),
        dtype="uint8",
        compress="deflate",
        zlevel=1,
        tiled=True,
        sparse_ok=True,
        bigtiff="if_safer",
    )


def _write_mosaic(directory, image_paths, mosaic_size, tile_size, image_interval):
    """Write mosaic.tif in `directory`, and return the paths of files that contain its tiles.

    One tile in every `image_interval` is from `image_paths`. The other tiles are black.
    """
    black_path = directory / "black.tif"
    with _create_geotiff(black_path, tile_size) as black_tile:
        # Without one nonzero pixel, the sparse file would contain no block.
        black_tile.write(np.ones((3, 1, 1), np.uint8), window=Window(0, 0, 1, 1))
    tile_paths = []
    tiles_per_axis = mosaic_size // tile_size
    with _create_geotiff(directory / "mosaic.tif", mosaic_size) as mosaic:
        for index, (row, col) in enumerate(np.ndindex(tiles_per_axis, tiles_per_axis)):
            if index % image_interval != 0:
                tile_paths.append(black_path)
                continue
            with Image.open(image_paths[index % len(image_paths)]) as image:
                bands = np.moveaxis(np.asarray(image.resize((tile_size, tile_size))), -1, 0)
            window = Window(col * tile_size, row * tile_size, tile_size, tile_size)
            mosaic.write(bands, window=window)
            tile_path = directory / f"{index}.tif"
            with _create_geotiff(tile_path, tile_size) as tile:
                tile.write(bands)
            tile_paths.append(tile_path)
    return tile_paths


def _time_call(function, *arguments, **options):
    """Call `function`, and return its CPU time in seconds and its result."""
    start_time = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start_time, result


def _run_timed_command(directory, *arguments):
    return processes.run_python(
        "-c", _TIMED_COMMAND_SOURCE, *arguments, "--jobs=1", working_directory=directory
    )


def _fit_aerial_model(data_directory, **parameters):
    """Return a model trained on a seventh of aerial7, and the paths of all its images."""
    collection = skscene.io.read_collection(data_directory / "aerial7")
    model = skscene.SceneClassifier(random_state=0, **parameters)
    return model.fit(collection.paths[::7], collection.labels[::7]), collection.paths


def measure_large_mosaic(data_directory):
    model, image_paths = _fit_aerial_model(data_directory)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        model.save(directory / "model")
        tile_paths = _write_mosaic(directory, image_paths, 30_000, 1000, image_interval=7)
        predict_process = _run_timed_command(directory, "predict", "model", *tile_paths)
        map_process = _run_timed_command(
            directory, "map", "model", "mosaic.tif", "-o", "map.tif", "--window=1000"
        )
        with rasterio.open(directory / "map.tif") as map_file:
            map_labels = model.classes_[map_file.read(1).ravel()]
    *prediction_lines, time_line = predict_process.stdout.splitlines()
    tile_labels = [line.split("\t")[1] for line in prediction_lines]
    predict_seconds = float(time_line)
    map_seconds = float(map_process.stdout.splitlines()[-1])
    print(
        f"30,000 px: {map_process.peak_megabytes:.0f} MB, {map_seconds / predict_seconds:.2f} × "
        f"the {predict_seconds:.0f} s of {len(tile_paths)} tiles, "
        f"{np.mean(map_labels == tile_labels):.1%} agreement with predict"
    )


def measure_overlap(data_directory):
    tile_size = 256
    for method in ("otc", "fisher"):
        model, image_paths = _fit_aerial_model(data_directory, method=method)
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            tile_paths = _write_mosaic(
                directory, image_paths, 14 * tile_size, tile_size, image_interval=1
            )
            predict_seconds, tile_labels = _time_call(model.predict, tile_paths)
            print(f"{method}: {1000 * predict_seconds / len(tile_paths):.1f} ms per tile")
            for step in (tile_size, tile_size // 2):
                map_seconds, scene_map = _time_call(
                    model.predict_map, directory / "mosaic.tif", step=step
                )
                stride = tile_size // step
                agreement = np.mean(scene_map.labels[::stride, ::stride].ravel() == tile_labels)
                print(
                    f"  step {step}: {map_seconds / predict_seconds:.2f} × the time, for "
                    f"{scene_map.labels.size / len(tile_paths):.2f} × the windows; "
                    f"{agreement:.1%} agreement with predict"
                )


if __name__ == "__main__":
    measure.run_experiments(__doc__, [measure_large_mosaic, measure_overlap])
