"""Serialization of models and indexes as JSON and arrays, independent of their classes."""
