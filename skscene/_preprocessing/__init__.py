"""Conversion of an image to a model's size, color mode and contrast."""
