"""Reference implementation of the method "fisher" in float64, as a format-1 file defines it.

It covers every step from pixels to class probabilities.
"""

import json
import zipfile

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from reference import descriptors, otc

MIN_POSTERIOR = 1e-3


def read_model(path):
    """Read the model's JSON, replacing each array reference with the array."""
    with zipfile.ZipFile(path) as archive:

        def resolve_array(node):
            if "array" not in node:
                return node
            values = np.frombuffer(archive.read(node["array"]), node["dtype"])
            return values.reshape(node["shape"]).astype(float)

        return json.loads(archive.read("skscene.json"), object_hook=resolve_array)["model"]


def make_resize_matrix(length, new_length):
    """Return Catmull-Rom weights, widened for downscaling, with edge pixels repeated."""
    filter_scale = max(1, length / new_length)
    centers = (np.arange(new_length)[:, None] + 0.5) * length / new_length - 0.5
    positions = np.arange(-2 * length, 3 * length)
    t = np.abs(positions - centers) / filter_scale
    weights = np.select(
        [t < 1, t < 2], [1.5 * t**3 - 2.5 * t**2 + 1, -0.5 * t**3 + 2.5 * t**2 - 4 * t + 2]
    )
    edge_padding = np.clip(positions, 0, length - 1)[:, None] == np.arange(length)
    return weights @ edge_padding / weights.sum(axis=1, keepdims=True)


def resize_image(image, shape):
    row_weights, col_weights = map(make_resize_matrix, image.shape[:2], shape)
    return np.einsum("ry,cx,yxb->rcb", row_weights, col_weights, image, optimize=True)


def to_gray(image):
    return image if image.shape[2] == 1 else image @ otc.LUMA_WEIGHTS[:, None]


def preprocess_image(pixels, preprocessor):
    image = np.atleast_3d(pixels) / 255
    height, width = image.shape[:2]
    image = np.broadcast_to(image, (height, width, 3)) if preprocessor["color"] else to_gray(image)

    sizing = preprocessor["sizing"]
    area = height * width
    min_area, median_area, max_area = sizing["trained_areas"]
    new_area = area if min_area <= area <= max_area else median_area
    scale = max(np.sqrt(new_area / area), sizing["min_side"] / min(height, width))
    image = resize_image(image, [int(length * scale + 1e-6) for length in (height, width)])
    if area < min_area:
        blurred = ndimage.gaussian_filter(image, 0.7, mode="nearest", radius=3, axes=(0, 1))
        unsharp_amount = min(1.25 * (median_area / area - 1), 10)
        image = image + unsharp_amount * (image - blurred)
    return 0.5 + (image - image.mean()) * preprocessor["contrast"]["typical"] / image.std()


def compute_descriptors(image, name, options):
    if name == "otc":
        return otc.dense_otc(image, **options)
    if name == "sift":
        return descriptors.dense_sift(to_gray(image)[..., 0], **options)
    return descriptors.dense_color_statistics(image, **options)


def compute_fisher_vector(points, mixture):
    weights, variances = mixture["weights_"], mixture["covariances_"]
    z = (points[:, None] - mixture["means_"]) / np.sqrt(variances)
    gamma = softmax(np.log(weights) - 0.5 * (z**2 + np.log(variances)).sum(axis=2), axis=1)
    gamma = np.where(gamma >= MIN_POSTERIOR, gamma, 0)[..., None]
    mean_gradients = (gamma * z).mean(axis=0) / np.sqrt(weights[:, None])
    variance_gradients = (gamma * (z**2 - 1)).mean(axis=0) / np.sqrt(2 * weights[:, None])
    return np.concatenate([mean_gradients.ravel(), variance_gradients.ravel()])


def encode_branch(image, branch):
    descriptor, encoding = branch["descriptor"], branch["coder"]
    points, positions = [], []
    for scale in descriptor["scales"]:
        scaled = resize_image(image, [round(length * scale) for length in image.shape[:2]])
        grid = compute_descriptors(scaled, descriptor["name"], descriptor["options"])
        points += list(grid.reshape(-1, grid.shape[2]))
        positions += [np.add(index, 0.5) / grid.shape[:2] for index in np.ndindex(grid.shape[:2])]
    positions = np.array(positions)
    points = (points - encoding["pca"]["mean_"]) @ encoding["pca"]["components_"].T
    points = np.hstack([points, encoding["position_weight"] * (positions - 0.5)])

    region_vectors = []
    for split in encoding["regions"]:
        cells = np.floor(positions * split + 1e-9)
        for cell in np.ndindex(*split):
            is_in_cell = (cells == cell).all(axis=1)
            vector = compute_fisher_vector(points[is_in_cell], encoding["mixture"])
            vector = np.sign(vector) * np.abs(vector) ** encoding["power"]
            region_vectors.append(vector / np.linalg.norm(vector))
    return branch["factor"] * np.concatenate(region_vectors) / np.sqrt(len(region_vectors))


def encode_image(pixels, model):
    """Return the feature vector of the uint8 image `pixels`, which has no mask."""
    image = preprocess_image(pixels, model["encoder"]["preparation"])
    return np.concatenate([encode_branch(image, branch) for branch in model["encoder"]["parts"]])


def compute_probabilities(vector, model):
    """Return the calibrated class probabilities of the feature vector `vector`."""
    head, calibration = model["head"], model["calibration"]
    scores = head["coef"] @ vector + head["intercept"]
    return softmax(scores @ calibration["mixing"] + calibration["offset"])
