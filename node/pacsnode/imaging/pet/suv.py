"""Standardised uptake values by body weight, from any unit that allows them."""

from pacsnode.imaging.pet import decay
from pacsnode.imaging.pet.activity import SUV_TYPES, check_agreement, scaled
from pacsnode.imaging.stack import Conversion, Stack
from pacsnode.imaging.tags import Tags
from pacsnode.problems import Needs, Problem, Refused
from pacsnode.units import BQML, SUVBW

_ONE_PER_SCAN = (
    "PatientWeight",
    "RadionuclideTotalDose",
    "RadionuclideHalfLife",
    "RadiopharmaceuticalStartTime",
    "RadiopharmaceuticalStartDateTime",
)
_WEIGHT_KG = (0.3, 400)
_HEIGHT_CM = (30, 260)
_DOSE_BQ = (1e6, 1e10)
_LEAST_MBQ_PER_KG = 0.3
"""Below this, a small number is as likely millicuries as megabecquerels."""


def in_suv(stack: Stack, weight_kg: float | None = None) -> Stack:
    """The stack in g/ml{SUVbw}. `weight_kg` stands in if the header has no weight."""
    try:
        factor, basis = _factor(stack, weight_kg)
    except Problem as problem:
        reason = problem.reason
        message = f"No SUV for {stack.name}: {reason.message}"
        raise type(problem)(reason.code, message, reason.action) from None
    before = stack.conversion or Conversion(1, {})
    return scaled(stack, factor, SUVBW, Conversion(before.factor * factor, before.basis | basis))


def _factor(stack: Stack, stand_in_kg: float | None) -> tuple[float, dict[str, str]]:
    tags = stack.tags
    if not stack.traits.attenuation_corrected:
        raise Refused(
            "not_attenuation_corrected",
            "CorrectedImage does not say that it is corrected for attenuation.",
            "Use the corrected reconstruction.",
        )
    if problem := stack.unit_problem:
        raise Refused(problem.code, problem.message, problem.action)
    if stack.unit == SUVBW:
        return 1.0, {}
    check_agreement(stack, "mixed_headers", *_ONE_PER_SCAN)
    weight_kg, source = _weight_kg(tags, stand_in_kg)
    basis = {"Weight": f"{weight_kg:g} kg from {source}"}
    if stack.unit != BQML:
        height_cm = _height_cm(tags)
        basis |= {"PatientSize": f"{height_cm:g} cm", "PatientSex": tags.text("PatientSex")}
        return 1000 * weight_kg / _normaliser(stack, weight_kg, height_cm), basis
    dose_bq = _dose_bq(tags, weight_kg)
    basis["RadionuclideTotalDose"] = f"{dose_bq / 1e6:g} MBq"
    if stack.decay_reference:
        injected = decay.injection(stack, stack.decay_reference)
        half_life_s = decay.half_life_s(tags)
        dose_bq *= 2 ** -((stack.decay_reference - injected.time).total_seconds() / half_life_s)
        basis["Injection"] = f"{injected.time:%H:%M:%S} from {injected.source}"
        basis["RadionuclideHalfLife"] = f"{half_life_s:g} s"
    return 1000 * weight_kg / dose_bq, basis


def _weight_kg(tags: Tags, stand_in_kg: float | None) -> tuple[float, str]:
    weight = tags.number("PatientWeight")
    if weight and weight >= 1000:
        weight /= 1000  # grams
    if weight and _WEIGHT_KG[0] <= weight <= _WEIGHT_KG[1]:
        return weight, "PatientWeight"
    if stand_in_kg is None:
        raise Needs(
            "no_weight",
            f"PatientWeight is {tags.text('PatientWeight') or 'empty'}.",
            "Add weight_kg to the clinical table, or correct the study and send it again.",
        )
    if not _WEIGHT_KG[0] <= stand_in_kg <= _WEIGHT_KG[1]:
        raise Needs("no_weight", f"weight_kg is {stand_in_kg:g}.", "Correct the clinical table.")
    return stand_in_kg, "the clinical table"


def _height_cm(tags: Tags) -> float:
    size = tags.number("PatientSize") or 0
    height_cm = size * 100 if size < 3 else size
    if not _HEIGHT_CM[0] <= height_cm <= _HEIGHT_CM[1]:
        raise Refused(
            "no_height",
            f"its kind of SUV needs a height, and PatientSize is {size or 'empty'}.",
            decay.CORRECT_IT,
        )
    return height_cm


def _dose_bq(tags: Tags, weight_kg: float) -> float:
    if "SeveralInjections" in tags:
        raise Refused("several_injections", "the header lists more than one injection.")
    dose = tags.number("RadionuclideTotalDose")
    if not dose:
        raise Refused("no_dose", "RadionuclideTotalDose is empty.", decay.CORRECT_IT)
    if _DOSE_BQ[0] <= dose <= _DOSE_BQ[1]:
        return dose
    if _LEAST_MBQ_PER_KG * weight_kg <= dose <= _DOSE_BQ[1] / 1e6:
        return dose * 1e6
    raise Refused(
        "implausible_dose",
        f"RadionuclideTotalDose is {dose:g}, which is a plausible dose in neither Bq nor MBq.",
        decay.CORRECT_IT,
    )


def _normaliser(stack: Stack, weight_kg: float, height_cm: float) -> float:
    """What the scanner divided by in place of the weight: grams, or cm² of body surface."""
    if stack.unit == SUV_TYPES["BSA"]:
        return float(71.84 * weight_kg**0.425 * height_cm**0.725)  # Du Bois
    ratio = (weight_kg / height_cm) ** 2
    bmi = weight_kg / (height_cm / 100) ** 2
    female_james = 1.07 * weight_kg - 148 * ratio
    male, female = {  # PS3.3 C.8.9.1.1.3
        SUV_TYPES["LBM"]: (1.10 * weight_kg - 120 * ratio, female_james),
        SUV_TYPES["LBMJAMES128"]: (1.10 * weight_kg - 128 * ratio, female_james),
        SUV_TYPES["LBMJANMA"]: (
            9270 * weight_kg / (6680 + 216 * bmi),
            9270 * weight_kg / (8780 + 244 * bmi),
        ),
        SUV_TYPES["IBW"]: (48.0 + 1.06 * (height_cm - 152), 45.5 + 0.91 * (height_cm - 152)),
    }[str(stack.unit)]
    mass_kg = {"M": male, "F": female, "O": (male + female) / 2}.get(stack.tags.text("PatientSex"))
    if mass_kg is None:
        raise Refused(
            "no_sex", "its kind of SUV needs PatientSex, which is empty.", decay.CORRECT_IT
        )
    if mass_kg <= 0:
        raise Refused("implausible_mass", "weight and height give no positive body mass.")
    return 1000 * mass_kg
