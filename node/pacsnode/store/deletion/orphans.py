"""A patient's files that the index cannot name: those set aside, and those that a crash left."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from pydicom.filereader import read_partial
from pydicom.tag import Tag
from sqlalchemy import select

from pacsnode.store import Store
from pacsnode.store.index.tables import Base, Instance

PATH_COLUMNS = [
    Base.metadata.tables[table].c[column]
    for table, column in (
        ("region_files", "path"),
        ("former_region_files", "path"),
        ("set_aside", "path"),
        ("runs", "folder"),
        ("releases", "folder"),
    )
]
"""Where the index names a patient's file or folder, other than an instance."""
_HEAD_BYTES = 2**18
_ISSUER = Tag("IssuerOfPatientID")


@dataclass(frozen=True)
class Patient:
    """This key identifies a patient by ID and issuer."""

    id: str
    issuer: str


def find(store: Store, patient: Patient, study_uids: Sequence[str]) -> list[str]:
    """List the files outside the index whose content names the patient or one of the studies."""
    choices = b"|".join(re.escape(uid.encode()) for uid in study_uids)
    uids = re.compile(rb"(?<![\d.])(%b)(?!\.?\d)" % choices) if choices else None

    def is_theirs(path: Path) -> bool:
        if path.is_dir():
            return any(map(is_theirs, path.iterdir()))
        try:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
        except FileNotFoundError:  # scratch files come and go
            return False
        return bool(uids and uids.search(head)) or _patient_in(head) == patient

    return [str(path.relative_to(store.root)) for path in _candidates(store) if is_theirs(path)]


def _candidates(store: Store) -> Iterator[Path]:
    root = store.root
    yield from root.glob("set-aside/*")
    yield from (Path(folder, name) for folder, _, names in os.walk(store.scratch) for name in names)
    with store.reading() as session:
        named = {path for column in PATH_COLUMNS for path in session.scalars(select(column))}
    for pattern in ("regions/*", "runs/*/*", "releases/*/*"):
        yield from (path for path in root.glob(pattern) if str(path.relative_to(root)) not in named)
    for folder in root.glob("images/*"):
        in_folder = Instance.digest.between(folder.name, f"{folder.name}g")  # digests are hex
        with store.reading() as session:
            digests = set(session.scalars(select(Instance.digest).where(in_folder)))
        yield from (path for path in folder.glob("*") if path.stem not in digests)


def _patient_in(head: bytes) -> Patient | None:
    with suppress(Exception):  # damaged bytes make pydicom raise nearly anything
        header = read_partial(BytesIO(head), lambda tag, *_: tag > _ISSUER)
        return Patient(header.PatientID.strip(), (header.get("IssuerOfPatientID") or "").strip())
    return None
