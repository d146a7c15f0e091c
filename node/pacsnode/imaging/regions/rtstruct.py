"""Regions and landmarks from an RT Structure Set."""

from collections import defaultdict
from functools import partial
from itertools import chain, count

import numpy as np
from pydicom import Dataset

from pacsnode.imaging.geometry import SAME_PLACE_MM, Floats, Grid, Mask
from pacsnode.imaging.instances import Instance
from pacsnode.imaging.regions import raster
from pacsnode.imaging.regions.region import (
    FARTHEST_MM,
    Landmark,
    Region,
    Source,
    check_unique,
    origin_of,
    source_name,
)
from pacsnode.problems import Refused

_ON_SLICE = 0.25
"""How far from a slice a contour drawn on it may be, as a share of the spacing."""
_MOST_PIXELS_ACROSS = 1024


def read_rtstruct(instance: Instance) -> list[Region | Landmark]:
    dataset = instance.header()
    rois = dataset.get("StructureSetROISequence", [])
    outlined = dataset.get("ROIContourSequence", [])
    check_unique("ROI", numbers := [int(roi.ROINumber) for roi in rois])
    check_unique("the contours of ROI", (int(item.ReferencedROINumber) for item in outlined))
    spare_numbers = count(max(numbers, default=0) + 1)
    contours = {int(item.ReferencedROINumber): item for item in outlined}
    observations = {
        int(item.ReferencedROINumber): item for item in dataset.get("RTROIObservationsSequence", [])
    }
    found: list[Region | Landmark] = []
    for number, roi in zip(numbers, rois, strict=True):
        drawn, observed = contours.get(number, Dataset()), observations.get(number, Dataset())
        label = str(roi.get("ROIName") or f"ROI {number}").strip()
        frame = str(roi.get("ReferencedFrameOfReferenceUID", ""))
        items = defaultdict(list)
        for item in drawn.get("ContourSequence", []):
            items[item.get("ContourGeometricType")].append(item)
        closed = items["CLOSED_PLANAR"] + items["CLOSEDPLANAR_XOR"]
        source = _source(instance, dataset, frame, closed + items["POINT"])
        person = observed.get("ROIInterpreter") or dataset.get("OperatorsName")
        origin = origin_of(roi.get("ROIGenerationAlgorithm", ""), person, instance)
        if closed:
            colour = [int(value) % 256 for value in drawn.get("ROIDisplayColor") or ()]
            found.append(
                Region(
                    label,
                    number,
                    source,
                    frame,
                    origin,
                    partial(_rasterise, label, closed, source.series_uids),
                    kind=observed.get("RTROIInterpretedType") or "",
                    colour=(colour[0], colour[1], colour[2]) if len(colour) == 3 else None,
                )
            )
        for item, own in zip(items["POINT"], chain([number], spare_numbers), strict=False):
            found.append(Landmark(label, own, source, frame, origin, _points(label, item)[0]))
    return found


def _source(instance: Instance, dataset: Dataset, frame: str, contours: list[Dataset]) -> Source:
    series = {
        str(each.SeriesInstanceUID)
        for reference in dataset.get("ReferencedFrameOfReferenceSequence", [])
        if not frame or reference.get("FrameOfReferenceUID") == frame
        for study in reference.get("RTReferencedStudySequence", [])
        for each in study.get("RTReferencedSeriesSequence", [])
        if each.get("SeriesInstanceUID")
    }
    images = {
        str(image.get("ReferencedSOPInstanceUID"))
        for contour in contours
        for image in contour.get("ContourImageSequence", [])
    }
    return Source(
        instance.path,
        source_name("RTSTRUCT", instance),
        instance,
        frozenset(series),
        frozenset(images),
        created=f"{dataset.get('StructureSetDate', '')}{dataset.get('StructureSetTime', '')}",
        predecessors=frozenset(
            str(each.get("ReferencedSOPInstanceUID"))
            for each in dataset.get("PredecessorStructureSetSequence", [])
        ),
    )


def _points(label: str, contour: Dataset) -> Floats:
    try:
        # The raw text, since pydicom would make an object of every coordinate.
        text = contour.get_item("ContourData").value.strip(b" \0")
        points = np.array(text.split(b"\\"), dtype=float).reshape(-1, 3)
    except (AttributeError, ValueError):
        points = np.array([np.nan])
    if not (np.abs(points) < FARTHEST_MM).all():
        raise Refused(
            "bad_region", f"A contour of {label} is not a list of points.", "Export it again."
        )
    return points


def _rasterise(
    label: str, contours: list[Dataset], drawn_on: frozenset[str], grid: Grid
) -> tuple[Mask, float]:
    # A contour that was exported twice would cancel itself.
    unique = {points.tobytes(): points for points in (_points(label, each) for each in contours)}
    polygons = [points for points in unique.values() if len(points) >= 3]
    if not polygons:
        return np.zeros(grid.shape, bool), 1.0
    imaged = [each for each in polygons if grid.covers(each).any()]
    elsewhere = bool(drawn_on and grid.series_uids and drawn_on.isdisjoint(grid.series_uids))
    if _are_slices_of(imaged, grid, elsewhere):
        return _on_slices(imaged, grid), _coverage(polygons, grid)
    own = _own_grid(label, polygons, grid)
    return raster.resample(_on_slices(polygons, own), own, own.thickness_mm, grid)


def _are_slices_of(polygons: list[Floats], grid: Grid, drawn_elsewhere: bool) -> bool:
    """Whether each plane of contours stands for just one of the grid's slices."""
    heights = [each @ grid.normal for each in polygons]
    slack_mm = _ON_SLICE * grid.spacing_mm[0]
    if any(
        np.abs(each - grid.offsets_mm[:, None]).max(axis=1).min() > slack_mm for each in heights
    ):
        return False
    gaps_mm = np.diff(np.sort([each.mean() for each in heights]))
    gaps_mm = gaps_mm[gaps_mm > 4 * SAME_PLACE_MM]
    if not len(gaps_mm):
        return True
    # Planes of a finer series would cancel on one slice; those of a coarser one would leave gaps.
    is_finer = gaps_mm.max() <= 2 * slack_mm
    is_coarser = drawn_elsewhere and gaps_mm.min() > 1.5 * grid.spacing_mm[0]
    return not (is_finer or is_coarser)


def _on_slices(polygons: list[Floats], grid: Grid) -> Mask:
    by_slice = defaultdict(list)
    for polygon in polygons:
        index = grid.to_index(polygon)
        by_slice[round(index[:, 0].mean())].append(index[:, 1:])
    mask = np.zeros(grid.shape, bool)
    for number, outlines in by_slice.items():
        mask[number] = raster.fill(outlines, (grid.rows, grid.columns))
    return mask


def _coverage(polygons: list[Floats], grid: Grid) -> float:
    """The share of the outline that was imaged; one missing slice of hundreds still counts."""
    # An outline that follows the edge of the image is within it.
    shrunk = [each + 0.02 * (each.mean(axis=0) - each) for each in polygons]
    shares = [grid.covers(each).mean() for each in shrunk]
    return float(min(np.mean(shares), 1 if all(shares) else 0.98))


def _own_grid(label: str, polygons: list[Floats], target: Grid) -> Grid:
    """A fine grid in the contours' own planes, for contours that were drawn on other images."""
    spread = np.concatenate([each - each.mean(axis=0) for each in polygons])
    across, down, _ = np.linalg.svd(spread.T @ spread)[2]
    normal = np.cross(across, down)
    if np.abs(spread @ normal).max() > 0.5:
        raise Refused(
            "bad_region",
            f"The contours of {label} do not lie in parallel planes.",
            "Export it on the slices of one series.",
        )
    offsets = np.sort([each.mean(axis=0) @ normal for each in polygons])
    offsets = offsets[np.diff(offsets, prepend=-np.inf) > 4 * SAME_PLACE_MM]
    if len(offsets) == 1:
        raise Refused(
            "bad_region",
            f"{label} has one contour, off the slices of these images, and so no thickness.",
            "Draw it on these images.",
        )
    flat = np.concatenate(polygons) @ np.array([down, across]).T
    pixel_mm = max(min(target.spacing_mm) / 4, np.ptp(flat, axis=0).max() / _MOST_PIXELS_ACROSS)
    rows, columns = (np.ptp(flat, axis=0) / pixel_mm + 2).astype(int)
    origins = np.outer(offsets, normal) + flat.min(axis=0) @ np.array([down, across])
    spacing_mm = float(np.quantile(np.diff(offsets), 0.5, method="lower"))
    return Grid(origins, across, down, (pixel_mm, pixel_mm), rows, columns, spacing_mm)
