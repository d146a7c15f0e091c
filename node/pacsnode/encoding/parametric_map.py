"""A map as a floating-point Parametric Map."""

import highdicom
import numpy as np
from highdicom.sr import CodedConcept
from pydicom import Dataset

from pacsnode.encoding import common, source_images
from pacsnode.encoding.report import RESEARCH_USE, Report
from pacsnode.imaging.writing import item
from pacsnode.sdk import ParametricMap


def encode_map(report: Report, parametric: ParametricMap) -> Dataset:
    """Encode the slices of a map that have values, with zero where a voxel has none."""
    stack, title = report.stack(parametric.on), parametric.title or parametric.name
    known = np.isfinite(parametric.values)
    occupied = np.flatnonzero(known.any(axis=(1, 2)))
    slices = range(occupied[0], occupied[-1] + 1)
    values = np.where(known[slices], parametric.values[slices], 0).astype(np.float32)
    low, high = float(values.min()), float(values.max())
    mapping = highdicom.pm.RealWorldValueMapping(
        lut_label=common.long_string(parametric.name, 16),
        lut_explanation=common.long_string(title),
        unit=common.unit_code(parametric.unit),
        value_range=(low, high),
        slope=1.0,
        intercept=0.0,
        quantity_definition=common.private_code(parametric.name, title),
    )
    dataset = highdicom.pm.ParametricMap(
        source_images=source_images.slice_stand_ins(stack, slices),
        pixel_array=values,
        contains_recognizable_visual_features=False,
        real_world_value_mappings=[mapping],
        voi_lut_transformations=[
            highdicom.VOILUTTransformation(
                window_center=(low + high) / 2,
                window_width=(high - low) or 1.0,
                voi_lut_function="LINEAR_EXACT",
            )
        ],
        content_label="RESEARCH",
        content_description=RESEARCH_USE,
        **common.identity(report, "map", parametric.name, stack),
    )
    _put_in_ascending_order(dataset)
    dataset.SharedFunctionalGroupsSequence[0].FrameAnatomySequence = [
        item(
            AnatomicRegionSequence=[CodedConcept.from_code(source_images.anatomy_of(stack))],
            FrameLaterality="U",
        )
    ]
    source_images.refer_to_sources(dataset, stack, [-1] * len(slices))
    return dataset


def _put_in_ascending_order(dataset: Dataset) -> None:
    """Sort the frames up the normal. dcmqi assumes that order, and mirrors any other."""
    frames = list(dataset.PerFrameFunctionalGroupsSequence)
    orientation = dataset.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0]
    normal = np.cross(*np.array(orientation.ImageOrientationPatient, float).reshape(2, 3))
    positions = [groups.PlanePositionSequence[0].ImagePositionPatient for groups in frames]
    order = np.argsort(np.array(positions, float) @ normal)
    planes = np.frombuffer(dataset.FloatPixelData, "<f4").reshape(len(frames), -1)
    dataset.FloatPixelData = planes[order].tobytes()
    dataset.PerFrameFunctionalGroupsSequence = [frames[index] for index in order]
    for number, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence, start=1):
        groups.FrameContentSequence[0].DimensionIndexValues = number
