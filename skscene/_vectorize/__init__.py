"""Conversion of images to vectors. Encoding does not import scikit-learn."""
