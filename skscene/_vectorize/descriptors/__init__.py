"""Descriptors: each converts an image to grids of local features."""

from collections.abc import Callable
from typing import Any

from skscene._vectorize.descriptors.band_statistics import BandStatistics
from skscene._vectorize.descriptors.base import Descriptor
from skscene._vectorize.descriptors.builtin import BuiltinDescriptor
from skscene._vectorize.descriptors.custom import FunctionDescriptor
from skscene._vectorize.descriptors.network import NetworkDescriptor

DescriptorChoice = str | Callable[..., Any]

# The descriptor records that a saved file may contain.
DESCRIPTORS: list[type[Descriptor]] = [
    BandStatistics,
    BuiltinDescriptor,
    FunctionDescriptor,
    NetworkDescriptor,
]


def make_descriptor(choice: DescriptorChoice, scales: tuple[float, ...]) -> Descriptor:
    if callable(choice):
        return FunctionDescriptor({}, scales, choice)
    return BuiltinDescriptor.from_name(choice, scales)
