"""A run's result as files to take away."""

import csv
import io
import zipfile
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw

from pacsnode.execution import results
from pacsnode.problems import UsageError
from pacsnode.states import Status
from pacsnode.store import Store, audit, integrity
from pacsnode.store.export import inert
from pacsnode.store.index.tables import Run
from pacsnode.store.lookup import find_run

Kind = Literal["zip", "csv", "pdf"]

_COLUMNS = "region", "name", "value", "unit", "modality"
_STRIP = 44


def pages(store: Store, run: Run) -> list[Path]:
    """List the report pages of a run's latest release."""
    return sorted((store.root / run.releases[-1].folder).glob("page-*.png")) if run.releases else []


def download(store: Store, run_id: int, kind: Kind, by: str) -> bytes:
    """Give the DICOM objects as a ZIP, the measurements as CSV, or the pages as one PDF."""
    with store.reading() as session:
        run = find_run(session, run_id)
        if not run.releases:
            raise UsageError("no_such_result", f"Run {run_id} is {run.status}, with no result.")
        folder = str(run.folder) if kind == "csv" else run.releases[-1].folder
        integrity.require(store, integrity.files_of(store, folder))
        content = {"zip": _objects, "csv": _measurements, "pdf": _report}[kind](store, run)
    with store.writing() as session:
        audit.record(session, "downloaded", by, find_run(session, run_id), format=kind)
    return content


def _objects(store: Store, run: Run) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for stored in run.releases[-1].objects:
            archive.write(store.root / stored.path, stored.file_name)
    return buffer.getvalue()


def _measurements(store: Store, run: Run) -> bytes:
    found = results.summary_in(store.root / str(run.folder))["measurements"]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_COLUMNS, *([inert(row[key]) for key in _COLUMNS] for row in found)])
    return text.getvalue().encode("utf-8-sig")


def _report(store: Store, run: Run) -> bytes:
    first, *rest = (_with_state(Image.open(path), run) for path in pages(store, run))
    options = {"resolution": 130, "quality": 95, "subsampling": 0, "title": f"Run {run.id}"}
    buffer = io.BytesIO()
    first.save(buffer, "PDF", save_all=True, append_images=rest, **options)
    return buffer.getvalue()


def _with_state(page: Image.Image, run: Run) -> Image.Image:
    """Add a strip with the run's status. The page itself does not show a later rejection."""
    is_void = run.status not in (Status.COMPLETE, Status.HELD)
    text = f"Run {run.id}" + (f" is {run.status}. Do not use this result." if is_void else "")
    ground, ink = ("#ff8d7d", "black") if is_void else ("#1a212b", "#9aa7b6")
    sheet = Image.new("RGB", (page.width, page.height + _STRIP), ground)
    sheet.paste(page)
    middle = page.width / 2, page.height + _STRIP / 2
    ImageDraw.Draw(sheet).text(middle, text, ink, anchor="mm", font_size=_STRIP / 2)
    return sheet
