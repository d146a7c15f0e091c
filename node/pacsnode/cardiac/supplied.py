"""Contours that a person drew or corrected, and the phase that they were drawn on."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from pacsnode import sdk


def masks(regions: Mapping[str, sdk.Region], grid: sdk.Grid) -> tuple[sdk.Mask, sdk.Mask]:
    """Give the cavity and the wall. Without a cavity of its own, it is what the wall encloses."""
    wall = regions["myocardium"].on(grid)
    if not wall.any():
        raise sdk.Refused(
            "empty_region",
            f"The myocardium in {regions['myocardium'].source.name} holds no voxel of the images.",
            "Draw it on the short-axis slices.",
        )
    if "cavity" not in regions:
        return np.array([ndimage.binary_fill_holes(plane) for plane in wall]) & ~wall, wall
    cavity = regions["cavity"].on(grid)
    if cavity.any() and wall[cavity].mean() > 0.9:  # the wall was given as its outer outline
        return cavity, wall & ~cavity
    return cavity & ~wall, wall


def phase_of(region: sdk.Region, cine: sdk.Stack) -> int | None:
    """Give the phase of the images that a region refers to, if it singles one out."""
    if region.source.instance is None:
        return None
    places = {
        (frame.instance.uid, frame.index + 1): (phase, index)
        for phase, frames in enumerate(cine.frames)
        for index, frame in enumerate(frames)
    }
    references = _references(region.source.instance.header(), region.number)
    drawn = {places[reference] for reference in references if reference in places}
    most_on_a_slice = max(Counter(index for _, index in drawn).values(), default=0)
    if 1 < most_on_a_slice < len(cine.frames):
        raise sdk.Refused(
            "several_phases",
            f"The {region.label} in {region.source.name} is drawn on several phases.",
            "Export the end-diastolic contours alone.",
        )
    if most_on_a_slice != 1:
        return None
    return Counter(phase for phase, _ in sorted(drawn)).most_common(1)[0][0]


def _references(dataset: Dataset, number: int) -> Iterator[tuple[str, int]]:
    """Yield the frames that one segment or ROI refers to.

    The lists at the top of a file may name every phase.
    """
    images = [
        image
        for roi in dataset.get("ROIContourSequence", [])
        if roi.get("ReferencedROINumber") == number
        for contour in roi.get("ContourSequence", [])
        for image in contour.get("ContourImageSequence", [])
    ]
    for groups in dataset.get("PerFrameFunctionalGroupsSequence", []):
        segments = groups.get("SegmentIdentificationSequence", [])
        if all(segment.get("ReferencedSegmentNumber") == number for segment in segments):
            for derivation in groups.get("DerivationImageSequence", []):
                images += derivation.get("SourceImageSequence", [])
    for image in images:
        for frame in np.ravel(image.get("ReferencedFrameNumber") or 1):
            yield str(image.get("ReferencedSOPInstanceUID")), int(frame)
