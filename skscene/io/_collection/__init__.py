"""Parsing directories and tables of labelled images."""
