"""MR images, named and split into series as each vendor does it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from numpy.typing import NDArray
from pydicom.uid import MRImageStorage

from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.stack import Role
from pacsnode.imaging.writing import decimals
from pacsnode.sdk.phantom.series import Scanner, Series, Vendor, stamp

BREATH_HOLD = timedelta(seconds=20)
_HEARTBEAT_MS = 900


@dataclass(frozen=True)
class _Style:
    description: str
    attributes: dict[str, Any] = field(default_factory=dict)
    series_per_slice: bool = False


def _type(*words: str) -> dict[str, Any]:
    return {"ImageType": list(words)}


_CONTRAST = {"ContrastBolusAgent": "Gadobutrol"}
_SEQUENCES: dict[Role, dict[str, Any]] = {
    Role.MR: {"ScanningSequence": "SE", "EchoTime": 12, "RepetitionTime": 500},
    Role.T2_WEIGHTED: {"ScanningSequence": "SE", "EchoTime": 70, "RepetitionTime": 1800},
    Role.LGE: {"ScanningSequence": ["GR", "IR"], "InversionTime": 280, **_CONTRAST},
    Role.T1_MAP_POST: _CONTRAST,
}
_SIEMENS_MAP = _type("DERIVED", "PRIMARY", "OTHER", "MOCO")
_GE_MAP = _type("DERIVED", "SECONDARY", "PROCESSED")
_STYLES: dict[Vendor, dict[Role, _Style]] = {
    "siemens": {
        Role.MR: _Style("t1_tse_tra"),
        Role.CINE: _Style("cine_tf2d_retro_sax", series_per_slice=True),
        Role.T2_WEIGHTED: _Style("t2_tirm_db_sax", series_per_slice=True),
        Role.LGE: _Style("DE_high-res_sax_MAG"),
        Role.T1_MAP: _Style("T1Map_LongT1_MOCO_T1", _SIEMENS_MAP, series_per_slice=True),
        Role.T1_MAP_POST: _Style("T1Map_ShortT1_MOCO_T1", _SIEMENS_MAP, series_per_slice=True),
        Role.T2_MAP: _Style(
            "T2Map_TrueFISP_MOCO_T2",
            _SIEMENS_MAP | {"RescaleSlope": 0.1, "RescaleIntercept": 0, "RescaleType": "ms"},
            series_per_slice=True,
        ),
    },
    "ge": {
        Role.MR: _Style("Ax T1 FSE"),
        Role.CINE: _Style("SA FIESTA BH"),
        Role.T2_WEIGHTED: _Style("SA T2 Triple IR"),
        Role.LGE: _Style("MAG:SA 2D MDE"),
        Role.T1_MAP: _Style("T1 Map: SA MOLLI", _GE_MAP),
        Role.T1_MAP_POST: _Style("T1 Map: SA MOLLI", _GE_MAP),
        Role.T2_MAP: _Style("T2 Map: SA", _GE_MAP),
    },
    "philips": {
        Role.MR: _Style("T1W_TSE"),
        Role.CINE: _Style("sBTFE_BH SA", _type("ORIGINAL", "PRIMARY", "M_FFE", "M", "FFE")),
        Role.T2_WEIGHTED: _Style("T2W_STIR_BB SA"),
        Role.LGE: _Style(
            "PSIR_TFE_BH SA",
            _type("ORIGINAL", "PRIMARY", "M_IR", "M", "IR") | {"InversionTime": ""},
        ),
        Role.T1_MAP: _Style("MOLLI SA", _type("ORIGINAL", "PRIMARY", "T1 MAP", "T1")),
        Role.T1_MAP_POST: _Style("MOLLI SA", _type("ORIGINAL", "PRIMARY", "T1 MAP", "T1")),
        Role.T2_MAP: _Style("mGraSE SA", _type("ORIGINAL", "PRIMARY", "T2 MAP", "T2")),
    },
}


def write_mr(
    scanner: Scanner, values: NDArray[Any], grid: Grid, role: Role, tesla: float, start: datetime
) -> Series:
    """Write MR images from `values`, which is indexed by phase, slice, row and column."""
    style, series = _STYLES[scanner.vendor][role], Series(grid)
    common = {
        "ScanningSequence": "GR",
        "SequenceVariant": "NONE",
        "ScanOptions": "",
        "MRAcquisitionType": "2D",
        "EchoTime": 1.5,
        "RepetitionTime": 3.2,
        "EchoTrainLength": 1,
        "MagneticFieldStrength": tesla,
    }
    if role is not Role.MR:
        common |= {"ScanOptions": "CG", "BodyPartExamined": "HEART", "TriggerTime": 700}
    common |= _SEQUENCES.get(role, {}) | style.attributes
    header: dict[str, Any] = {}
    for count, index in enumerate(scanner.slice_order(grid)):
        acquired = start + count * BREATH_HOLD if role is not Role.MR else start
        if style.series_per_slice or not header:
            header = scanner.new_series(MRImageStorage, "MR", style.description, acquired)
        for phase, volume in enumerate(values):
            own: dict[str, Any] = stamp("Acquisition", acquired)
            if role is Role.CINE:
                own["TriggerTime"] = decimals([phase * _HEARTBEAT_MS / len(values)])
                own["CardiacNumberOfImages"] = len(values)
            stored = volume[index] / style.attributes.get("RescaleSlope", 1)
            scanner.new_image(series, index, stored, header | common | own)
    return series
