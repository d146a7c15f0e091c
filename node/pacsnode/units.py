"""The UCUM units that several layers name, and how people write them."""

SUVBW = "g/ml{SUVbw}"
BQML = "Bq/ml"
HOUNSFIELD = "[hnsf'U]"
ARBITRARY = "[arb'U]"

_NAMES = {SUVBW: "SUVbw", HOUNSFIELD: "HU", ARBITRARY: "a.u.", "1": ""}


def unit_name(unit: str) -> str:
    """Write a UCUM unit as people do, such as "HU"."""
    return _NAMES.get(unit, unit)
