"""The radiopharmaceutical that was given: its name, its nuclide, and the usual doses."""

import re
from dataclasses import dataclass

from pacsnode.imaging.stack import Condition
from pacsnode.imaging.tags import Tags

_SAME_HALF_LIFE = 0.05
"""Tables of half-lives differ by less. An hour after F-18, 5% of half-life is 2% of SUV."""

_NAMES = {
    "FDG": r"fdg|(d[eé][sz]?o(x|ks|ss)[iy].*|fluoro?\W*)gl[uiy][ck]o[sz]"
    r"|efdege|glucotep|gluscan|steripet",
    "Rb-82": r"rubidium|rb.?82|82.?rb|\brb\b",
    "NH3": r"ammonia|nh3",
    "H2O": r"water|h2o",
    "FLT": r"\bflt\b|fluorothymidine",
    "PSMA": r"psma|dcfpyl",
}


@dataclass(frozen=True)
class Nuclide:
    """A nuclide has wide dose limits, which take in infants and low-dose total-body scans."""

    name: str
    element: str
    """A regular expression for the name of the element."""
    half_life_s: float
    least_mbq_per_kg: float
    """Most doses in millicuries that were entered as megabecquerels lie below this."""
    most_mbq_per_kg: float
    most_mbq: float
    most_usual_mbq: float
    """The top of everyday adult doses. A dose under a 37th of it may be in millicuries."""


F18 = Nuclide("F-18", "fluor(ine)?", 6586.2, 0.3, 20, 1100, 820)
RB82 = Nuclide("Rb-82", "rubidium", 75.45, 1.5, 60, 4500, 2400)
_KNOWN = (
    F18,
    RB82,
    Nuclide("O-15", "oxygen", 122.24, 0.7, 60, 4500, 2400),
    Nuclide("N-13", "nitrogen", 597.9, 0.5, 30, 1500, 1000),
    Nuclide("C-11", "carbon", 1221.8, 0.4, 30, 1500, 820),
    Nuclide("Ga-68", "gallium", 4062.6, 0.2, 15, 600, 300),
    Nuclide("Cu-64", "copper", 45_724, 0.2, 15, 1000, 300),
    Nuclide("Y-90", "yttrium", 230_580, 1, 250, 10_000, 5000),
    Nuclide("Zr-89", "zirconium", 282_276, 0.025, 5, 200, 80),
    Nuclide("I-124", "iodine", 360_806, 0.05, 10, 400, 200),
)
_OTHER = Nuclide("this nuclide", "", 0, 0.03, 60, 10_000, 820)


def by_half_life(tags: Tags) -> Nuclide:
    """Find the nuclide that has the header's half-life. An unknown one gets the widest limits."""
    half_life_s = tags.number("RadionuclideHalfLife") or 0
    for nuclide in _KNOWN:
        if abs(half_life_s / nuclide.half_life_s - 1) <= _SAME_HALF_LIFE:
            return nuclide
    return _OTHER


def named_in(text: str) -> Nuclide | None:
    """Find a nuclide in a text such as "^18^Fluorine", "[68Ga]PSMA" or "Zr-89"."""
    for nuclide in _KNOWN:
        symbol, mass = nuclide.name.split("-")
        element = f"({nuclide.element}|{symbol})"
        pattern = rf"(?<![a-z\d])(?<![a-z]-){mass}\W*{element}(?![a-z])"
        pattern += rf"|(?<![a-z]){element}\W*{mass}(?!\d)"
        if re.search(pattern, text, re.IGNORECASE):
            return nuclide
    return None


def tracer_of(tags: Tags) -> str | None:
    """Name the tracer. Common ones get one spelling, and others that of the header."""
    # Rb-82 comes in one form only, and its name is often left at the scanner's default.
    if by_half_life(tags) is RB82:
        return "Rb-82"
    written = _meaning(tags, "RadiopharmaceuticalCodeSequence"), tags.text("Radiopharmaceutical")
    for text in (*written, _meaning(tags, "RadionuclideCodeSequence")):
        for name, pattern in _NAMES.items():
            if re.search(pattern, text.lower()):
                return name
    return next(filter(None, written), None)


def condition_of(tags: Tags) -> Condition | None:
    """Read rest or stress, from the patient state in the acquisition context (TID 3470)."""
    state = _meaning(tags, "ConceptCodeSequence").lower()
    return "stress" if "stress" in state else "rest" if "resting" in state else None


def is_attenuation_corrected(tags: Tags) -> bool | None:
    """Tell whether an image is corrected for attenuation, or return None if it does not say."""
    if "AttenuationCorrected" in tags:
        return tags.text("AttenuationCorrected") == "YES"
    return "ATTN" in tags.words("CorrectedImage") if "CorrectedImage" in tags else None


def _meaning(tags: Tags, keyword: str) -> str:
    return tags.get(keyword, ("", ""))[1]
