"""A PET stack in the unit that its header states, with one decay reference."""

from dataclasses import replace

import numpy as np

from pacsnode.imaging.geometry import Floats
from pacsnode.imaging.pet import decay, plausibility, tracers
from pacsnode.imaging.pet.timing import CORRECT_IT
from pacsnode.imaging.stack import Conversion, Stack
from pacsnode.imaging.tags import Tags
from pacsnode.problems import Refused
from pacsnode.units import BQML, SUVBW

SUV_TYPES = {
    "BW": SUVBW,
    "LBM": "g/ml{SUVlbm}",
    "LBMJAMES128": "g/ml{SUVlbm(James128)}",
    "LBMJANMA": "g/ml{SUVlbm(Janma)}",
    "IBW": "g/ml{SUVibw}",
    "BSA": "cm2/ml{SUVbsa}",
}


def calibrate(stack: Stack) -> Stack:
    """Set a PET stack's traits and unit. If it has no unit, `unit_problem` says why."""
    tags = stack.tags
    traits = replace(
        stack.traits,
        tracer=tracers.tracer_of(tags),
        condition=tracers.condition_of(tags) or stack.traits.condition,
        attenuation_corrected=tracers.is_attenuation_corrected(tags),
    )
    stack = replace(stack, traits=traits)
    try:
        stack = _in_stated_unit(stack)
    except Refused as refusal:
        return replace(stack, unit=None, unit_problem=refusal.reason)
    doubts = plausibility.of_half_life(tags, traits.tracer)
    doubts += plausibility.of_decay_correction(stack, is_suv=stack.unit != BQML)
    return replace(stack, doubts=plausibility.about(stack, doubts))


def scaled(stack: Stack, gains: Floats | float, unit: str, conversion: Conversion) -> Stack:
    """Return a stack whose values are multiplied by `gains`, and so are in another unit."""
    return replace(
        stack,
        slopes=stack.slopes * gains,
        intercepts=stack.intercepts * gains,
        unit=unit,
        conversion=conversion,
    )


def check_agreement(stack: Stack, code: str, *keywords: str) -> None:
    """Refuse a stack whose first image does not speak for the rest."""
    for keyword in keywords:
        values = {frame.tags.get(keyword, ()) for row in stack.frames for frame in row}
        if len({Tags(value=value).numbers("value") or value for value in values}) > 1:
            raise Refused(code, f"Its images differ in {keyword}.", CORRECT_IT)


def _in_stated_unit(stack: Stack) -> Stack:
    tags = stack.tags
    units = tags.text("Units")
    check_agreement(stack, "mixed_units", "Units", "SUVType")
    if units in ("GML", "CM2ML"):
        # PS3.3 C.8.9.1.1.3: without an SUVType, g/ml means body weight.
        kind = "BSA" if units == "CM2ML" else tags.text("SUVType") or "BW"
        if kind not in SUV_TYPES or (kind == "BSA") != (units == "CM2ML"):
            raise Refused("no_suv_unit", f"Units is {units} with SUVType {kind}.", CORRECT_IT)
        return scaled(stack, 1, SUV_TYPES[kind], Conversion(1, {"Units": units, "SUVType": kind}))
    if not units and stack.unit in SUV_TYPES.values():
        return scaled(stack, 1, str(stack.unit), Conversion(1, {"Units": str(stack.unit)}))
    if units == "BQML" or (not units and stack.unit == BQML):
        return _in_becquerels(stack, 1.0, Conversion(1, {"Units": "BQML"}))
    if units == "CNTS":
        by_weight = tags.text("SUVType") in ("", "BW")
        philips = _philips(stack, "PhilipsSUVScaleFactor", "(7053,1000)")
        if by_weight and philips:
            return scaled(stack, philips[0], SUVBW, philips[1])
        if philips := _philips(stack, "PhilipsActivityScaleFactor", "(7053,1009)"):
            return _in_becquerels(stack, *philips)
    raise Refused(
        "no_suv_unit",
        f"Units is {units or 'empty'}, which is no activity concentration.",
        "Send a quantitative reconstruction.",
    )


def _philips(stack: Stack, keyword: str, tag: str) -> tuple[Floats, Conversion] | None:
    factors = np.array([[frame.tags.number(keyword) or 0 for frame in row] for row in stack.frames])
    if factors.min() <= 0:
        return None
    first = float(factors[0, 0])
    return factors, Conversion(first, {"Units": "CNTS", f"Philips {tag}": f"{first:g}"})


def _in_becquerels(stack: Stack, gains: Floats | float, conversion: Conversion) -> Stack:
    reference = decay.common_reference(stack)
    basis = conversion.basis | {"DecayCorrection": decay.correction(stack.tags)}
    if reference.moment:
        basis["Decay reference"] = str(reference.moment)
        stack = replace(stack, decay_reference=reference.moment.time)
    stack = replace(stack, decay_problem=reference.problem)
    return scaled(stack, gains * reference.gains, BQML, Conversion(conversion.factor, basis))
