"""The body surface area, from a height and a weight that are known and believable."""

import math
from dataclasses import dataclass

from pacsnode import sdk
from pacsnode.imaging.pet import plausibility

_AGREEMENT = 0.1


@dataclass(frozen=True)
class BodySurface:
    """A patient's body surface area, or the reason why there is none."""

    area_m2: float | None
    sentence: str
    """It says what the area rests on, or why there is none."""


def body_surface(case: sdk.Case) -> BodySurface:
    """Apply Mosteller's formula to the header's values, or else to the clinical table's."""
    tags = case.primary.tags

    def is_weight(weight_kg: float) -> bool:
        return not plausibility.of_weight(tags, weight_kg, "")

    header_kg = tags.number("PatientWeight")
    try:
        height_cm = _agreed(case, "height_cm", plausibility.height_cm(tags), plausibility.HEIGHT_CM)
        weight_kg = _agreed(
            case,
            "weight_kg",
            header_kg if header_kg and is_weight(header_kg) else None,
            plausibility.WEIGHT_KG,
        )
    except ValueError as error:
        return BodySurface(None, f"Nothing is indexed to body surface, because {error}.")
    given = f"{height_cm:g} cm and {weight_kg:g} kg"
    if not (is_weight(weight_kg) and plausibility.fits_height(weight_kg, height_cm)):
        return BodySurface(
            None, f"Nothing is indexed to body surface, because {given} do not fit this patient."
        )
    area_m2 = math.sqrt(height_cm * weight_kg / 3600)
    return BodySurface(area_m2, f"The body surface is {area_m2:.2f} m² (Mosteller; {given}).")


def _agreed(case: sdk.Case, name: str, header: float | None, limits: tuple[float, float]) -> float:
    """Give the value of the header or the table. Raise ValueError if they give no single one."""
    (noun, unit), table = name.split("_"), case.clinical.get(name)
    if table is None:
        if header is None:
            raise ValueError(f"the images give no believable {noun}, and there is no {name}")
        return header
    if isinstance(table, str) or not limits[0] <= table <= limits[1]:
        raise ValueError(f"{name} is {table}, and no number from {limits[0]} to {limits[1]}")
    if header and abs(table / header - 1) > _AGREEMENT:
        raise ValueError(
            f"the {noun} is {header:g} {unit} in the images and {table:g} {unit} in the "
            "clinical table"
        )
    return header or table
