"""Standard names for common measurements, so that every plugin codes them alike."""

from pydicom.sr.coding import Code

from pacsnode.imaging.stack import Role, Stack
from pacsnode.units import ARBITRARY, HOUNSFIELD, SUVBW

__all__ = ["ARBITRARY", "MAXIMUM", "MEAN", "MEDIAN", "MINIMUM", "VOLUME", "quantity_of", "unit_of"]

VOLUME = Code("118565006", "SCT", "Volume")
MINIMUM = Code("255605001", "SCT", "Minimum")
MEDIAN = Code("373099004", "SCT", "Median")
MEAN = Code("373098007", "SCT", "Mean")
MAXIMUM = Code("56851009", "SCT", "Maximum")

_QUANTITIES = {
    SUVBW: Code("126401", "DCM", "SUVbw"),
    HOUNSFIELD: Code("112031", "DCM", "Attenuation Coefficient"),
}
_RELAXATION = {
    Role.T1_MAP: Code("113063", "DCM", "T1"),
    Role.T1_MAP_POST: Code("113063", "DCM", "T1"),
    Role.T2_MAP: Code("113065", "DCM", "T2"),
}


def quantity_of(stack: Stack) -> Code | None:
    """Give the code of the quantity that a stack's values are, if there is one."""
    if stack.role in _RELAXATION:
        return _RELAXATION[stack.role]
    if stack.modality == "MR":
        return Code("110852", "DCM", "MR signal intensity")
    return _QUANTITIES.get(stack.unit or "")


def unit_of(stack: Stack) -> str:
    """Give the UCUM unit of a stack's values. It is arbitrary if the stack states none."""
    return stack.unit or ARBITRARY
