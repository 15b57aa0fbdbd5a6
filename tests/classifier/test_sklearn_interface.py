"""scikit-learn's output containers and argument names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skscene


@pytest.fixture
def shuffled_frame(image_directory):
    collection = skscene.io.read_collection(image_directory)
    frame = pd.DataFrame({"path": collection.paths, "label": collection.labels})
    return frame.assign(row=frame.index).sample(frac=1, random_state=0)


@pytest.fixture(params=["FisherVectors", "VLAD", "SceneClassifier"])
def transformer(request, make_classifier):
    if request.param == "SceneClassifier":
        return make_classifier()
    return getattr(skscene, request.param)("sift", 2, n_pca=4, random_state=0)


@pytest.mark.parametrize("column", ["path", ["path"]])
def test_pandas_output_preserves_row_order(transformer, shuffled_frame, column):
    column_transformer = ColumnTransformer(
        [("row", "passthrough", ["row"]), ("image", transformer, column)]
    )
    expected = column_transformer.fit_transform(shuffled_frame, shuffled_frame.label)
    column_transformer.set_output(transform="pandas")
    for frame in (
        column_transformer.fit_transform(shuffled_frame, shuffled_frame.label),
        column_transformer.transform(shuffled_frame),
    ):
        assert frame.index.equals(shuffled_frame.index)
        assert_array_equal(frame.to_numpy(), expected)


@pytest.mark.parametrize(("images_keyword", "labels_keyword"), [("images", "labels"), ("X", "y")])
def test_transformer_accepts_keyword_arguments(transformer, tiles, images_keyword, labels_keyword):
    images, labels = tiles
    expected = transformer.fit_transform(images, labels)
    arguments = {images_keyword: images, labels_keyword: labels}
    assert_array_equal(transformer.fit_transform(**arguments), expected)
    transformer.fit(**arguments)
    assert_array_equal(transformer.transform(**{images_keyword: images}), expected)


def test_classifier_accepts_x_and_y(model, tiles):
    images, labels = tiles
    assert model.score(X=images, y=labels) == model.score(images, labels)
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert_array_equal(method(X=images), method(images))


def test_pipeline_set_output_accepts_classifiers(make_classifier, model, shuffled_frame, tiles):
    pipeline = make_pipeline(FunctionTransformer(), make_classifier())
    pipeline.set_output(transform="default")
    assert_array_equal(pipeline.fit(*tiles).predict(tiles[0]), model.predict(tiles[0]))

    pipeline = make_pipeline(FunctionTransformer(), make_classifier())
    pipeline.set_output(transform="pandas")
    paths, labels = shuffled_frame[["path"]], shuffled_frame.label
    assert pipeline.fit(paths, labels).score(paths, labels) > 0.9

    latent_pipeline = make_pipeline(skscene.latent.SRLSR()).set_output(transform="pandas")
    assert isinstance(latent_pipeline[0], skscene.latent.SRLSR)


def test_fit_transform_consumes_generator_once(transformer, tiles):
    images, labels = tiles
    features = transformer.fit_transform(iter(images), labels)
    assert np.shape(features) == (24, len(transformer.get_feature_names_out()))
