"""Building, saving and querying an index."""

import numpy as np
import pytest

import skscene
from skscene._vectorize.encoder import Encoder
from skscene.io import find_images
from skscene.search import _embedding, _index


@pytest.mark.parametrize("n_words", [None, 32])
def test_neighbors_have_query_class(tiles, unseen_tiles, n_words):
    images, labels = tiles
    query_images, query_labels = unseen_tiles
    index = skscene.build_index(images, n_words=n_words)
    results = index.query(query_images, 4)
    is_relevant = [
        [labels[match.number] == query_label for match in matches]
        for matches, query_label in zip(results, query_labels, strict=True)
    ]
    assert np.mean(is_relevant) > 0.8
    for matches in results:
        similarities = [match.similarity for match in matches]
        assert similarities == sorted(similarities, reverse=True)
    (all_matches,) = index.query(query_images[:1], 99)
    assert len(all_matches) == 24


@pytest.mark.parametrize("n_words", [None, 16])
def test_saved_index_preserves_indices_after_skipped_file(image_directory, tmp_path, n_words):
    paths = ["missing.jpg", *find_images(image_directory)]
    with pytest.warns(skscene.SkippedInputWarning, match=r"missing\.jpg"):
        index = skscene.build_index(paths, n_words=n_words, on_error="skip")
    index.save(tmp_path / "index")
    ((match,),) = skscene.load_index(tmp_path / "index").query([paths[5]], 1)
    assert match == (5, paths[5], pytest.approx(1, abs=1e-3))
    with pytest.raises(skscene.ModelFileError, match="saved 'index'"):
        skscene.load(tmp_path / "index")


@pytest.mark.parametrize("n_copies", [1, 2, 5])
def test_rank_one_index_gives_unrelated_image_low_similarity(tiles, unseen_tiles, n_copies):
    images, _ = tiles
    unseen_images, _ = unseen_tiles
    index = skscene.build_index([images[0]] * n_copies)
    (exact_match,), (unrelated_match,) = index.query([images[0], unseen_images[-1]], 1)
    assert exact_match.similarity > 0.99
    assert unrelated_match.similarity < 0.5


def test_images_outside_pca_sample_match_themselves(tiles, monkeypatch):
    monkeypatch.setattr(_embedding, "_SAMPLE_ROWS", 12)
    monkeypatch.setattr(Encoder, "batch_size", 4)  # the sample consists of whole batches
    for module in (_embedding, _index):
        monkeypatch.setattr(module, "INDEX_COMPONENTS", 8)
    images, _ = tiles
    matches = [match for (match,) in skscene.build_index(images).query(images, 1)]
    assert [match.number for match in matches] == list(range(24))
    assert min(match.similarity for match in matches) > 0.999
