import os
import sys
from pathlib import Path

import skscene

DOC_DIRECTORY = Path(__file__).parent
sys.path += [str(DOC_DIRECTORY / "_extensions"), str(DOC_DIRECTORY.parent / "benchmarks")]

project = "skscene"
copyright = "the skscene developers"
release = skscene.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
    "parameter_directive",
    "results_directive",
    "short_names",
]
if not os.environ.get("SKSCENE_DOC_OFFLINE"):
    extensions.append("sphinx.ext.intersphinx")
intersphinx_mapping = {
    "numpy": ("https://numpy.org/doc/stable", None),
    "sklearn": ("https://scikit-learn.org/stable", None),
}
exclude_patterns = ["examples", "_build", "_templates"]
templates_path = ["_templates"]
default_role = "py:obj"
smartquotes = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
autosummary_imported_members = True  # Sphinx does not see a lazy package's __all__ in its dir()
numpydoc_show_class_members = False
numpydoc_xref_param_type = True
numpydoc_xref_ignore = "all"  # link only the aliases, which short_names adds
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "min_reported_time": 3600,
    "write_computation_times": False,
}
html_theme = "pydata_sphinx_theme"
html_static_path = ["_static"]
html_css_files = ["skscene.css"]
html_use_index = False
html_title = "skscene"
html_show_sourcelink = False
html_theme_options = {
    "secondary_sidebar_items": {"generated/skscene.SceneClassifier": ["page-toc"]}
}
html_sidebars = {"index": [], "results": [], "contributing": [], "changelog": []}


def skip_tuple_fields(app, what, name, member, skip, options):
    """Skip the fields of a named tuple, which its Attributes section describes."""
    is_tuple_field = (member.__doc__ or "").startswith("Alias for field number")
    return True if is_tuple_field else None  # None leaves the decision to autodoc


def setup(app):
    app.connect("autodoc-skip-member", skip_tuple_fields)
