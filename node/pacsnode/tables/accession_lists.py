"""A list of accession numbers, as a text editor or a spreadsheet saves it."""

import codecs
import csv
import io
import re
from pathlib import Path

from pacsnode.problems import UsageError
from pacsnode.tables.cells import identifier
from pacsnode.tables.sheets import MOST_BYTES, read_sheet

_HEADING = re.compile(r"acc(ession)?[ _.-]*(number|num|no|nr|#)?s?\.?", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


def read_accessions(path: Path) -> list[str]:
    """From the one column, or the one headed "accession". Repeats are dropped."""
    rows = [(line, row) for line, row in enumerate(_rows(path), start=1) if any(row)]
    headings = (
        (index, column)
        for index, (_, row) in enumerate(rows)
        for column, cell in enumerate(row)
        if _HEADING.fullmatch(cell)
    )
    start, column = next(headings, (-1, None))
    if column is None:
        filled = {index for _, row in rows for index, cell in enumerate(row) if cell}
        if len(filled) > 1:
            action = 'Give one number to a line, or head their column "accession".'
            raise UsageError("bad_list", f"{path} has several columns.", action)
        column = min(filled, default=0)
    cells = [(line, row[column]) for line, row in rows[start + 1 :] if any(row[column:][:1])]
    if not cells:
        raise UsageError("bad_list", f"{path} holds no accession number.")
    found = (checked(identifier(c), f"{path}, line {line}") for line, c in cells)
    return list(dict.fromkeys(found))


def checked(text: str, where: str) -> str:
    """An ID without its padding. An empty one would match every study."""
    if _ROUNDED.fullmatch(text := text.strip()):
        action = "Format the column as text, and enter the numbers again."
        raise UsageError("bad_list", f"{where}: a spreadsheet has rounded it to {text}.", action)
    if not (0 < len(text) <= 64 and text.isprintable()) or "\\" in text:
        action = "It needs 1 to 64 printable characters, and no backslash."
        raise UsageError("bad_list", f"{where}: {text[:70]!r} cannot be looked up.", action)
    return text


def checked_uid(text: str) -> str:
    if not re.fullmatch(r"\d[\d.]{0,63}", text := text.strip(), re.ASCII):
        raise UsageError("bad_option", f"{text[:70]!r} is no UID, which has digits and dots only.")
    return text


def _rows(path: Path) -> list[list[str]]:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        sheet = read_sheet(path, lambda line: line.strip(","))
        if sheet.is_one_of_several:
            raise UsageError("bad_list", f"{path} has several sheets.", "Keep only the list.")
        return sheet.rows
    with path.open("rb") as file:
        text = _decoded(file.read(MOST_BYTES + 1))
    if "\0" in text or len(text) > MOST_BYTES:
        raise UsageError("bad_list", f"{path} is not a list.", "Save it as text, CSV or XLSX.")
    # The heading's line settles the delimiter, since a name below it may hold any.
    unquoted = re.sub(r'"([^"\n]*)"', lambda cell: re.sub("[\t;,]", " ", cell[1]), text)
    sample = next(filter(_is_headed, unquoted.splitlines()), unquoted)
    delimiter = next((each for each in "\t;" if each in sample), ",")
    try:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise UsageError("bad_list", f"{path} is not a list ({error}).") from None


def _is_headed(line: str) -> bool:
    return any(_HEADING.fullmatch(cell.strip()) for cell in re.split("[\t;,]", line))


def _decoded(data: bytes) -> str:
    """Too short for guessing by statistics. These are what Windows writes."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
