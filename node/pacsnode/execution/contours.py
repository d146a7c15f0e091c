"""The facts on which a result's review depends: its failed checks, and its contours by content."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pacsnode.imaging.geometry import Floats, Grid, Mask, bounding_box
from pacsnode.matching.job import Job, digest, drawing_id
from pacsnode.problems import Problem
from pacsnode.sdk import Case, Findings, Landmark, Region, Segment


@dataclass(frozen=True)
class ContourFacts:
    """These facts identify a region, landmark or segment. Two that share an ID are the same."""

    label: str
    ids: list[str]
    """One ID hashes its voxels or point. If it was supplied, another is its place in its file."""
    is_automatic: bool


@dataclass(frozen=True)
class FindingsFacts:
    """These facts are all that the node needs of the findings to decide on a hold."""

    failed_checks: list[str]
    contours: list[ContourFacts]


def facts_of(findings: Findings, case: Case, job: Job) -> FindingsFacts:
    """Collect the facts of a result. A contour that the plugin only names counts too."""
    segments = {
        segment.label: (segment, _voxels_id(segment.mask, _grid_of(segment, case)))
        for segment in findings.segments
    }
    contours = list(_supplied(case, job, segments))
    known = {key for contour in contours for key in contour.ids}
    contours += [
        ContourFacts(label, [key], label in findings.automatic)
        for label, (_, key) in segments.items()
        if key not in known
    ]
    named = {contour.label for contour in contours if contour.is_automatic}
    made = [key for segment, key in segments.values() if case.is_automatic(segment.origin)]
    contours += [
        ContourFacts(name, [digest(made)] if made else [], True)
        for name in findings.automatic
        if name not in named
    ]
    return FindingsFacts([check.message for check in findings.failed_checks], contours)


def _supplied(
    case: Case, job: Job, segments: dict[str, tuple[Segment, str]]
) -> Iterator[ContourFacts]:
    bound = job.binding.regions | job.binding.landmarks
    opened: dict[str, Sequence[Region | Landmark]] = {**case.regions, **case.landmarks}
    for name, drawings in opened.items():
        for drawing, source in zip(drawings, bound[name], strict=True):
            ids = [drawing_id(source.file, source.number)]
            if not isinstance(drawing, Region):
                ids.append(_position_id(drawing.point_mm))
            elif drawing.label in segments and segments[drawing.label][0].origin == drawing.origin:
                ids.append(segments[drawing.label][1])
            else:
                with suppress(Problem):  # the analysis has not used it on this grid
                    mask = drawing.rasterise(case.primary.grid).mask
                    ids += [_voxels_id(mask, case.primary.grid)] if mask.any() else []
            yield ContourFacts(drawing.label, ids, case.is_automatic(drawing.origin))


def _grid_of(segment: Segment, case: Case) -> Grid:
    return (case.stacks[segment.on] if segment.on else case.primary).grid


def _voxels_id(mask: Mask, grid: Grid) -> str:
    """Hash a mask by where it lies in the patient, so that further slices do not change its ID."""
    box = bounding_box(mask)
    corners = [[axis.start for axis in box], [axis.stop - 1 for axis in box]]
    return _position_id(grid.to_patient(corners), np.packbits(mask[box]).tobytes())


def _position_id(points_mm: Floats, content: bytes = b"") -> str:
    hundredths = np.rint(np.asarray(points_mm) * 100).astype("<i8")
    return hashlib.sha256(hundredths.tobytes() + content).hexdigest()[:24]
