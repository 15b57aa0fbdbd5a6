"""Timing, data splits and the command line that the benchmark scripts share."""

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

_TIME_SLICE_SECONDS = 0.1


class Split(NamedTuple):
    train_paths: np.ndarray
    train_labels: np.ndarray
    test_paths: np.ndarray
    test_labels: np.ndarray


def measure_min_times(*functions, duration=1.5):
    """Return the minimum time of each function, calling them repeatedly for `duration` seconds.

    The functions alternate. Each runs for a time slice of 0.1 s, and at least once.
    """
    min_times = [float("inf")] * len(functions)
    deadline = time.perf_counter() + duration
    while time.perf_counter() < deadline:
        for index, function in enumerate(functions):
            slice_deadline = time.perf_counter() + _TIME_SLICE_SECONDS
            while (start_time := time.perf_counter()) < slice_deadline:
                function()
                min_times[index] = min(min_times[index], time.perf_counter() - start_time)
    return min_times


def run_experiments(description, experiments):
    """Run the `experiments` that the command line names, or all of them.

    An experiment is a function `measure_NAME(data_directory)`, which is selected by NAME.
    """
    by_name = {function.__name__.removeprefix("measure_"): function for function in experiments}
    choices = ", ".join(by_name)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="a directory that contains scene15, sun8 and aerial7"
    )
    parser.add_argument("names", nargs="*", help=f"experiments to run (default: all): {choices}")
    arguments = parser.parse_args()
    for name in arguments.names:
        if name not in by_name:
            parser.error(f"unknown experiment {name!r}; choose from {choices}")
    sys.stdout.reconfigure(line_buffering=True)
    for name in arguments.names or by_name:
        try:
            by_name[name](arguments.data.resolve())
        except ImportError as error:
            print(f"{name}: skipped ({error})")
