from ._duplicates import find_duplicates
from ._index import Match, SceneIndex, build_index, load_index
from ._suggestions import suggest

__all__ = ["Match", "SceneIndex", "build_index", "find_duplicates", "load_index", "suggest"]
