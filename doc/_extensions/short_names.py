"""Resolve an unqualified public name in backticks to its API page."""

import inspect
from pkgutil import resolve_name

from numpydoc.xref import DEFAULT_LINKS
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

import skscene

# These are also the names of parameters, or of methods that every estimator has.
AMBIGUOUS_NAMES = {"explanation", "fit", "otc", "predict", "pyramid", "scene_map", "transform"}
LINKED_OBJECT_TYPES = ("class", "exception", "function", "method")


def resolve_short_name(app, env, node, content):
    """Return a reference to the only public object that `node` can name, or None."""
    name = node["reftarget"]
    if node.get("reftype") != "obj" or name in AMBIGUOUS_NAMES:
        return None
    candidates = {
        qualified_name: entry
        for qualified_name, entry in env.get_domain("py").objects.items()
        if qualified_name.endswith(f".{name}") and entry.objtype in LINKED_OBJECT_TYPES
    }
    # In the user guide, a method of SceneClassifier takes precedence.
    is_in_guide = not node.get("py:module")
    classifier_method = f"skscene.SceneClassifier.{name}"
    if is_in_guide and name.islower() and classifier_method in candidates:
        candidates = {classifier_method: candidates[classifier_method]}
    # A function may be public in two modules, so deduplicate by object.
    entries_by_object = {
        resolve_name(qualified_name): entry
        for qualified_name, entry in candidates.items()
        if not entry.aliased
    }
    if len(entries_by_object) != 1:
        if is_in_guide:
            logging.getLogger(__name__).warning(
                "`%s` matches %d public objects, expected 1",
                name,
                len(entries_by_object),
                location=node,
            )
        return None
    (entry,) = entries_by_object.values()
    return make_refnode(app.builder, node["refdoc"], entry.docname, entry.node_id, content)


def register_class_aliases(app, config):
    """Make numpydoc link the names of public classes in parameter types."""
    # numpydoc's links to other projects' glossaries would fail in an offline build.
    config.numpydoc_xref_aliases |= {
        name: name for name, target in DEFAULT_LINKS.items() if ":" in target
    }
    members = [getattr(skscene, name) for name in skscene.__all__]
    for module in [skscene, *filter(inspect.ismodule, members)]:
        for name in module.__all__:
            if inspect.isclass(getattr(module, name)):
                config.numpydoc_xref_aliases.setdefault(name, f"{module.__name__}.{name}")


def setup(app):
    app.connect("config-inited", register_class_aliases, priority=100)
    app.connect("missing-reference", resolve_short_name)
    return {"parallel_read_safe": True}
