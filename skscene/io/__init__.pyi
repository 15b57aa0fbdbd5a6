from ._collection._collection import Collection, read_collection
from ._collection._csv import write_csv_row
from ._collection._discovery import find_images
from ._collection._label_table import LabelTable
from ._file_sorter import FileSorter, SortCounts
from ._geo._window_reader import list_raster_files
from ._image._raster import ImageError
from ._image._read import UnusableImagesError, check_images, read_image
from ._output_guard import check_outputs

__all__ = [
    "Collection",
    "FileSorter",
    "ImageError",
    "LabelTable",
    "SortCounts",
    "UnusableImagesError",
    "check_images",
    "check_outputs",
    "find_images",
    "list_raster_files",
    "read_collection",
    "read_image",
    "write_csv_row",
]
