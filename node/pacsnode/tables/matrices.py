"""Matrices of numbers in CSV, XLSX and NPY files."""

import re
from pathlib import Path

import numpy as np

from pacsnode.problems import UsageError
from pacsnode.sdk import MatrixInput
from pacsnode.tables import cells
from pacsnode.tables.sheets import MOST_BYTES, read_sheet

SUFFIXES = (".csv", ".tsv", ".xlsx", ".npy")

Rows = list[list[float]]
_Cell = tuple[int, int, str]
"""Row and column as a spreadsheet counts them, and the text."""


def read_matrix(path: Path, spec: MatrixInput, name: str = "") -> Rows:
    """The matrix of a file, without title or labels. `name` is the file as the user knows it."""
    name = name or str(path)
    texts = _array_rows(path, name) if name.lower().endswith(".npy") else _rows(path, name, spec)
    table = _body(texts)
    shape = len(table), len(table[0]) if table else 0
    if shape not in spec.shapes:
        wanted = " or ".join(f"{rows} × {columns}" for rows, columns in spec.shapes)
        hint = "Swap its rows and columns." if shape[::-1] in spec.shapes else ""
        raise _bad(f"{name} has {shape[0]} rows of {shape[1]} values, not {wanted}.", hint)
    mark = _decimal_mark([text for row in table for _, _, text in row], spec, name)
    return [[_value(cell, mark, spec, name) for cell in row] for row in table]


def _array_rows(path: Path, name: str) -> list[list[str]]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # the header is parsed as Python, with any of its errors
        raise _bad(f"{name} is not a NumPy array of numbers ({error}).") from error
    if array.ndim != 2 or array.dtype.kind not in "fiu" or array.size > MOST_BYTES >> 8:
        raise _bad(f"{name} holds {array.dtype} of shape {array.shape}, not a matrix.")
    return [[np.format_float_positional(float(value)) for value in row] for row in array]


def _rows(path: Path, name: str, spec: MatrixInput) -> list[list[str]]:
    fewest = min(min(shape) for shape in spec.shapes)

    def has_numbers(line: str) -> bool:
        return len(re.findall(r"\d\"?\s*([,;\t|]|$)", line)) >= fewest

    sheet = read_sheet(path, has_numbers, name)
    if sheet.is_one_of_several:
        raise _bad(f"{name} has numbers on several sheets.", "Save each as a file of its own.")
    return sheet.rows


def _body(texts: list[list[str]]) -> list[list[_Cell]]:
    """Without blank margins, titles above, and a row or column of labels."""
    filled = [(r, c) for r, row in enumerate(texts) for c, text in enumerate(row) if text]
    counts = np.bincount([r for r, _ in filled], minlength=1)
    top = int(np.argmax(counts > counts.max() / 2))
    rows = [r for r, count in enumerate(counts) if count and r >= top]
    columns = sorted({c for r, c in filled if r >= top})
    table = [
        [(r + 1, c + 1, "".join(texts[r][c : c + 1])) for c in range(columns[0], columns[-1] + 1)]
        for r in rows
    ]
    if len(table) > 2 and _are_labels(table[0][1:]):
        table = table[1:]
    if len(table) > 2 and _are_labels([row[0] for row in table]):
        table = [row[1:] for row in table]
    return table


def _are_labels(line: list[_Cell]) -> bool:
    """Words, or whole numbers that count up or down."""
    texts = [text for _, _, text in line]
    if all(text.isdecimal() for text in texts):
        steps = set(np.diff([float(text) for text in texts]))
        return len(steps) == 1 and steps != {0}
    numbers = (cells.number(text, mark) for text in texts for mark in (".", ","))
    return all(each is None for each in numbers) and not any(map(cells.is_missing, texts))


def _decimal_mark(texts: list[str], spec: MatrixInput, name: str) -> cells.Mark:
    if marks := cells.decimal_marks(texts):
        # The odd cell out is then refused by its place.
        return max(marks, key=lambda mark: (sum(mark in text for text in texts), mark))
    unclear = next(filter(cells.reads_two_ways, texts), "")
    if unclear and (spec.maximum is None or spec.maximum >= 1000):
        raise _bad(f"In {name}, {unclear} can be read two ways.", "Save it as XLSX or NPY.")
    return "," if "," in unclear else "."


def _value(cell: _Cell, mark: cells.Mark, spec: MatrixInput, name: str) -> float:
    row, column, text = cell
    value = cells.number(text, mark)
    if value is None:
        fault = "has no value" if cells.is_missing(text) else f"is {text[:20]!r}, not a number"
    elif spec.minimum is not None and value < spec.minimum:
        fault = f"is {value:g}, below {spec.minimum:g}"
    elif spec.maximum is not None and value > spec.maximum:
        fault = f"is {value:g}, above {spec.maximum:g}"
    elif mark == "," and "." in text and "," not in text:
        fault = f"is {text}, among numbers with a decimal comma"
    elif mark == "." and "," in text and "." not in text:
        fault = f"is {text}, among numbers with a decimal point"
    else:
        return value
    raise _bad(f"{name}: row {row}, column {column} {fault}.")


def _bad(message: str, action: str = "") -> UsageError:
    return UsageError("bad_matrix", message, action)
