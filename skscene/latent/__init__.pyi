from ._codes import label_free_codes
from ._concepts import concept_map, strongest_patches
from ._grid_search import SearchResult, search_penalties
from ._srlsr import SRLSR

__all__ = [
    "SRLSR",
    "SearchResult",
    "concept_map",
    "label_free_codes",
    "search_penalties",
    "strongest_patches",
]
