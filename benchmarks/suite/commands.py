"""Benchmarks of the command line. Each run includes the startup of a new interpreter."""

import shlex
import tempfile
from pathlib import Path

import skscene

from . import inputs, processes

COMMAND_LINES = {
    "import": "-c 'import skscene'",
    "help": "-m skscene --help",
    "demo": "-m skscene demo",
    "train": "-m skscene train images -o output --set n_words=200",
    "train unlabelled": "-m skscene train images -o output --unlabelled pool",
    "evaluate": "-m skscene evaluate images --folds 2 --set n_words=200 --report report.html",
    "audit": "-m skscene audit images --report report.html",
    "predict one": "-m skscene predict model images/0/0.jpg",
    "predict all": "-m skscene predict model images --csv",
    "predict and sort": "-m skscene predict model images --sort-into sorted --report sorted.html",
    "suggest": "-m skscene suggest images -n 5",
    "explain": "-m skscene explain model images/0/0.jpg -o explanation.png",
    "map": "-m skscene map model images/0/0.jpg -o map.tif --window 32",
    "index": "-m skscene index images -o output",
    "search": "-m skscene search index images/0/0.jpg",
}


class Commands:
    param_names = ("command",)
    params = (list(COMMAND_LINES),)
    timeout = 600

    def setup(self, command):
        self.directory = tempfile.TemporaryDirectory()
        self.arguments = shlex.split(COMMAND_LINES[command])
        root = Path(self.directory.name)
        images, labels = inputs.make_crops(10 if inputs.SMALL else 200, inputs.TRAINING_CROP_SIZE)
        inputs.write_class_directories(root / "images", images, labels)
        if "pool" in self.arguments:
            inputs.write_class_directories(root / "pool", [image.T for image in images], labels)
        if "model" in self.arguments:
            skscene.SceneClassifier(n_words=200).fit(images, labels).save(root / "model")
        if command == "search":
            skscene.build_index(images).save(root / "index")

    def _run_command(self):
        return processes.run_python(*self.arguments, working_directory=self.directory.name)

    def track_time(self, command):
        return self._run_command().seconds

    def track_peak_memory(self, command):
        return self._run_command().peak_megabytes

    track_time.unit = "seconds"
    track_peak_memory.unit = "MB"
