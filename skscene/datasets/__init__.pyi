from ._benchmarks import BENCHMARKS, Benchmark, load_benchmark
from ._published import published_accuracy
from ._toy import toy_tiles

__all__ = ["BENCHMARKS", "Benchmark", "load_benchmark", "published_accuracy", "toy_tiles"]
