"""Which input a matrix file is for, and which case."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from pacsnode.config import suggest
from pacsnode.imaging.input_files import File
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import UsageError
from pacsnode.sdk import MatrixInput
from pacsnode.tables.clinical import Row, Visit
from pacsnode.tables.matrices import SUFFIXES, Rows, read_matrix


def _inputs(profiles: Iterable[Profile]) -> dict[str, tuple[str, MatrixInput]]:
    """By their own names, and by those of the inputs that they stand in for."""
    return {
        alias: (name, spec)
        for profile in profiles
        for name, spec in profile.inputs.items()
        if isinstance(spec, MatrixInput)
        for alias in filter(None, (name, spec.instead_of))
    }


def read_named(
    given: Mapping[str, str], profiles: Iterable[Profile], encoding: str | None
) -> dict[str, Rows]:
    """The matrices of `--matrix INPUT=FILE`, by input."""
    inputs, read = _inputs(profiles), {}
    for alias, path in given.items():
        if alias not in inputs:
            hint = suggest(alias, list(inputs)) if inputs else "Switch on a profile that takes one."
            raise UsageError("bad_option", f"No profile takes a matrix {alias}.", hint)
        name, spec = inputs[alias]
        read[name] = read_matrix(Path(path).expanduser(), spec, encoding=encoding)
    return read


def read_cases(
    files: Iterable[File], profile: Profile, encoding: str | None
) -> dict[str, dict[str, Rows]]:
    """The matrices among files named like ID_stress.csv or ID/stress.csv, by ID and input."""
    inputs, cases = _inputs([profile]), dict[str, dict[str, Rows]]()
    pattern = re.compile(rf"(?:(.+?)[ _.-])?({'|'.join(map(re.escape, inputs))})", re.IGNORECASE)
    for file in files if inputs else ():
        path = PurePath(file.name)
        found = path.suffix.lower() in SUFFIXES and pattern.fullmatch(path.stem)
        if not found or path.name.startswith((".", "~$")):  # what macOS and Excel leave behind
            continue
        name, spec = inputs[found[2].lower()]
        case = cases.setdefault(case_id := found[1] or path.parent.name, {})
        if name in case:
            raise UsageError("bad_matrix", f"{file.name} is a second {name} of {case_id}.")
        case[name] = read_matrix(file.path, spec, file.name, encoding)
    return cases


def visit_named(case_id: str, tables: Iterable[Sequence[Row]]) -> Visit:
    """All that the tables say about the visit with this accession number, UID or patient ID."""
    known: dict[str, str] = {}
    for visit in (row.visit for rows in tables for row in rows):
        if case_id in (visit.accession, visit.study_uid, visit.patient_id):
            for key, value in vars(visit).items():
                if value and known.setdefault(key, value) != value:
                    raise UsageError(
                        "bad_matrix",
                        f"The tables have several visits for the matrices of {case_id}.",
                        "Name the files by accession number.",
                    )
    return Visit(**known or {"accession": case_id})
