"""How these files were made. It runs on skscene 0.1.0 alone, and must never be run again."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import skscene
from skscene.classifier._methods import METHODS

HERE = Path(__file__).parent


def tinted(part, every):
    images, labels = skscene.datasets.toy_tiles(part)
    return [
        (image[..., None] * [1, 0.9, 0.6]).astype(np.uint8) for image in images[:96:every]
    ], labels[:96:every]


def tiny(method):
    if method == "vlad":
        return skscene.SceneClassifier("otc", encoding="vlad", n_words=2, n_pca=4, svm="linear")
    if method.endswith("paper"):
        return skscene.SceneClassifier(method, n_components=4)
    if METHODS[method].encoding == "fisher":
        latent = {"n_components": 4} if METHODS[method].latent else {}
        return skscene.SceneClassifier(method, n_words=2, n_pca=4, **latent)
    return skscene.SceneClassifier(method, n_words=6)


if __name__ == "__main__":
    pictures, expected = tinted("test", 32)[0], {}
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(HERE / f"{number}.png")
    for method in [*METHODS, "vlad"]:
        model = tiny(method).set_params(random_state=0).fit(*tinted("train", 8))
        model.save(HERE / f"{method}.skscene")
        expected[method] = {
            "labels": model.predict(pictures).tolist(),
            "probabilities": model.predict_proba(pictures).round(5).tolist(),
        }
    index = skscene.build_index(tinted("train", 8)[0], n_words=6)
    index.save(HERE / "tiles.index")
    expected["index"] = [[match.similarity for match in row] for row in index.query(pictures, 2)]
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
