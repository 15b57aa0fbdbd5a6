"""The papers' benchmarks with their protocols, and a toy dataset that requires no download."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
