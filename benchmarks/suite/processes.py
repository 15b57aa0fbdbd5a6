"""Measure the wall time and the peak memory of a subprocess."""

import subprocess
import sys
import tempfile
from typing import NamedTuple

# A child inherits its parent's peak resident set size, so this small process starts the command.
_LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    stdout: str


def run_python(*arguments, working_directory=None):
    """Run a new interpreter with `arguments`, and return a `ProcessResult`. Requires Linux."""
    command = [sys.executable, "-c", _LAUNCHER_SOURCE, sys.executable, *map(str, arguments)]
    working_directory = working_directory or tempfile.gettempdir()
    output = subprocess.check_output(command, text=True, cwd=working_directory)
    stdout, _, launcher_line = output.rstrip().rpartition("\n")
    seconds, peak_kibibytes = map(float, launcher_line.split())
    return ProcessResult(seconds, peak_kibibytes * 1024 / 1e6, stdout)
