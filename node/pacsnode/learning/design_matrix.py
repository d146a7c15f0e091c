"""Rows of values as a matrix. Fit it on a training fold only, or the test fold leaks in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from pacsnode.sdk import Floats
from pacsnode.sdk.cohort import Value

__all__ = ["DesignColumn", "DesignMatrix", "Row", "level_of"]

Row = Mapping[str, Value]

LEAST_PER_LEVEL = 3
"""Rarer text tells a model nothing, and may be a note that names a patient."""

_SAME_FINDING = (("-", "negative", "neg"), ("+", "positive", "pos"))
"""A table with no plus cannot hold a minus, which would be a missing value. It can hold a word."""


class DesignColumn(BaseModel):
    """A number, or one level of a category, with its mean and SD in training."""

    name: str
    level: str | None = None
    mean: float
    scale: float

    @property
    def title(self) -> str:
        """Give the column's name for a report, with its level if it has one."""
        return self.name if self.level is None else f"{self.name}: {self.level}"


class DesignMatrix(BaseModel):
    """How rows of numbers and categories become a standardised matrix. A model stores it."""

    columns: list[DesignColumn]
    levels: dict[str, list[str]]

    @classmethod
    def fit(cls, rows: Sequence[Row], names: Sequence[str]) -> Self:
        """Learn the columns from training rows.

        A category's commonest level is the reference. What does not vary is left out.
        """
        columns, levels = [], {}
        for name in names:
            values = [row[name] for row in rows if name in row]
            encodings: dict[str | None, Floats] = {}
            if any(isinstance(value, str) for value in values):
                counts = Counter(map(level_of, values))
                common = (level for level, count in counts.items() if count >= LEAST_PER_LEVEL)
                levels[name] = sorted(common, key=lambda level: (-counts[level], level))
                for level in levels[name][1:]:
                    encodings[level] = np.array(
                        [level_of(value) == level for value in values], float
                    )
            elif values:
                encodings[None] = np.array(values, float)
            columns += [
                DesignColumn(name=name, level=level, mean=encoded.mean(), scale=encoded.std())
                for level, encoded in encodings.items()
                if np.ptp(encoded) > 0
            ]
        return cls(columns=columns, levels=levels)

    @property
    def names(self) -> list[str]:
        """List the names of the values that the matrix is made from."""
        return list(dict.fromkeys(column.name for column in self.columns))

    def continuous(self, rows: Sequence[Row]) -> list[str]:
        """Give the names that are numbers with more than two values among `rows`."""
        numbers = (name for name in self.names if name not in self.levels)
        return [name for name in numbers if len({row[name] for row in rows if name in row}) > 2]

    def matrix(self, rows: Sequence[Row]) -> Floats:
        """Give the standardised matrix.

        A missing value becomes the training mean, so ask `lacks` before scoring.
        """
        matrix = np.zeros((len(rows), len(self.columns)))
        for index, column in enumerate(self.columns):
            for at, row in enumerate(rows):
                value = row.get(column.name)
                if value is not None:
                    number = (
                        value
                        if column.level is None
                        else self._level(column.name, value) == column.level
                    )
                    if not isinstance(number, str):
                        matrix[at, index] = (number - column.mean) / column.scale
        return matrix

    def lacks(self, row: Row) -> list[str]:
        """Give the names for which a row has no value of a kind that training saw."""
        return [
            name
            for name in self.names
            if name not in row
            or (
                self._level(name, row[name]) not in self.levels[name]
                if name in self.levels
                else isinstance(row[name], str)
            )
        ]

    def _level(self, name: str, value: Value) -> str:
        """Give a value's level, under the word or sign that the training table had for it."""
        level = level_of(value)
        spellings = next((group for group in _SAME_FINDING if level in group), ())
        return next((word for word in (level, *spellings) if word in self.levels[name]), level)


def level_of(value: Value) -> str:
    """Give the category that a value stands for, whatever its case or number format."""
    return value.casefold() if isinstance(value, str) else f"{value:g}"
