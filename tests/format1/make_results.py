"""Make pictures/, variants/ and results/. Only skscene 0.1.0, which wrote format 1, may run this.

The pictures are cut from photos that scikit-image bundles: the astronaut (NASA) and the rocket
(SpaceX) are in the public domain, and the coffee cup (Rachel Michetti) is CC0.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import tifffile
from inputs import PICTURES, block_statistics, picture
from PIL import Image
from skimage import data

import skscene

HERE = Path(__file__).parent
PHOTOS = {name: getattr(data, name)()[::2, ::2] for name in ("astronaut", "coffee", "rocket")}
SIDE = 96

PHOTO_NAMES = [
    "astronaut.png", "coffee.png", "rocket.png", "gray.png", "faint.png", "small.png", "tiny.png",
    "large.jpg", "turned.jpg", "transparent.png", "masked array",
]  # fmt: skip
BAND_NAMES = ["bands.npy", "bands.tif"]

WORDS = {"method": "otc", "n_words": 24}
FISHER = {"method": "fisher", "n_words": 6, "n_pca": 6, "augment": False}
VARIANTS = {
    "otc-color": WORDS,
    "otc-gray": WORDS | {"color": "gray"},
    "otc-options": WORDS | {"patch_size": 9, "step": 4, "h_bin": 0.2, "kernel": "chi2"},
    "otc-two-classes": WORDS | {"labels": [True, False, False]},
    "otc-integer-labels": WORDS | {"labels": [7, -1, 30], "normalize_contrast": False},
    "otc-no-resize": WORDS | {"resize": False},
    "otc-bands": WORDS | {"bands": (3, 1, 0), "intensity_range": (100, 3500)},
    "otc-linear": WORDS | {"svm": "linear"},
    "otc-linear-chi2": WORDS | {"svm": "linear", "feature_map": "chi2"},
    "otc-sgd": WORDS | {"svm": "sgd", "feature_map": "intersection"},
    "hog2x2-gray": WORDS | {"method": "hog2x2", "color": "gray", "calibrate": False},
    "dense-sift-gray": WORDS | {"method": "dense-sift", "color": "gray"},
    "custom": WORDS | {"descriptor": block_statistics, "descriptor_options": {"size": [6, 8]}},
    "custom-fused": FISHER | {"descriptor": ["sift", block_statistics]},
    "fisher-color": FISHER,
    "fisher-gray": FISHER | {"color": "gray"},
    "fisher-mirrored": FISHER | {"augment": "mirror", "labels": [0, 1, 1]},
    "fisher-one-band": FISHER | {"bands": 3, "intensity_range": (100, 3500)},
    "fisher-no-resize-sgd": FISHER | {"resize": False, "svm": "sgd", "color": "gray"},
    "lsr-paper-gray": {"method": "lsr-paper", "n_components": 4, "color": "gray"},
}


def four_bands(pixels):
    """Twelve bits in each."""
    pixels = pixels.astype(np.uint16)
    return np.dstack([16 * pixels, 4095 - 5 * pixels.sum(axis=2, dtype=np.uint16)])


def write_pictures():
    crops = {
        name: Image.fromarray(photo[40 : 40 + SIDE, 90 : 95 + SIDE])
        for name, photo in PHOTOS.items()
    }
    for name, crop in crops.items():
        crop.save(PICTURES / f"{name}.png")
    astronaut, coffee = crops["astronaut"], crops["coffee"]
    astronaut.convert("L").save(PICTURES / "gray.png")
    coffee.point(lambda value: 100 + value // 16).save(PICTURES / "faint.png")
    astronaut.resize((60, 52)).save(PICTURES / "small.png")
    coffee.resize((24, 20)).save(PICTURES / "tiny.png")  # sharpened as much as any picture is
    Image.fromarray(data.coffee()).resize((1560, 1040)).save(PICTURES / "large.jpg", quality=30)
    exif = Image.Exif()
    exif[274] = 6
    astronaut.save(PICTURES / "turned.jpg", exif=exif)
    alpha = np.full((SIDE, SIDE + 5), 255, np.uint8)
    alpha[:30, 70:], alpha[80:] = 0, 128
    Image.fromarray(np.dstack([astronaut, alpha])).save(PICTURES / "transparent.png")
    np.save(PICTURES / "bands.npy", four_bands(np.asarray(coffee)[:64, :70]))
    tifffile.imwrite(
        PICTURES / "bands.tif",
        four_bands(np.asarray(astronaut)),
        photometric="minisblack",
        planarconfig="contig",
        compression="zlib",
    )


def train(labels=tuple(PHOTOS), **settings):
    corners = [(row, col) for row in (0, 50, 100) for col in (0, 50, 100, 150)]
    images = [photo[r : r + SIDE, c : c + SIDE] for photo in PHOTOS.values() for r, c in corners]
    if "bands" in settings:
        images = [four_bands(image) for image in images]
    model = skscene.SceneClassifier(random_state=0, **settings)
    return model.fit(images, np.repeat(labels, len(corners)))


def write_results(path):
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("skscene.json"))["format"] == 1
    model = skscene.load(path, descriptor=block_statistics if "custom" in path.stem else None)
    names = PHOTO_NAMES if model.bands is None else BAND_NAMES
    if not model.resize:
        names = [name for name in names if name != "large.jpg"]  # slow at full size
    if path.stem == "self-similarity":
        names = PHOTO_NAMES[:-2]  # its wide patches all touch these masks
    pictures = [picture(name) for name in names]
    np.savez_compressed(
        HERE / "results" / f"{path.stem}.npz",
        pictures=names,
        classes=model.classes_,
        labels=model.predict(pictures),
        probabilities=model.predict_proba(pictures),
        encodings=model.transform(pictures),
    )


if __name__ == "__main__":
    for folder in ("pictures", "variants", "results"):
        (HERE / folder).mkdir()
    write_pictures()
    for name, settings in VARIANTS.items():
        train(**settings).save(HERE / "variants" / f"{name}.skscene")
    for path in sorted(HERE.rglob("*.skscene")):
        write_results(path)
    images = [np.asarray(Image.open(picture(name))) for name in PHOTO_NAMES[:4]]
    index = skscene.build_index(images, n_words=24)
    index.save(HERE / "variants" / "photos.index")
    found = index.query([picture(name) for name in PHOTO_NAMES], 4)
    np.savez_compressed(
        HERE / "results" / "photos.npz",
        pictures=PHOTO_NAMES,
        similarities=[[match.similarity for match in sorted(row)] for row in found],
    )
