"""Whether the maps are native, in milliseconds, and of a field strength that has limits."""

import numpy as np

from pacsnode import sdk
from pacsnode_habitats.settings import Limits, Parameters

_NOMINAL = 0.05
"""A 3 T magnet may report 2.89 T."""


def field_strength(case: sdk.Case, parameters: Parameters) -> str:
    """Give the key of the limits that apply."""
    stated = {case.stacks[name].tags.number("MagneticFieldStrength") for name in ("t1", "t2")}
    tesla = stated.pop() if len(stated) == 1 else None
    if not tesla:
        raise sdk.Refused(
            "no_field_strength",
            "The maps state no one MagneticFieldStrength, and normal T1 and T2 depend on it.",
            "Correct the study and send it again.",
        )
    for key in parameters.limits:
        if abs(tesla / float(key) - 1) <= _NOMINAL:
            return key
    raise sdk.Refused(
        "no_limits",
        f"The profile has no limits of T1 and T2 for {tesla:g} T.",
        f'Add your scanner\'s under parameters.limits."{tesla:g}".',
    )


def check_maps(case: sdk.Case, wall_values: sdk.Floats, limits: Limits) -> list[str]:
    """Refuse maps that are not native or not in ms, and give warnings for the rest.

    `wall_values` are by modality, then by voxel.
    """
    warnings = []
    for name, values, known in zip(("t1", "t2"), wall_values, (limits.t1, limits.t2), strict=False):
        stack, median, (low, high) = case.stacks[name], np.median(values), known.plausible
        what = f"The {name.upper()} map ({stack.name})"
        if stack.unit not in (None, "ms"):
            raise sdk.Refused("wrong_scale", f"{what} is in {stack.unit}, not in ms.")
        if not low <= median <= high:
            after_contrast = name == "t1" and low / 5 < median < low
            raise sdk.Refused(
                "post_contrast_map" if after_contrast else "wrong_scale",
                f"{what} has a median of {median:.4g} in the myocardium, outside {low:g} to "
                f"{high:g} ms: it is {'after contrast' if after_contrast else 'in another scale'}.",
                "Send the native map."
                if after_contrast
                else "State its scale in a vendor profile.",
            )
        if stack.unit is None:
            warnings.append(f"{what} names no unit. Its values are plausible only as milliseconds.")
    return warnings
