"""Generate the format 2 fixtures and their expected results.

The files record the behavior of skscene 0.2.0, so do not regenerate them with a later release.
With that release installed, run ``python -m format2.generate`` in the directory ``tests``.

The training images are crops of images that scikit-image bundles: the astronaut (NASA) and the
rocket (SpaceX) are in the public domain, and the coffee cup (Rachel Michetti) is CC0.
"""

import json
from pathlib import Path

import numpy as np
import skimage.data
from format1.inputs import block_statistics
from format1.inputs import picture as get_image
from format2.inputs import NETWORK_PATH, compute_channel_statistics, get_load_arguments
from tiny_networks import write_convnet

import skscene

OUTPUT_DIRECTORY = Path(__file__).parent
CLASS_NAMES = ("astronaut", "coffee", "rocket")
CROP_SIZE = 96

IMAGE_NAMES = [
    "astronaut.png", "coffee.png", "rocket.png", "gray.png", "faint.png", "small.png", "tiny.png",
    "large.jpg", "turned.jpg", "transparent.png", "masked array",
]  # fmt: skip
MULTIBAND_IMAGE_NAMES = ["bands.npy", "bands.tif"]

WORDS = {"method": "otc", "n_words": 8, "levels": 2}
FISHER = {"method": "fisher", "n_words": 3, "n_pca": 4}
MULTIBAND = {"bands": (0, 1, 2, 3), "intensity_range": (100, 3500)}
NETWORK = {"network": NETWORK_PATH, "descriptor_options": {"input_size": 64}}
MODEL_PARAMETERS = {
    "fisher-color": FISHER,
    "fisher-gray": FISHER | {"color": "gray"},
    "fisher-augment-all": FISHER | {"augment": "all"},
    "fisher-streaming": FISHER | {"svm": "streaming"},
    "fisher-kernel": FISHER | {"svm": "kernel", "augment": False},
    "fisher-unlabelled": FISHER,
    "fisher-multiband": FISHER | MULTIBAND,
    "fisher-two-classes": FISHER | {"calibrate": False},
    "fisher+network": FISHER | NETWORK | {"method": "fisher+network"},
    "network": NETWORK | {"method": "network"},
    "otc": WORDS,
    "otc-kernel": WORDS | {"svm": "kernel", "kernel": "chi2", "n_words": 48, "levels": 3},
    "otc-linear": WORDS | {"svm": "linear", "feature_map": "chi2"},
    "otc-sgd": WORDS | {"svm": "sgd"},
    "otc-ridge": WORDS | {"svm": "ridge"},
    "otc-auto": WORDS | {"svm": "auto", "normalize_contrast": True},
    "otc-multiband": WORDS | MULTIBAND,
    "otc-skipped": WORDS | {"on_error": "skip"},
    "hog2x2": WORDS | {"method": "hog2x2"},
    "dense-sift": WORDS | {"method": "dense-sift"},
    "self-similarity": WORDS | {"method": "self-similarity"},
    "otc+hog2x2": WORDS | {"method": "otc+hog2x2"},
    "hog-bow": {"method": "hog-bow", "n_words": 8},
    "sr-lsr": FISHER | {"method": "sr-lsr", "n_components": 4},
    "sr-lsr-paper": {"method": "sr-lsr-paper", "n_components": 4},
    "lsr-paper": {"method": "lsr-paper", "n_components": 4},
    "vlad": {"method": "otc", "encoding": "vlad", "n_words": 3, "n_pca": 4},
    "custom-grid": WORDS | {"descriptor": block_statistics, "descriptor_options": {"size": [6, 8]}},
    # Few patches in many cells, so that the support vectors are stored as "sparse-rows".
    "custom-sparse": WORDS
    | {"descriptor": block_statistics, "descriptor_options": {"size": 32}, "levels": 5},
    "custom-vector": {"descriptor": compute_channel_statistics},
}
INDEX_PARAMETERS = {"index-fisher": {}, "index-words": {"n_words": 8}}


def crop_images(rows=(0, 50, 100), columns=(0, 50, 100, 150)):
    """Return the crops whose top left corners are at `rows` × `columns`, and their labels."""
    sources = [getattr(skimage.data, name)()[::2, ::2] for name in CLASS_NAMES]
    images = [
        source[row : row + CROP_SIZE, column : column + CROP_SIZE]
        for source in sources
        for row in rows
        for column in columns
    ]
    return images, np.repeat(CLASS_NAMES, len(rows) * len(columns))


def add_fourth_band(image):
    """Convert 8-bit RGB to four 12-bit bands, as in the multiband input images."""
    image = image.astype(np.uint16)
    return np.dstack([16 * image, 4095 - 5 * image.sum(axis=2, dtype=np.uint16)])


def fit_model(name):
    parameters, unlabelled = MODEL_PARAMETERS[name], None
    images, labels = crop_images()
    if "bands" in parameters:
        images = [add_fourth_band(image) for image in images]
    if name == "otc-skipped":
        images[5] = "missing.png"
    if name == "fisher-two-classes":
        labels = np.where(labels == "coffee", 7, -1)
    if name == "fisher-unlabelled":
        unlabelled, _ = crop_images(rows=(25, 75), columns=(25, 75, 125))
    model = skscene.SceneClassifier(random_state=0, **parameters)
    return model.fit(images, labels, unlabelled=unlabelled)


def write_model_results(name):
    load_arguments = get_load_arguments(name)
    model = skscene.load(OUTPUT_DIRECTORY / f"{name}.skscene", **load_arguments)
    image_names = IMAGE_NAMES if model.bands is None else MULTIBAND_IMAGE_NAMES
    if name == "self-similarity":
        image_names = IMAGE_NAMES[:-2]  # each of its patches overlaps the masks of the last two
    if name.endswith("-paper"):
        # On this image their probabilities differ by up to 0.05 between SIMD levels.
        image_names = [image_name for image_name in IMAGE_NAMES if image_name != "faint.png"]
    images = [get_image(image_name) for image_name in image_names]
    np.savez_compressed(
        OUTPUT_DIRECTORY / "results" / f"{name}.npz",
        image_names=image_names,
        classes=model.classes_,
        labels=model.predict(images),
        probabilities=model.predict_proba(images),
        encodings=model.transform(images),
        familiarity=model.familiarity(images),
    )
    attributes = {
        "route": model.route_,
        "chosen": model.chosen_,
        "color": model.color_,
        "skipped": list(model.skipped_),
        "parameters": {
            key: value for key, value in model.get_params().items() if key not in load_arguments
        },
    }
    (OUTPUT_DIRECTORY / "results" / f"{name}.json").write_text(json.dumps(attributes) + "\n")


def write_index_results(name):
    index = skscene.load_index(OUTPUT_DIRECTORY / f"{name}.index")
    matches = index.query([get_image(image_name) for image_name in IMAGE_NAMES], len(index))
    np.savez_compressed(
        OUTPUT_DIRECTORY / "results" / f"{name}.npz",
        image_names=IMAGE_NAMES,
        similarities=[[match.similarity for match in sorted(row)] for row in matches],
    )


def generate_fixtures():
    if skscene.__version__ != "0.2.0":
        raise RuntimeError(f"skscene 0.2.0 is required, but {skscene.__version__} is installed")
    (OUTPUT_DIRECTORY / "results").mkdir()  # fails if the fixtures already exist
    write_convnet(NETWORK_PATH)
    for name in MODEL_PARAMETERS:
        fit_model(name).save(OUTPUT_DIRECTORY / f"{name}.skscene")
        write_model_results(name)
    # Arrays, so that no path is stored. One for each class, since a Fisher embedding is large.
    images, _ = crop_images(rows=(50,), columns=(100,))
    for name, parameters in INDEX_PARAMETERS.items():
        skscene.build_index(images, **parameters).save(OUTPUT_DIRECTORY / f"{name}.index")
        write_index_results(name)


if __name__ == "__main__":
    generate_fixtures()
