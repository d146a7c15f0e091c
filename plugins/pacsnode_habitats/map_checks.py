"""Which ranges apply to the maps, and whether the maps are native, in milliseconds and fit them."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from pacsnode import sdk
from pacsnode_habitats.settings import AT_3T, Parameters, Range

_NOMINAL = 0.05
"""A 3 T magnet may report 2.89 T."""
_SCANNER = ("StationName", "DeviceSerialNumber", "ManufacturerModelName")
_SEQUENCE = ("SeriesDescription", "ProtocolName", "SequenceName")
_THROUGHOUT = 0.75
"""With this share of the wall on one side of the normal range, the range itself is in doubt."""


@dataclass(frozen=True)
class AppliedRange:
    """The range that applies to one map, and where it comes from."""

    name: str
    """It is `t1` or `t2`."""
    range: Range
    source: str
    is_for_sequence: bool = False
    """Whether the site gave it for this scanner and sequence."""

    @property
    def text(self) -> str:
        """Give the normal range and its source, for the report."""
        low, high = self.range.normal
        return f"{self.name.upper()} {low:g} to {high:g} ms ({self.source})"


def range_for(name: str, stack: sdk.Stack, parameters: Parameters) -> AppliedRange:
    """Give the site's range for a map's scanner and sequence, or else its field strength's."""
    header = stack.instances[0].header()
    scanner = [str(header.get(keyword) or "") for keyword in _SCANNER]
    sequence = [stack.tags.text(keyword) for keyword in _SEQUENCE]
    own = {
        key: entry
        for key, entry in parameters.ranges.items()
        if entry.map == name
        and _matches(scanner, entry.scanner)
        and _matches(sequence, entry.sequence)
    }
    if len(own) > 1:
        raise sdk.Refused(
            "several_ranges",
            f"The ranges {' and '.join(own)} all match the {name.upper()} map ({stack.name}).",
            "Narrow their scanner or sequence under parameters.ranges.",
        )
    if own:
        key, entry = own.popitem()
        known = Range(normal=entry.normal, plausible=entry.plausible)
        return AppliedRange(name, known, f"the site's, {key}", is_for_sequence=True)
    tesla = _field_strength(stack, parameters)
    known = getattr(parameters.limits[tesla], name)
    whose = "the paper's" if known == getattr(AT_3T, name) else "the site's"
    return AppliedRange(name, known, f"{whose}, for any sequence at {tesla} T")


def _matches(texts: Iterable[str], pattern: str) -> bool:
    return any(fnmatchcase(text.casefold(), pattern.casefold()) for text in texts)


def _field_strength(stack: sdk.Stack, parameters: Parameters) -> str:
    """Give the key of the limits that apply."""
    tesla = stack.tags.number("MagneticFieldStrength")
    if not tesla:
        raise sdk.Refused(
            "no_field_strength",
            f"The map ({stack.name}) states no MagneticFieldStrength, and normal T1 and T2 depend "
            "on it.",
            "Correct the study and send it again.",
        )
    for key in parameters.limits:
        if abs(tesla / float(key) - 1) <= _NOMINAL:
            return key
    raise sdk.Refused(
        "no_limits",
        f"The profile has no limits of T1 and T2 for {tesla:g} T.",
        f'Add your scanner\'s under parameters.ranges or parameters.limits."{tesla:g}".',
    )


def check_map(
    stack: sdk.Stack, wall: sdk.Floats, blood: sdk.Floats, applied: AppliedRange
) -> sdk.Findings:
    """Refuse a map that cannot be judged, and hold one whose whole wall is outside its range.

    `wall` and `blood` are the map's values there.
    """
    what = f"The {applied.name.upper()} map ({stack.name})"
    if stack.unit not in (None, "ms"):
        raise sdk.Refused("wrong_scale", f"{what} is in {stack.unit}, not in ms.")
    median, (low, high) = float(np.median(wall)), applied.range.plausible
    if not low <= median <= high:
        raise _implausible(what, median, blood, applied)
    no_unit = f"{what} names no unit. Its values are plausible only as milliseconds."
    return _fit(wall, applied) + sdk.Findings(warnings=[] if stack.unit else [no_unit])


def _implausible(what: str, median: float, blood: sdk.Floats, applied: AppliedRange) -> sdk.Refused:
    """Name only a cause that the map shows. Contrast makes the blood's T1 the shorter one."""
    low, high = applied.range.plausible
    found = f"{what} has a median of {median:.4g} in the myocardium, outside {low:g} to {high:g} ms"
    if not low / 5 < median < 2 * high:
        action = "State its scale in a vendor profile."
        return sdk.Refused("wrong_scale", f"{found}: it is in another scale.", action)
    if applied.name == "t1" and len(blood) and np.median(blood) < median < low:
        cause = f"the blood's is shorter still, at {np.median(blood):.0f}, so it is after contrast"
        return sdk.Refused("post_contrast_map", f"{found}: {cause}.", "Send the native map.")
    return sdk.Refused(
        "implausible_map",
        f"{found}. The whole wall may be severely diseased, or the range may not fit the sequence.",
        "Have the map read. Give the range of this scanner and sequence under parameters.ranges.",
    )


def _fit(wall: sdk.Floats, applied: AppliedRange) -> sdk.Findings:
    """Check that part of the wall is normal. One heart cannot tell a wrong range from disease."""
    (low, high), title = applied.range.normal, applied.name.upper()
    share, side = max((np.mean(wall > high), "above"), (np.mean(wall < low), "below"))
    name = f"range_{applied.name}"
    if share < _THROUGHOUT:
        fits = f"The wall's {title} is not outside the normal range throughout."
        return sdk.Findings(checks=[sdk.Check(name, True, fits)])
    found = (
        f"In {share:.0%} of the wall, {title} is {side} the normal {low:g} to {high:g} ms, with a "
        f"median of {np.median(wall):.0f} ms."
    )
    if applied.is_for_sequence:
        return sdk.Findings(warnings=[f"{found} The range is that of this scanner and sequence."])
    doubt = "Either the range does not fit this scanner and sequence, or the disease is diffuse."
    return sdk.Findings(checks=[sdk.Check(name, False, f"{found} {doubt}")])
