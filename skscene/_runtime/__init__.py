"""Execution resources: the executor, the cache, the spill store and feature matrices."""
