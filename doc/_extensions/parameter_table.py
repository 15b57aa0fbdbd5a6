"""Build the table of each method's default parameters, without opening a network.

This module does not import Sphinx, so that the tests can use it without the extra ``doc``.
"""

from skscene._vectorize.parameters import DESCRIPTOR_OPTIONS, PARAMETERS, is_applicable
from skscene.classifier._config import METHODS

# The page describes the other methods relative to these.
TABULATED_METHODS = ("fisher", "network", "otc", "sr-lsr", "sr-lsr-paper")
# Only the estimator's docstring describes these parameters.
OMITTED_PARAMETERS = ("search", "resize", "min_size", "color", "augment", "calibrate")

SEVERAL = "several"  # the method uses several values, which the cell does not list
SELECTED = "selected"  # training selects the value


def _list_branch_defaults(name, branch):
    """List the values of the parameter `name` in one branch. The list is empty if it has none."""
    descriptor = branch.descriptor
    if name == "descriptor":
        return [descriptor.name]
    if name == "encoding":
        return [branch.encoding_name]
    if name == "weights":
        return [branch.weight]
    if name == "scales":
        return list(descriptor.scales)
    if name in DESCRIPTOR_OPTIONS:
        if name not in descriptor.option_names:
            return []
        if name == "step" and descriptor.steps:
            return list(descriptor.steps)
        return [descriptor.options[name]]
    owners = (descriptor, branch.encoding)
    return [getattr(owner, name) for owner in owners if hasattr(owner, name)]


def _list_defaults(name, config, solver):
    """List the values of the parameter `name` in the solver, the preprocessing or the branches."""
    if name == "svm":
        return [solver.name]
    for owner in (solver, config.preprocessing):
        if hasattr(owner, name):
            return [getattr(owner, name)]
    return [value for branch in config.branches for value in _list_branch_defaults(name, branch)]


def _format_value(value):
    if value is None:
        return SELECTED
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)


def _format_cell(name, method):
    """Format the default of the parameter `name`, or return "" if `method` does not take it."""
    config = method.encoder_config
    solver = method.solvers[0].apply_parameters({}, config)
    components = config.list_components() | solver.list_components(config)
    if not is_applicable(name, None, components):
        return ""
    values = _list_defaults(name, config, solver)
    if not values:
        raise ValueError(f"no default was found for {name!r}; add it to _list_defaults")
    if len(set(values)) == 1:
        return _format_value(values[0])
    if name in ("scales", "step"):  # a list of these would not mean one value for each descriptor
        return SEVERAL
    return ", ".join(map(_format_value, values))


def build_parameter_table():
    """Return ``{parameter: {method: cell}}``, without parameters that no tabulated method takes."""
    table = {}
    for name in PARAMETERS:
        if name in OMITTED_PARAMETERS:
            continue
        cells = {method: _format_cell(name, METHODS[method]) for method in TABULATED_METHODS}
        if any(cells.values()):
            table[name] = cells
    return table
