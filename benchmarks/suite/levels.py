"""Benchmarks of each family of kernels at each SIMD level that the processor supports."""

from skscene._kernels import dispatch

from . import encodings, features, inputs, learners

# The benchmark class that exercises each family, followed by the arguments of its `setup`.
KERNEL_BENCHMARKS = {
    "otc": (features.Sizes, "otc", "640x480", "RGB"),
    "hog2x2": (features.Sizes, "hog2x2", "640x480", "RGB"),
    "sift": (features.Sizes, "sift", "640x480", "L"),
    "self-similarity": (features.Sizes, "self_similarity", "150x150", "L"),
    "l1": (encodings.Assign, "l1", 1000, 10_000),
    "l2": (encodings.Assign, "l2", 1000, 10_000),
    "fisher": (encodings.Encode, "fisher", 100),
    "intersection": (learners.Kernels, "intersection_kernel", 1000, "sparse"),
    "codes": (learners.Latent, "transform", 200),
}


class Levels(inputs.Benchmark):
    param_names = ("kernel", "level")
    params = inputs.select_params(list(KERNEL_BENCHMARKS), ["baseline", "avx2", "avx512"])

    def setup(self, kernel, level):
        if level not in dispatch.get_supported_levels():
            raise NotImplementedError  # asv skips the benchmark
        benchmark_class, *parameters = KERNEL_BENCHMARKS[kernel]
        benchmark = benchmark_class()
        benchmark.setup(*parameters)

        def run_at_level():
            with dispatch.use_simd_level(level):
                benchmark.run()

        self.run = run_at_level
