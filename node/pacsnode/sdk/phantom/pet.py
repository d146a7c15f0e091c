"""PET images, static or dynamic, decay-corrected to the start of the scan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.uid import PositronEmissionTomographyImageStorage
from pydicom.valuerep import format_number_as_ds

from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.writing import decimals, item
from pacsnode.sdk.phantom.series import Scanner, Series, stamp

_NUCLIDES = {
    "FDG": (6586.2, "77004003", "^18^Fluorine"),
    "Rb-82": (75.45, "79197006", "^82^Rubidium"),
}
_PHILIPS_BQML_PER_COUNT = 2.5


@dataclass(frozen=True)
class Injection:
    """The tracer, dose and time of an injection."""

    tracer: str
    dose_bq: float
    time: datetime

    @property
    def half_life_s(self) -> float:
        """The half-life of the tracer's nuclide."""
        return _NUCLIDES[self.tracer][0]

    def left_bq(self, moment: datetime) -> float:
        """Give the activity that is left of the dose at a moment."""
        return self.dose_bq * math.exp2(-(moment - self.time).total_seconds() / self.half_life_s)


def write_pet(
    scanner: Scanner,
    activity_bq_ml: NDArray[Any],
    grid: Grid,
    durations_s: Sequence[float],
    injection: Injection,
    start: datetime,
    description: str,
) -> Series:
    """Write PET images from an array that is indexed by frame, slice, row and column."""
    series, vendor = Series(grid), scanner.vendor
    header = scanner.new_series(PositronEmissionTomographyImageStorage, "PT", description, start)
    header |= _acquisition(injection, grid, len(durations_s), vendor)
    starts_s = np.cumsum([0, *durations_s])
    for frame, (volume, duration_s) in enumerate(zip(activity_bq_ml, durations_s, strict=True)):
        reference_s = starts_s[frame] + (0 if vendor == "ge" else duration_s / 2)
        timing = stamp("Acquisition", start + timedelta(seconds=float(starts_s[frame]))) | {
            "ActualFrameDuration": round(1000 * duration_s),
            "FrameReferenceTime": decimals([1000 * reference_s]),
        }
        for index in scanner.slice_order(grid):
            values = volume[index] / (_PHILIPS_BQML_PER_COUNT if vendor == "philips" else 1)
            slope = format_number_as_ds(float(np.abs(values).max() or 1) / 32767)
            own = {"RescaleSlope": slope, "ImageIndex": frame * grid.shape[0] + index + 1}
            image = scanner.new_image(series, index, values / float(slope), header | timing | own)
            del image.PatientPosition  # PET gives the orientation as codes
            if vendor == "ge":
                block = image.private_block(0x0009, "GEMS_PETD_01", create=True)
                block.add_new(0x0D, "DT", f"{start:%Y%m%d%H%M%S}.00")
            elif vendor == "philips":
                block = image.private_block(0x7053, "Philips PET Private Group", create=True)
                block.add_new(0x09, "DS", str(_PHILIPS_BQML_PER_COUNT))
    return series


def _acquisition(injection: Injection, grid: Grid, frames: int, vendor: str) -> dict[str, Any]:
    half_life_s, code, nuclide = _NUCLIDES[injection.tracer]
    given = item(
        Radiopharmaceutical=injection.tracer,
        RadiopharmaceuticalStartTime=f"{injection.time:%H%M%S}",
        RadionuclideTotalDose=decimals([injection.dose_bq]),
        RadionuclideHalfLife=half_life_s,
        RadionuclideCodeSequence=[
            item(CodeValue=code, CodingSchemeDesignator="SCT", CodeMeaning=nuclide)
        ],
    )
    if vendor == "siemens":
        given.RadiopharmaceuticalStartDateTime = f"{injection.time:%Y%m%d%H%M%S}"
    return {
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "Units": "CNTS" if vendor == "philips" else "BQML",
        "CountsSource": "EMISSION",
        "SeriesType": ["DYNAMIC" if frames > 1 else "STATIC", "IMAGE"],
        "CorrectedImage": ["DECY", "ATTN", "SCAT", "DTIM", "RAN", "NORM"],
        "DecayCorrection": "START",
        "DecayFactor": 1,
        "CollimatorType": "NONE",
        "NumberOfSlices": grid.shape[0],
        "RescaleIntercept": 0,
        "RadiopharmaceuticalInformationSequence": [given],
        "PatientOrientationCodeSequence": [],
        "PatientGantryRelationshipCodeSequence": [],
    } | ({"NumberOfTimeSlices": frames} if frames > 1 else {})
