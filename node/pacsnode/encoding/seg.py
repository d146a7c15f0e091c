"""Segments as a BINARY Segmentation, which more PACS accept than a label map."""

from collections.abc import Sequence

import highdicom
import numpy as np
from highdicom.color import CIELabColor
from highdicom.seg import SegmentDescription
from pydicom import Dataset
from pydicom.sr.coding import Code

from pacsnode.encoding import common, source_images
from pacsnode.encoding.report import RESEARCH_USE, Report
from pacsnode.imaging.regions.seals import Seal, Voxels
from pacsnode.imaging.stack import Stack
from pacsnode.sdk import Segment

_UNSPECIFIED_FAMILY = Code("261665006", "SCT", "Unknown")


def encode_seg(report: Report, stack: Stack, segments: Sequence[Segment]) -> Dataset:
    """Encode the segments that lie on one stack, and seal each of them."""
    slices = np.flatnonzero(np.any([segment.mask.any(axis=(1, 2)) for segment in segments], axis=0))
    masks = np.empty((len(segments), len(slices), *stack.grid.shape[1:]), bool)
    for mask, segment in zip(masks, segments, strict=True):
        mask[:] = segment.mask[slices]
    dataset = highdicom.seg.Segmentation(
        source_images=source_images.slice_stand_ins(stack, slices),
        pixel_array=np.moveaxis(masks.view(np.uint8), 0, -1),
        segmentation_type="BINARY",
        segment_descriptions=[
            _describe(report, number, segment) for number, segment in enumerate(segments, start=1)
        ],
        content_label="RESEARCH",
        content_description=RESEARCH_USE,
        **common.identity(report, "SEG", on=stack),
    )
    source_images.unshare(dataset, "SegmentIdentificationSequence")
    numbers = (
        groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        for groups in dataset.PerFrameFunctionalGroupsSequence
    )
    times = [segments[number - 1].time for number in numbers]
    source_images.refer_to_sources(dataset, stack, [-1 if time is None else time for time in times])
    dataset.ContributingEquipmentSequence = [
        common.algorithm_equipment(report, Seal.of(item, Voxels.of(segment.mask, stack.grid)).text)
        for item, segment in zip(dataset.SegmentSequence, segments, strict=True)
    ]
    return dataset


def _label(number: int, label: str) -> str:
    """Fit a label into 64 bytes. A cut one ends in its number, as long ones often start alike."""
    if len(label.encode()) <= 64:
        return common.long_string(label)
    return f"{common.long_string(label, 56)}... {number}"


def _describe(report: Report, number: int, segment: Segment) -> SegmentDescription:
    origin = segment.origin
    # A contour from a file that does not say how it was made passes as drawn.
    kind = "MANUAL" if origin.method == "unknown" else origin.method.upper()
    algorithm = highdicom.AlgorithmIdentificationSequence(
        name=common.long_string(origin.program or "unknown")
        if origin.supplied
        else report.analysis,
        family=_UNSPECIFIED_FAMILY,
        version="unknown" if origin.supplied else report.version,
    )
    return SegmentDescription(
        segment_number=number,
        segment_label=_label(number, segment.label),
        segmented_property_category=segment.category,
        segmented_property_type=segment.kind,
        algorithm_type=kind,
        algorithm_identification=None if kind == "MANUAL" else algorithm,
        tracking_id=common.free_text(segment.label),
        tracking_uid=common.tracking_uid(report, segment.label),
        display_color=CIELabColor.from_rgb(*report.colour(segment)),
    )
