"""Reading and writing georeferenced rasters."""
