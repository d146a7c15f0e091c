"""The columns of a clinical table, as keys, dates, numbers or text."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from pacsnode.problems import UsageError
from pacsnode.tables import cells

KEY_NAMES = {
    "accession": r"accession(_?(number|no|nr))?",
    "study_uid": r"study_?(instance_?)?uid",
    "patient_id": r"patient_?id|mrn",
    "date": r"((study|scan|exam)_?)?date",
}


def plain_name(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")


def key_of(text: str) -> str | None:
    return next(
        (key for key, each in KEY_NAMES.items() if re.fullmatch(each, plain_name(text))), None
    )


class Columns:
    """Reads whole columns, since a cell's neighbours often settle how it is meant."""

    def __init__(
        self, path: Path, header: list[str], body: Mapping[int, list[str]], delimiter: str | None
    ) -> None:
        self._path = path
        names = [key_of(text) or plain_name(text) for text in header]
        self.headers = {name: text for name, text in zip(names, header, strict=True) if name}
        for name, count in Counter(filter(None, names)).items():
            if count > 1:
                raise UsageError("bad_table", f"{path} has {count} columns named {name}.")
        self._cells: dict[str, dict[int, str]] = {name: {} for name in names}
        width = max(index + 1 for index, name in enumerate(names) if name)
        # An unquoted decimal comma shifts a row's values, even if it pushes out only an empty cell.
        usual = max(len(header), min(map(len, body.values()), default=0))
        for line, row in body.items():
            if any(row[width:]) or (delimiter == "," and len(row) > usual):
                raise UsageError(
                    "bad_table",
                    f"{path}, row {line} has more cells than the header.",
                    "Name the column, or put quotes round values that contain the delimiter.",
                )
            for name, text in zip(names, row, strict=False):
                if not cells.is_missing(text):
                    self._cells[name][line] = text
        self._delimiter = delimiter
        texts = [t for n, c in self._cells.items() if n not in KEY_NAMES for t in c.values()]
        self._marks = cells.decimal_marks(texts)

    def _error(self, line: int, name: str, problem: str, action: str) -> UsageError:
        where = f"{self._path}, row {line}, column {self.headers[name]}"
        return UsageError("bad_table", f"{where}: {self._cells[name][line]!r} {problem}.", action)

    def keys(self, name: str) -> dict[int, str]:
        texts = self._cells.get(name, {})
        if name == "date":
            return self._dates(texts)
        for line, text in texts.items():
            if re.fullmatch(r"\d[.,]\d+[eE]\+\d+", text):
                problem = "is an identifier that a spreadsheet has rounded"
                raise self._error(line, name, problem, "Enter the column again as text.")
        return {line: cells.identifier(text) for line, text in texts.items()}

    def _dates(self, texts: dict[int, str]) -> dict[int, str]:
        readings = {line: cells.dates(text) for line, text in texts.items()}
        # 3 Jan 2024 and 13.1.2024 say nothing of how someone else meant 3/1/2024.
        telling = (each for line, each in readings.items() if re.match(r"\d+[/-]\d", texts[line]))
        certain = {order for each in telling if len(each) == 1 for order in each}
        found = {}
        for line, each in readings.items():
            days = {day for order, day in each.items() if order in certain} or set(each.values())
            if len(days) != 1:
                problem = "can be day or month first" if days else "is not a date with a full year"
                raise self._error(line, "date", problem, "Write dates as 2024-01-31.")
            found[line] = f"{days.pop():%Y%m%d}"
        return found

    def values(self, name: str) -> dict[int, float | str]:
        unit = cells.unit_in(self.headers[name])
        parts = {line: cells.split_unit(text) for line, text in self._cells[name].items()}
        marks = cells.decimal_marks([text for text, _ in parts.values()]) or self._marks
        numbers = {line: self._number(line, name, each[0], marks) for line, each in parts.items()}
        words = [line for line, value in numbers.items() if value is None]
        if 2 * len(words) > len(parts) and not unit:
            return dict(self._cells[name])
        if words:
            raise self._error(words[0], name, "is not a number", "Correct it, or leave it empty.")
        for line, (_, own) in parts.items():
            if own not in ("", unit):
                problem = "has a unit that the header does not name"
                raise self._error(line, name, problem, "Use one unit, and end the header with it.")
        return {line: value for line, value in numbers.items() if value is not None}

    def _number(self, line: int, name: str, text: str, marks: set[cells.Mark]) -> float | None:
        if not cells.reads_two_ways(text):
            readings = (cells.truth(text), cells.number(text, "."), cells.number(text, ","))
            return next((value for value in readings if value is not None), None)
        if "." in text and (
            self._delimiter is None or (self._delimiter != ";" and "," not in marks)
        ):
            return cells.number(text, ".")
        if len(marks) == 1:
            return cells.number(text, next(iter(marks)))
        problem = "can have a decimal or a thousands separator"
        raise self._error(line, name, problem, "Write it with none, or with another decimal place.")
