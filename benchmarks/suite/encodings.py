"""Benchmarks of `skscene.encoding`."""

from functools import partial

from skscene import encoding

from . import inputs


class Assign(inputs.Benchmark):
    param_names = ("metric", "n_words", "n_descriptors")
    params = (["l1", "l2"], *inputs.select_params([50, 300, 1000, 10_000], [1, 10_000, 100_000]))

    def setup(self, metric, n_words, n_descriptors):
        vocabulary = inputs.sample_descriptors(n_words, seed=1)
        descriptors = inputs.sample_descriptors(n_descriptors)
        self.run = partial(encoding.assign_words, descriptors, vocabulary, metric=metric)


class Learn(inputs.Benchmark):
    param_names = ("learner", "n_descriptors")
    params = (
        ["l1", "l2", "KMedians", "gmm", "pca"],
        *inputs.select_params([2000, 20_000, 150_000]),
    )

    def setup(self, learner, n_descriptors):
        X = inputs.sample_descriptors(n_descriptors)
        self.run = {
            "l1": lambda: encoding.learn_vocabulary(X, 200, metric="l1", rng=0),
            "l2": lambda: encoding.learn_vocabulary(X, 200, metric="l2", rng=0),
            "KMedians": lambda: encoding.KMedians(200, random_state=0).fit(X).score(X),
            "gmm": lambda: encoding.learn_gmm(X[:, :64], 64, rng=0),
            "pca": lambda: encoding.learn_pca(X, 64),
        }[learner]


class Encode(inputs.Benchmark):
    param_names = ("encoder", "grid_size")
    params = (
        ["pyramid", "histogram", "reduce", "fisher", "vlad"],
        *inputs.select_params([7, 100, 316]),
    )

    def setup(self, encoder, grid_size):
        grid = inputs.sample_descriptors(grid_size**2).reshape(grid_size, grid_size, -1)
        sample = inputs.sample_descriptors(5000, seed=1)
        pca = encoding.learn_pca(sample, 64)
        reduced = encoding.reduce_descriptors(grid, pca)
        gmm = encoding.learn_gmm(encoding.reduce_descriptors(sample, pca), 64, rng=0)
        self.run = {
            "pyramid": partial(encoding.spm_encode, grid, sample[:400]),
            "histogram": partial(encoding.spm_histogram, grid.argmax(axis=2), 1000),
            "reduce": partial(encoding.reduce_descriptors, grid, pca),
            "fisher": partial(encoding.fisher_encode, reduced, gmm, regions=[(1, 1), (3, 1)]),
            "vlad": partial(encoding.vlad_encode, reduced, gmm.means_),
        }[encoder]
