"""Which tracer was given, and under what condition."""

import re

from pacsnode.imaging.pet import nuclides
from pacsnode.imaging.stack import Condition
from pacsnode.imaging.tags import Tags

_NAMES = {
    "FDG": r"fdg|(d[eé][sz]?o(x|ks|ss)[iy].*|fluoro?\W*)gl[uiy][ck]o[sz]"
    r"|efdege|glucotep|gluscan|steripet",
    "Rb-82": r"rubidium|rb.?82|82.?rb|\brb\b",
    "NH3": r"ammonia|nh3",
    "H2O": r"water|h2o",
    "FLT": r"\bflt\b|fluorothymidine",
    "PSMA": r"psma|dcfpyl",
}


def tracer_of(tags: Tags) -> str | None:
    """One spelling for the common tracers; any other as the header writes it."""
    # Rb-82 comes in one form only, and its name is often left at the scanner's default.
    if nuclides.by_half_life(tags) is nuclides.RB82:
        return "Rb-82"
    written = _meaning(tags, "RadiopharmaceuticalCodeSequence"), tags.text("Radiopharmaceutical")
    for text in (*written, _meaning(tags, "RadionuclideCodeSequence")):
        for name, pattern in _NAMES.items():
            if re.search(pattern, text.lower()):
                return name
    return next(filter(None, written), None)


def condition_of(tags: Tags) -> Condition | None:
    """Rest or stress, from the patient state in the acquisition context (TID 3470)."""
    state = _meaning(tags, "ConceptCodeSequence").lower()
    return "stress" if "stress" in state else "rest" if "resting" in state else None


def is_attenuation_corrected(tags: Tags) -> bool | None:
    if "AttenuationCorrected" in tags:
        return tags.text("AttenuationCorrected") == "YES"
    return "ATTN" in tags.words("CorrectedImage") if "CorrectedImage" in tags else None


def _meaning(tags: Tags, keyword: str) -> str:
    return tags.get(keyword, ("", ""))[1]
