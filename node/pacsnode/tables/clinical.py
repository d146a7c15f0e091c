"""A table of per-visit values, and which of its rows belongs to which study."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pacsnode.problems import UsageError
from pacsnode.tables.columns import KEY_NAMES, Columns, key_of, plain_name
from pacsnode.tables.sheets import read_sheet

Values = dict[str, float | str]

_NEEDED = "accession_number, study_uid, or both patient_id and study_date"


@dataclass(frozen=True)
class Visit:
    """What identifies a study. In a table's row, whatever is not given is empty."""

    accession: str = ""
    study_uid: str = ""
    patient_id: str = ""
    date: str = ""
    """YYYYMMDD."""

    @property
    def is_identified(self) -> bool:
        return bool(self.accession or self.study_uid or (self.patient_id and self.date))

    @property
    def name(self) -> str:
        """For messages."""
        return self.accession or self.study_uid or self.patient_id

    def describes(self, study: "Visit") -> bool:
        """Whether everything that this row states agrees with a study."""
        return all(value in ("", getattr(study, key)) for key, value in vars(self).items())


@dataclass(frozen=True)
class Row:
    line: int
    visit: Visit
    values: Values = field(default_factory=dict)


def read_clinical(path: Path) -> list[Row]:
    """Read a CSV or XLSX table. Column names become lower case, with underscores."""
    sheet = read_sheet(path, lambda line: _is_header(re.split(r"[,;\t|]", line)))
    top = next((index for index, row in enumerate(sheet.rows) if _is_header(row)), None)
    if top is None:
        raise UsageError(
            "bad_table", f"{path} has no header row that names a key.", f"It needs {_NEEDED}."
        )
    body = {
        line: row
        for line, row in enumerate(sheet.rows[top + 1 :], start=top + 2)
        if any(row) and row != sheet.rows[top] and not _is_total(row)
    }
    table = Columns(path, sheet.rows[top], body, sheet.delimiter)
    keys = {key: table.keys(key) for key in KEY_NAMES}
    columns = {name: table.values(name) for name in table.headers if name not in keys}
    rows = []
    for line in body:
        visit = Visit(**{key: each.get(line, "") for key, each in keys.items()})
        values = {name: each[line] for name, each in columns.items() if line in each}
        if values and visit.is_identified:
            rows.append(Row(line, visit, values))
        elif values:
            raise UsageError("bad_table", f"{path}, row {line} has no key.", f"Give it {_NEEDED}.")
    if not rows:
        raise UsageError("bad_table", f"{path} has no values below its header.")
    _check_unique(path, rows)
    return rows


def assign(rows: Iterable[Row], studies: Sequence[Visit]) -> tuple[dict[Visit, Values], list[Row]]:
    """Each study's values, and the rows that belong to no study or to more than one patient."""
    index: dict[tuple[str, str], list[Visit]] = {}
    for study in studies:
        for key in ("accession", "study_uid", "patient_id"):
            index.setdefault((key, getattr(study, key)), []).append(study)
    values: dict[Visit, Values] = {}
    unmatched = []
    for row in rows:
        key = next(k for k in ("study_uid", "accession", "patient_id") if getattr(row.visit, k))
        found = [s for s in index.get((key, getattr(row.visit, key)), []) if row.visit.describes(s)]
        if len({study.patient_id for study in found}) != 1:
            unmatched.append(row)
            continue
        for study in found:
            values[study] = values.get(study, {}) | row.values
    return values, unmatched


def _is_header(row: list[str]) -> bool:
    keys = {key: "given" for key in map(key_of, row) if key}
    return len(row) > 1 and Visit(**keys).is_identified


def _is_total(row: list[str]) -> bool:
    return plain_name(next(filter(None, row))) in ("total", "sum", "mean", "average")


def _check_unique(path: Path, rows: list[Row]) -> None:
    """Rows may share a key only if another tells them apart, as for two scans on one day."""
    seen: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        visit = row.visit
        keys = [("uid", visit.study_uid), ("accession", visit.accession)]
        for rank, key in enumerate([*keys, ("day", visit.patient_id, visit.date)]):
            if not all(key):
                continue
            for other in seen.setdefault(key, []):
                finer = (
                    (visit.study_uid, other.visit.study_uid),
                    (visit.accession, other.visit.accession),
                )
                if not any(a and b and a != b for a, b in finer[:rank]):
                    raise UsageError(
                        "bad_table",
                        f"{path}, rows {other.line} and {row.line} have the same key.",
                        "Keep one row for each study.",
                    )
            seen[key].append(row)
