import ast
import doctest
import importlib.util
import inspect
import re
import shlex
import shutil
import textwrap
import tomllib
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import result_tables
from matplotlib import pyplot
from PIL import Image

import skscene
from skscene.classifier._config import resolve_parameters
from skscene.cli._main import command_group

ROOT = Path(__file__).parents[1]
EXTENSION_DIRECTORY = ROOT / "doc/_extensions"
DOCUMENTED_SCHEDULER_ADDRESS = "tcp://host:8786"

# Valid values that are no method's default, for the parameters whose cells may hold no literal.
NON_DEFAULT_VALUES = {"step": 2, "scales": 0.5, "C": 1, "weights": 2, "n_pca": 8}


def list_public_callables():
    """List the functions and classes that skscene and its public subpackages export."""
    exported = []
    for name in skscene.__all__:
        member = getattr(skscene, name)
        if inspect.ismodule(member):
            exported += [getattr(member, member_name) for member_name in member.__all__]
        else:
            exported.append(member)
    return sorted(set(filter(callable, exported)), key=get_qualified_name)


def list_public_methods():
    """List the methods of the public classes, except those that scikit-learn defines."""
    methods = set()
    for public_class in filter(inspect.isclass, list_public_callables()):
        for name, method in inspect.getmembers(public_class, inspect.isfunction):
            if method.__module__.startswith("skscene") and not name.startswith(("_", "set_")):
                methods.add(method)
    return sorted(methods, key=get_qualified_name)


def get_qualified_name(api_object):
    return f"{api_object.__module__}.{api_object.__qualname__}"


def get_docstring_section(api_object, title):
    """Return the body of the numpydoc section `title`, or "" if there is none."""
    pattern = rf"^{title}\n-+\n(.*?)(?=\n\n\w[^\n]*\n---|\Z)"
    match = re.search(pattern, inspect.getdoc(api_object), re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def parse_examples(page):
    """Return the Python blocks (as strings) and skscene commands (as argument lists), in order."""
    if page == "README":
        text = (ROOT / "README.md").read_text("utf-8")
        blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    else:
        text = (ROOT / f"doc/{page}.rst").read_text("utf-8")
        blocks = re.findall(r"code-block:: (\w+)\n\n((?:   .*\n|\n)+)", text)
    examples = []
    for language, block in blocks:
        if language == "python":
            examples.append(textwrap.dedent(block))
        else:
            command_lines = re.findall(r"^(?: +\$ )?skscene (.*)", block, re.MULTILINE)
            examples += map(shlex.split, command_lines)
    return examples


def list_pages_with_examples():
    pages = {path.stem for path in ROOT.glob("doc/*.rst")}
    # tests/cli/test_sorting.py runs this page, because files must be moved between its commands.
    pages.remove("few_labels")
    return [page for page in ["README", *sorted(pages)] if parse_examples(page)]


def import_extension_module(name):
    spec = importlib.util.spec_from_file_location(name, EXTENSION_DIRECTORY / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


parameter_table = import_extension_module("parameter_table")


def get_table_column(method):
    """Return the generated cell of each parameter for `method`."""
    return {name: cells[method] for name, cells in parameter_table.build_parameter_table().items()}


def parse_cell(name, cell):
    """Convert a cell of the parameter table to a value of the parameter `name`."""
    if name == "descriptor":
        return cell.split(", ")
    if name == "regions":
        return ast.literal_eval(f"[{cell}]")
    return cell if cell.islower() else ast.literal_eval(cell)


def parse_literal_defaults(method):
    """Return the defaults that the table gives as values, except `network`, which is a download."""
    non_literal_cells = ("", parameter_table.SEVERAL, parameter_table.SELECTED)
    return {
        name: parse_cell(name, cell)
        for name, cell in get_table_column(method).items()
        if cell not in non_literal_cells and name != "network"
    }


def resolve_config(classifier):
    """Return the branches, preprocessing and solver that `classifier` would be trained with."""
    config = resolve_parameters(classifier.get_params())
    # Any explicit normalize_contrast also sets view_contrast, which only a network reads.
    preprocessing = replace(config.encoder_config.preprocessing, view_contrast="outliers")
    return config.encoder_config.branches, preprocessing, config.solvers[0]


@pytest.fixture(autouse=True)
def headless_matplotlib():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def example_files(image_directory, tiles, tmp_path, monkeypatch):
    """Create the input files that the examples name, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "tiles", "new"):
        shutil.copytree(image_directory, name)
    images, _ = tiles
    Image.fromarray(images[0]).save("photo.jpg")
    Image.fromarray(np.hstack(images[::6])).save("county.tif")


@pytest.fixture
def substitutions(page, example_files, request):
    """Set up what `page` needs, and yield local replacements for its remote resources."""
    if page == "maps":
        pytest.importorskip("rasterio")
    if page == "networks":
        network_path = str(request.getfixturevalue("tiny_network"))
        from tiny_networks import write_convnet

        write_convnet(Path("dinov2-small.onnx").absolute(), outputs=("tokens", "pooled"))
        yield {"fisher+network": ["fisher+network", "--network", network_path]}
    elif page == "scale":
        distributed = pytest.importorskip("distributed")
        with distributed.LocalCluster(
            n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
        ) as cluster:
            yield {DOCUMENTED_SCHEDULER_ADDRESS: cluster.scheduler_address}
    else:
        yield {}


@pytest.fixture(params=parameter_table.TABULATED_METHODS)
def method(request):
    return request.param


@pytest.fixture
def make_method_classifier(method, request):
    """Return a factory of classifiers of `method`, with a local network if it needs one."""
    base_parameters = {"random_state": 0}
    if method == "network":
        base_parameters["network"] = request.getfixturevalue("tiny_network")

    def make_classifier(**parameters):
        return skscene.SceneClassifier(method, **base_parameters | parameters)

    return make_classifier


@pytest.mark.parametrize("api_object", list_public_callables())
def test_docstring_example(api_object):
    parser = doctest.DocTestParser()
    example = parser.get_doctest(api_object.__doc__, {}, api_object.__name__, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("api_object", [*list_public_callables(), *list_public_methods()])
def test_docstring_matches_signature(api_object):
    parameters_section = get_docstring_section(api_object, "Parameters")
    is_class = inspect.isclass(api_object)
    if is_class and not hasattr(api_object, "fit"):
        attributes_section = get_docstring_section(api_object, "Attributes")
        assert attributes_section or parameters_section or issubclass(api_object, Exception)
        return

    signature = inspect.signature(api_object)
    documented_types = dict(re.findall(r"^\**(\w+) : (.+)", parameters_section, re.MULTILINE))
    assert documented_types.keys() == signature.parameters.keys() - {"self"}
    for name, documented_type in documented_types.items():
        expected_default = signature.parameters[name].default
        if expected_default is not signature.empty:
            _, _, documented_default = documented_type.partition("default=")
            assert ast.literal_eval(documented_default) == expected_default, name
    if not is_class and signature.return_annotation is not None:
        assert any(get_docstring_section(api_object, title) for title in ("Returns", "Yields"))


@pytest.mark.parametrize("page", list_pages_with_examples())
def test_page_examples(page, substitutions, run_cli):
    examples = parse_examples(page)
    for example in examples:
        if "import torch" in example:  # PyTorch is not a dependency
            ast.parse(example)
        elif isinstance(example, str):
            if DOCUMENTED_SCHEDULER_ADDRESS in example:
                local_address = substitutions[DOCUMENTED_SCHEDULER_ADDRESS]
                example = example.replace(DOCUMENTED_SCHEDULER_ADDRESS, local_address)
            exec(example, {})
        elif "--dataset" in example:  # running it needs a download, so only parse the options
            Path("SUN397").mkdir(exist_ok=True)
            Path("hierarchy.tsv").touch()
            command_name, *arguments = example
            command_group.get_command(None, command_name).make_context(command_name, arguments)
        else:
            arguments = []
            for token in example:
                arguments += substitutions.get(token, [token])
            result = run_cli(*arguments)
            assert result.status == 0, result.err

    if any("--sort-into" in example for example in examples):
        assert len(list(Path("sorted").glob("*/*.png"))) == 24
        # The directories of `new` are the true labels.
        for path in Path("sorted").glob("[!_]*/*"):
            assert Path("new", path.relative_to("sorted")).exists()


def test_table_values_equal_defaults(method, make_method_classifier):
    expected = resolve_config(make_method_classifier())
    for name, value in parse_literal_defaults(method).items():
        assert resolve_config(make_method_classifier(**{name: value})) == expected, name


def test_table_values_reproduce_default_scores(method, make_method_classifier, tiles):
    images, labels = tiles
    default_classifier = make_method_classifier().fit(images[::2], labels[::2])
    explicit_classifier = make_method_classifier(**parse_literal_defaults(method))
    explicit_classifier.fit(images[::2], labels[::2])
    np.testing.assert_array_equal(
        explicit_classifier.decision_function(images[1::4]),
        default_classifier.decision_function(images[1::4]),
    )


def test_table_parameters_without_literal_default_take_effect(method, make_method_classifier):
    default_config = resolve_config(make_method_classifier())
    for name, cell in get_table_column(method).items():
        if cell in (parameter_table.SEVERAL, parameter_table.SELECTED):
            classifier = make_method_classifier(**{name: NON_DEFAULT_VALUES[name]})
            assert resolve_config(classifier) != default_config, name


def test_table_empty_cells_are_rejected(method, make_method_classifier, tiles):
    for name, cells in parameter_table.build_parameter_table().items():
        if cells[method]:
            continue
        if name in NON_DEFAULT_VALUES:
            value = NON_DEFAULT_VALUES[name]
        else:
            other_method_cell = next(filter(None, cells.values()))
            value = parse_cell(name, other_method_cell)
        with pytest.raises(ValueError, match=f"^{name} (has no effect|is not an option)"):
            make_method_classifier(**{name: value}).fit(*tiles)


def test_table_names_default_network(tiny_network, monkeypatch):
    requested_networks = []

    def resolve_to_local_file(network):  # the default network would be downloaded
        requested_networks.append(network)
        return str(tiny_network)

    monkeypatch.setattr(
        "skscene._vectorize.descriptors.network.resolve_source", resolve_to_local_file
    )
    resolve_config(skscene.SceneClassifier("network"))
    assert requested_networks == [get_table_column("network")["network"]]


def test_table_is_built_without_network_libraries(start_python):
    code = """
        import sys

        sys.path.append(sys.argv[1])
        sys.modules.update(onnx=None, onnxruntime=None, huggingface_hub=None)  # block the imports
        import parameter_table

        assert parameter_table.build_parameter_table()
    """
    process = start_python(code, EXTENSION_DIRECTORY)
    output, _ = process.communicate()
    assert process.returncode == 0, output


def test_diagram_vector_lengths(color_image):
    diagram = (ROOT / "doc/_static/steps.svg").read_text("utf-8")
    images = [color_image, color_image[::-1]]
    for method in ("fisher", "otc"):
        classifier = skscene.SceneClassifier(method, random_state=0)
        with pytest.warns(skscene.FallbackWarning, match="not calibrated"):
            classifier.fit(images, ["up", "down"])
        assert f"({classifier.transform(images[:1]).size},)" in diagram


def test_readme_matches_saved_results():
    readme = result_tables.README_PATH.read_text("utf-8")
    assert result_tables.replace_summary_table(readme, result_tables.load_results()) == readme
    assert result_tables.replace_summary_table(readme, {}) != readme


def test_version_is_consistent():
    version = skscene.__version__
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert pyproject["project"]["version"] == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n{version}\n---" in (ROOT / "doc/changelog.rst").read_text("utf-8")
