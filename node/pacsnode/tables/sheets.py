"""The cells of a CSV or XLSX file, as text."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import charset_normalizer

from pacsnode.problems import UsageError

MOST_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Sheet:
    rows: list[list[str]]
    delimiter: str | None
    """None for a workbook, whose numbers come with a decimal point whatever it shows."""
    is_one_of_several: bool = False


def read_sheet(path: Path, is_table_line: Callable[[str], object], name: str = "") -> Sheet:
    """The first line that passes the test picks the dialect or the sheet; titles may precede it."""
    name = name or str(path)
    if not path.is_file():
        raise UsageError("no_such_path", f"{name} does not exist.")
    if path.stat().st_size > MOST_BYTES:
        raise UsageError("too_large", f"{name} is larger than {MOST_BYTES >> 20} MB.")
    try:
        if name.lower().endswith((".xlsx", ".xlsm")):
            return _workbook_sheet(path, is_table_line)
        return _text_sheet(path, is_table_line)
    except Exception as error:  # openpyxl lets through whatever its ZIP and XML readers raise
        raise UsageError(
            "bad_table", f"{name} is not a table ({error}).", "Save it as CSV or XLSX."
        ) from error


def _text_sheet(path: Path, is_table_line: Callable[[str], object]) -> Sheet:
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise ValueError("it is not text")
    lines = io.StringIO(str(text).lstrip("\ufeff"), newline="").readlines()
    sample = next(filter(is_table_line, lines), "a,b")
    without_values = re.sub(r'"[^"]*"|\d,\d[\dE+-]*(?=\s*([;\t|]|$))', "x", sample)
    delimiter = csv.Sniffer().sniff(without_values, ",;\t|").delimiter
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return Sheet([[cell.replace("\0", "").strip() for cell in row] for row in rows], delimiter)


def _workbook_sheet(path: Path, is_table_line: Callable[[str], object]) -> Sheet:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 16 * MOST_BYTES:
            raise ValueError("it unpacks to more than 1 GB")
    import openpyxl  # slow to import, and every analysis imports this module

    tables = []
    with path.open("rb") as file:
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows = [[_text(c.value, c.number_format) for c in row] for row in sheet.iter_rows()]
            if any(is_table_line(",".join(row)) for row in rows):
                tables.append(rows)
    return Sheet(tables[0] if tables else [], None, len(tables) > 1)


def _text(value: object, number_format: str | None) -> str:
    if isinstance(value, datetime):
        return value.date().isoformat()
    if isinstance(value, int | float) and re.search(r'0 ?%(?!")', number_format or ""):
        return f"{100 * value:.12g}%"  # the cell holds a hundredth of what it shows
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        if abs(value) >= 1e15:  # a spreadsheet keeps 15 digits
            return f"{value:.14E}"
        zeros = len(number_format) if number_format and set(number_format) == {"0"} else 0
        return f"{int(value):0{zeros}}"
    return "" if value is None else str(value).strip()
