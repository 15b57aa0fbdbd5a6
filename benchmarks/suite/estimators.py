"""Benchmarks of the classifier, the transformers and the search index."""

import tempfile
from functools import partial
from pathlib import Path

import skscene
from skscene.classifier._config import METHODS

from . import inputs


def make_classifier(method="otc"):
    if inputs.SMALL and method != "network" and not method.endswith("paper"):
        return skscene.SceneClassifier(method, random_state=0, n_words=8)
    return skscene.SceneClassifier(method, random_state=0)


def fit_classifier(method="otc"):
    images, labels = inputs.make_crops(10, inputs.TRAINING_CROP_SIZE)
    return make_classifier(method).fit(images, labels)


class Fit(inputs.Benchmark):
    param_names = ("method", "n_images")
    params = (list(METHODS), *inputs.select_params([10, 100, 1000]))

    def setup(self, method, n_images):
        images, labels = inputs.make_crops(n_images, inputs.TRAINING_CROP_SIZE)
        self.run = partial(make_classifier(method).fit, images, labels)


class Predict(inputs.Benchmark):
    param_names = ("method", "n_images")
    params = inputs.select_params(list(METHODS), [1, 100, 1000])

    def setup(self, method, n_images):
        model = fit_classifier(method)
        images, _ = inputs.make_crops(n_images)
        self.run = partial(model.predict, images)


class Tiles(inputs.Benchmark):
    """Predict images so small that the interpreter's overhead is significant."""

    param_names = ("method", "n_jobs")
    params = inputs.select_params(["fisher", "otc"], [2, 1])

    def setup(self, method, n_jobs):
        images, labels = inputs.make_crops(50 if inputs.SMALL else 2000, 48)
        model = make_classifier(method).fit(images[:50], labels[:50]).set_params(n_jobs=n_jobs)
        self.run = partial(model.predict, images)


class FewLabels(inputs.Benchmark):
    param_names = ("operation", "n_images")
    params = (["suggest", "unlabelled"], *inputs.select_params([20, 1000]))

    def setup(self, operation, n_images):
        images, labels = inputs.make_crops(10 + n_images, inputs.TRAINING_CROP_SIZE)
        pool = images[10:]
        model = make_classifier("fisher")
        self.run = {
            "suggest": partial(skscene.suggest, pool, 10, random_state=0),
            "unlabelled": partial(model.fit, images[:10], labels[:10], unlabelled=pool),
        }[operation]


class ModelOperations(inputs.Benchmark):
    param_names = ("method", "operation")
    params = (
        *inputs.select_params(["fisher", "otc"]),
        [
            "decision_function",
            "predict_proba",
            "iter_predict",
            "score",
            "transform",
            "explain",
            "familiarity",
            "predict_map",
            "save",
            "load",
        ],
    )

    def setup(self, method, operation):
        self.directory = tempfile.TemporaryDirectory()
        model = fit_classifier(method)
        images, labels = inputs.make_crops(10)
        model_path = Path(self.directory.name, "model")
        model.save(model_path)
        self.run = {
            "decision_function": partial(model.decision_function, images),
            "predict_proba": partial(model.predict_proba, images),
            "iter_predict": lambda: list(model.iter_predict(images)),
            "score": partial(model.score, images, labels),
            "transform": partial(model.transform, images),
            "explain": partial(model.explain, images[0]),
            "familiarity": partial(model.familiarity, images),
            "predict_map": partial(model.predict_map, inputs.make_image("640x480"), 150, 50),
            "save": partial(model.save, model_path),
            "load": partial(skscene.load, model_path),
        }[operation]


class Index(inputs.Benchmark):
    param_names = ("operation", "n_images")
    params = (["build", "query", "save", "load"], *inputs.select_params([10, 1000]))

    def setup(self, operation, n_images):
        self.directory = tempfile.TemporaryDirectory()
        images, _ = inputs.make_crops(n_images, 64)
        index = skscene.build_index(images)
        index_path = Path(self.directory.name, "index")
        index.save(index_path)
        self.run = {
            "build": partial(skscene.build_index, images),
            "query": partial(index.query, images[:10]),
            "save": partial(index.save, index_path),
            "load": partial(skscene.load_index, index_path),
        }[operation]


class Transformers(inputs.Benchmark):
    param_names = ("transformer", "n_images")
    params = (["BagOfWords", "FisherVectors", "VLAD"], *inputs.select_params([2, 500]))

    def setup(self, class_name, n_images):
        transformer = getattr(skscene, class_name)(n_words=64, random_state=0)
        images, _ = inputs.make_crops(n_images)
        self.run = partial(transformer.fit_transform, images)
