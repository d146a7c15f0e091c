"""A list of accession numbers, as a text editor or a spreadsheet saves it."""

import re
from pathlib import Path

from pacsnode.problems import UsageError
from pacsnode.tables import cells
from pacsnode.tables.csv_xlsx import read_sheet

_HEADING = re.compile(r"acc(ession)?[\s_.-]*(number|num|no|nr|#)?s?\.?", re.IGNORECASE)


def read_accessions(path: Path, encoding: str | None = None) -> list[str]:
    """Read the one column, or the one headed "accession". Repeats and closing totals go."""
    sheet = read_sheet(path, lambda row: any(map(_HEADING.fullmatch, row)), encoding=encoding)
    if sheet.has_other_sheets:
        raise UsageError("bad_list", f"{path} has several sheets.", "Keep only the list.")
    rows = [(line, row) for line, row in enumerate(sheet.rows, start=1) if any(row)]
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
    found = []
    for line, row in rows[start + 1 :]:
        text = "".join(row[column : column + 1])
        if text and not _HEADING.fullmatch(text):
            found.append(checked(cells.identifier(text), f"{path}, line {line}"))
        elif not (text or cells.is_total_label(next(filter(None, row)))):
            message = f"{path}, line {line} has no accession number."
            raise UsageError("bad_list", message, "Add it, or delete the line.")
    while found and cells.is_total_label(found[-1]):
        found.pop()
    if not found:
        raise UsageError("bad_list", f"{path} holds no accession number.")
    return list(dict.fromkeys(found))


def checked(text: str, where: str) -> str:
    """Give an ID without its padding. An empty one would match every study."""
    text = text.strip()
    if fault := cells.identifier_fault(text):
        raise UsageError("bad_list", f"{where}: {text[:70]!r} {fault[0]}.", fault[1])
    if not (0 < len(text) <= 64 and text.isprintable()) or "\\" in text:
        action = "It needs 1 to 64 printable characters, and no backslash."
        raise UsageError("bad_list", f"{where}: {text[:70]!r} cannot be looked up.", action)
    return text


def checked_uid(text: str) -> str:
    """Return a typed UID without its padding, or refuse text that is not one."""
    text = text.strip()
    if not re.fullmatch(r"\d[\d.]{0,63}", text, re.ASCII):
        raise UsageError("bad_option", f"{text[:70]!r} is no UID, which has digits and dots only.")
    return text
