"""Masks and points as an RT Structure Set."""

from collections.abc import Mapping
from typing import Any

import contourpy
import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.uid import RTStructureSetStorage

from pacsnode.imaging.geometry import Mask
from pacsnode.imaging.writing import item
from pacsnode.sdk.phantom.series import Scanner, Series, stamp

_STUDY_REFERENCE = "1.2.840.10008.3.1.2.3.1"


def write_structures(
    scanner: Scanner, on: Series, masks: Mapping[str, Mask], points_mm: Mapping[str, ArrayLike]
) -> Dataset:
    """Write an RTSTRUCT with the outlines of masks, and with points, on a series."""
    frame = scanner.study["FrameOfReferenceUID"]
    contours = {label: _outlines(on, mask) for label, mask in masks.items()}
    contours |= {label: [_contour("POINT", [point])] for label, point in points_mm.items()}
    numbered = list(enumerate(contours, start=1))
    images: dict[str, list[Dataset]] = {}
    for image in on.by_slice.values():
        images.setdefault(image.SeriesInstanceUID, []).append(_reference(image))
    study = item(
        ReferencedSOPClassUID=_STUDY_REFERENCE,
        ReferencedSOPInstanceUID=scanner.study["StudyInstanceUID"],
        RTReferencedSeriesSequence=[
            item(SeriesInstanceUID=uid, ContourImageSequence=references)
            for uid, references in images.items()
        ],
    )
    return scanner.new_instance(
        scanner.new_series(RTStructureSetStorage, "RTSTRUCT", "Phantom truth", scanner.start)
        | stamp("StructureSet", scanner.start)
        | {
            "StructureSetLabel": "Truth",
            "OperatorsName": "",
            "ReferencedFrameOfReferenceSequence": [
                item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
            ],
            "StructureSetROISequence": [
                item(
                    ROINumber=number,
                    ROIName=label,
                    ReferencedFrameOfReferenceUID=frame,
                    ROIGenerationAlgorithm="AUTOMATIC",
                )
                for number, label in numbered
            ],
            "ROIContourSequence": [
                item(ReferencedROINumber=number, ContourSequence=contours[label])
                for number, label in numbered
            ],
            "RTROIObservationsSequence": [
                item(
                    ObservationNumber=number,
                    ReferencedROINumber=number,
                    RTROIInterpretedType="",
                    ROIInterpreter="",
                )
                for number, _ in numbered
            ],
        }
    )


def _outlines(on: Series, mask: Mask) -> list[Dataset]:
    contours = []
    for index in np.flatnonzero(mask.any(axis=(1, 2))):
        tracer = contourpy.contour_generator(z=np.pad(mask[index], 1).astype(float))
        for line in tracer.lines(0.5):
            columns, rows = np.asarray(line)[:-1].T - 1
            points = on.grid.to_patient(np.stack([np.full_like(rows, index), rows, columns], -1))
            contours.append(_contour("CLOSED_PLANAR", points))
            contours[-1].ContourImageSequence = [_reference(on.by_slice[int(index)])]
    return contours


def _contour(kind: str, points_mm: Any) -> Dataset:
    return item(
        ContourGeometricType=kind,
        NumberOfContourPoints=len(points_mm),
        ContourData=[f"{value:.4f}" for value in np.ravel(points_mm)],
    )


def _reference(image: Dataset) -> Dataset:
    return item(
        ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID
    )
