"""Two conveniences for building data sets."""

from collections.abc import Iterable
from typing import Any

from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds


def item(**attributes: Any) -> Dataset:
    """Make a data set from attributes by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """Write numbers as Decimal Strings, which hold 16 characters at most."""
    return [format_number_as_ds(round(float(value), 10)) for value in values]
