"""The four quantities of a pair of flow maps, and their means by region."""

from dataclasses import dataclass

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode_mace import polar
from pacsnode_mace.polar import FlowMaps

FLOW_UNIT = "ml/min/g"


@dataclass(frozen=True, eq=False)
class Quantity:
    """One polar map, with its name, unit and colour scale."""

    name: str
    title: str
    unit: str
    highest: float
    """The top of its colour scale, which is the same for every patient."""
    sectors: sdk.Floats


def quantities_of(maps: FlowMaps) -> list[Quantity]:
    """Give stress flow, rest flow, reserve and the capacity radius."""
    kind = "corrected" if maps.is_corrected else "uncorrected"
    derived = "" if maps.is_corrected else ", uncorrected"
    return [
        Quantity("mbf_stress", "Stress flow", FLOW_UNIT, 4, maps.stress),
        Quantity("mbf_rest", f"Rest flow, {kind}", FLOW_UNIT, 2, maps.rest),
        Quantity("mfr", f"Flow reserve{derived}", "1", 4, maps.signal("mfr")),
        Quantity("mfc_radius", f"Capacity radius{derived}", "1", 6, maps.signal("mfc_radius")),
    ]


def measurements(quantities: list[Quantity]) -> list[sdk.Measurement]:
    """Give each quantity's mean for the heart, each territory and each segment."""
    large = {"global": tuple(aha.NAMES), **aha.TERRITORIES}
    regions = large | {aha.region(number): (number,) for number in aha.NAMES}
    return [
        sdk.Measurement(
            quantity.name,
            float(polar.mean_over(quantity.sectors, segments)),
            quantity.unit,
            region,
            title=quantity.title,
            derivation=sdk.codes.MEAN,
            shown="headline" if region == "global" else "report",
        )
        for region, segments in regions.items()
        for quantity in quantities
    ]


def reserve_sentence(maps: FlowMaps) -> str:
    """State the flow reserve of each coronary territory."""
    reserve = maps.signal("mfr")
    means = (
        f"{name} {polar.mean_over(reserve, segments):.2f}"
        for name, segments in aha.TERRITORIES.items()
    )
    return f"Flow reserve by territory: {', '.join(means)}."
