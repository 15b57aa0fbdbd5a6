"""Import rules between the subpackages."""

import ast
from pathlib import Path

import pytest

import skscene

PACKAGE_ROOT = Path(skscene.__file__).parent
# The stubs only declare types, and are never imported at run time.
STUB_DIRECTORY = PACKAGE_ROOT / "_kernels" / "_stubs"
# A package may import the packages that precede it.
LAYERS = [
    "_kernels", "_core", "feature", "encoding", "metrics", "latent", "svm", "io", "_format",
    "_runtime", "_preprocessing", "_vectorize", "search", "classifier", "evaluation", "datasets",
    "cli",
]  # fmt: skip
ARRAY_LAYERS = LAYERS[: LAYERS.index("io")]
# Documented by the standard library, despite the leading underscore.
NAMED_TUPLE_ATTRIBUTES = {"_asdict", "_fields", "_replace"}


def parse_package(package):
    """Return the syntax tree of each module of `package`, by path."""
    return {
        path: ast.parse(path.read_text("utf-8"))
        for path in (PACKAGE_ROOT / package).rglob("*.py")
        if STUB_DIRECTORY not in path.parents
    }


def iter_imported_names(tree):
    """Yield the dotted name of everything that `tree` imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"the relative import on line {node.lineno} cannot be checked"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_defining_package(name):
    """Return the subpackage that defines ``skscene.<name>``."""
    if (PACKAGE_ROOT / name).is_dir():
        return name
    return getattr(skscene, name).__module__.split(".")[1]


def find_imported_packages(package):
    return {
        get_defining_package(name.split(".")[1])
        for tree in parse_package(package).values()
        for name in iter_imported_names(tree)
        if name.startswith("skscene.") and name != "skscene.__version__"
    }


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def find_private_references(tree):
    """Return the private names that `tree` imports from outside skscene.cli, or accesses."""
    references = {
        name
        for name in iter_imported_names(tree)
        if not name.startswith("skscene.cli.") and any(map(is_private, name.split(".")))
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            if is_private(node.attr) and node.attr not in NAMED_TUPLE_ATTRIBUTES:
                references.add(ast.unparse(node))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr"):
            attribute = node.args[1]
            if isinstance(attribute, ast.Constant) and is_private(attribute.value):
                references.add(ast.unparse(node))
    return references


def test_every_package_has_layer():
    packages = {path.parent.name for path in PACKAGE_ROOT.glob("*/__init__.py")}
    assert packages == {*LAYERS, "plot"}


@pytest.mark.parametrize("package", LAYERS)
def test_package_imports_only_lower_layers(package):
    allowed_packages = set(LAYERS[: LAYERS.index(package) + 1])
    if package not in ARRAY_LAYERS:
        allowed_packages.add("plot")
    assert find_imported_packages(package) <= allowed_packages


def test_cli_uses_only_public_api():
    trees = parse_package("cli")
    assert trees
    for path, tree in trees.items():
        assert find_private_references(tree) == set(), path


@pytest.mark.parametrize(
    ("source", "expected_count"),
    [
        ("import skscene._core.memory", 1),
        ("from skscene import _core", 1),
        ("from skscene.io._atomic import open_atomic", 1),
        ("skscene.io._atomic.open_atomic(path)", 1),
        ("classifier._model", 1),
        ("getattr(classifier, '_model')", 1),
        ("from skscene import __version__", 0),
        ("from skscene.cli import _options", 0),
        ("match._asdict()", 0),
    ],
)
def test_private_reference_detection(source, expected_count):
    assert len(find_private_references(ast.parse(source))) == expected_count
