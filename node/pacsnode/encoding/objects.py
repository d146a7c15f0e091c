"""One release: every object of a result, written to a folder."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pacsnode.encoding import common
from pacsnode.encoding.maps import encode_map
from pacsnode.encoding.pages.secondary_capture import draw_pages, encode_pages
from pacsnode.encoding.report import Report
from pacsnode.encoding.seg import encode_seg
from pacsnode.encoding.sr import SegmentPlace, encode_sr
from pacsnode.imaging.regions.seg import seal_of
from pacsnode.sdk import drawing


@dataclass(frozen=True)
class Encoded:
    kind: str
    """seg, map, sr or page."""
    file_name: str
    sop_class: str
    sop_uid: str
    series_uid: str
    study_uid: str


def write_objects(report: Report, folder: Path) -> list[Encoded]:
    """Write the DICOM objects, each before those that refer to it, and the pages as PNG too."""
    folder.mkdir(parents=True, exist_ok=True)
    sheets = draw_pages(report)
    with ThreadPoolExecutor(1) as pool:  # compressing does not hold the interpreter's lock
        pictures = pool.map(drawing.png, sheets)
        written = _write(report, _encode(report, sheets), folder)
    for number, picture in enumerate(pictures, start=1):
        (folder / f"page-{number:02}.png").write_bytes(picture)
    return written


def _encode(report: Report, sheets: list[NDArray[np.uint8]]) -> dict[str, list[Dataset]]:
    segs: list[Dataset] = []
    places: dict[str, SegmentPlace] = {}
    for stack in dict.fromkeys(report.stacks.values()):
        if segments := [
            each for each in report.findings.segments if report.stack(each.on) is stack
        ]:
            segs.append(encode_seg(report, stack, segments))
            places |= {each.label: (each, segs[-1], n) for n, each in enumerate(segments, start=1)}
    maps = [encode_map(report, each) for each in report.findings.maps]
    return {
        "seg": segs,
        "map": maps,
        "sr": [encode_sr(report, places, segs + maps)],
        "page": encode_pages(report, sheets),
    }


def _write(report: Report, datasets: dict[str, list[Dataset]], folder: Path) -> list[Encoded]:
    # A viewer looks for an overlay in the study of its images, which need not be the run's.
    homes = {each.instances[0].study_uid: each for each in reversed([*report.stacks.values()])}
    written = []
    for kind, members in datasets.items():
        for number, dataset in enumerate(members, start=1):
            source = homes.get(dataset.StudyInstanceUID, report.stack()).instances[0].header()
            common.finish(dataset, report, source, seal_of(dataset) if kind == "seg" else "")
            name = f"{kind}-{number:02}.dcm"
            dataset.save_as(folder / name, enforce_file_format=True)
            uids = dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID
            written.append(Encoded(kind, name, *map(str, (*uids, dataset.StudyInstanceUID))))
    return written
