"""What a part of a series is. Physical attributes come first, then the vendor profiles.

A wrong role is worse than none, so a name counts only where the physics allow it.
"""

import re
from dataclasses import dataclass

import numpy as np

from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import Floats
from pacsnode.imaging.pixels import scale_of
from pacsnode.imaging.series_splitting import Part, directions
from pacsnode.imaging.stack import Plane, Role
from pacsnode.imaging.tags import Tags
from pacsnode.imaging.times import time_of_day
from pacsnode.units import HOUNSFIELD

MAPS = (Role.T1_MAP, Role.T1_MAP_POST, Role.T2_MAP)
CARDIAC = (Role.CINE, Role.LGE)

_FEWEST_PHASES = 5
_MOST_TAKES = 3
_HEARTBEAT_MS = (150, 2500)
_CHEST = ("", "HEART", "CARDIAC", "CHEST", "THORAX")
_USUAL_LONG_AXIS = np.array([0.60, -0.64, -0.48])  # to the apex: left, anterior and inferior


@dataclass(frozen=True)
class RoleChoice:
    """This is the role that a part was given, with the reason."""

    role: Role | None
    why: str
    by_person: bool = False


def role_of(part: Part) -> RoleChoice:
    """Find the role that a part has on its own. Joining PET series can still make them dynamic."""
    match part.tags.text("Modality"):
        case "PT":
            return _pet(part)
        case "CT":
            return _ct(part)
        case "MR":
            return _mr(part)
        case modality:
            return RoleChoice(None, f"modality {modality} is not PET, CT or MR")


def _depth(part: Part) -> int:
    """Return the number of images at a typical position."""
    return int(np.median([len(frames) for frames in part.by_position]))


def _pet(part: Part) -> RoleChoice:
    series_type = part.tags.words("SeriesType") + part.tags.words("ImageType")
    if "GATED" in series_type:
        return RoleChoice(None, "gated PET")
    if "REPROJECTION" in series_type:
        return RoleChoice(None, "projections of PET, not slices")
    most = max(len({frame.acquired for frame in frames}) for frames in part.by_position)
    if most > 1 and _depth(part) > 1:
        return RoleChoice(Role.DYNAMIC_PET, "PET with several acquisition times at each position")
    if "DYNAMIC" in series_type and (_depth(part) > 1 or part.tags.count("NumberOfTimeSlices") > 1):
        return RoleChoice(Role.DYNAMIC_PET, "PET of series type DYNAMIC")
    return RoleChoice(Role.STATIC_PET, "PET with one time frame")


def _ct(part: Part) -> RoleChoice:
    if scale_of(part.frames[0]).unit != HOUNSFIELD:
        return RoleChoice(None, "CT whose values are not Hounsfield units")
    return RoleChoice(Role.CT, "CT in Hounsfield units")


def _mr(part: Part) -> RoleChoice:
    named = part.naming
    if named.role is Role.MR:  # flow, tagging and the like, which can look like a cine
        return RoleChoice(Role.MR, named.source)
    choice = _by_physics(part)
    if choice is None and named.role:
        if objection := _objection(part, named.role):
            return RoleChoice(Role.MR, f"{named.source}, but {objection}")
        choice = RoleChoice(named.role, named.source)
    if choice is None:
        return RoleChoice(Role.MR, "MR that neither its attributes nor its name mark further")
    if choice.role is Role.T1_MAP:
        if _after_contrast(part):
            return RoleChoice(Role.T1_MAP_POST, f"{choice.why}; a contrast agent is recorded")
        if named.after_contrast:
            return RoleChoice(Role.T1_MAP_POST, f"{choice.why}; it is named as after contrast")
    return choice


def _by_physics(part: Part) -> RoleChoice | None:
    tags = part.tags
    for kind, role in (("T1", Role.T1_MAP), ("T2", Role.T2_MAP)):
        if any(re.fullmatch(f"{kind}[ _]?MAP", word) for word in tags.words("ImageType")):
            return (
                None if _objection(part, role) else RoleChoice(role, f"ImageType says {kind} MAP")
            )
    if _objection(part, Role.CINE) is None:
        return RoleChoice(Role.CINE, f"{_depth(part)} trigger times through one heartbeat")
    if part.naming.role in MAPS:  # a map inherits the timing of its source images
        return None
    inversion_ms = tags.number("InversionTime") or 0
    nulls_muscle = 150 <= inversion_ms <= 600 and not _is_spin_echo(tags) and is_gated(tags)
    if nulls_muscle and _after_contrast(part) and not _objection(part, Role.LGE):
        return RoleChoice(
            Role.LGE, f"gated inversion recovery (TI {inversion_ms:g} ms) after contrast"
        )
    echo_ms, repetition_ms = tags.number("EchoTime") or 0, tags.number("RepetitionTime") or 0
    long_echo = _is_spin_echo(tags) and echo_ms >= 45 and repetition_ms >= 700
    if long_echo and inversion_ms < 1000 and not _is_echo_planar(tags):
        return RoleChoice(
            Role.T2_WEIGHTED, f"spin echo, TE {echo_ms:g} ms, TR {repetition_ms:g} ms"
        )
    return None


def _objection(part: Part, role: Role) -> str | None:
    """Say why the attributes rule out a role, if they do."""
    tags, frames = part.tags, max(part.by_position, key=len)
    if role.modality != "MR":
        return "it is MR"
    if len(_distinct(frames, "InversionTime")) > 1:
        return "the inversion time varies at one position"
    if role is Role.CINE:
        triggers = _distinct(frames, "TriggerTime")
        if len(triggers) < _FEWEST_PHASES:
            return "it has no cardiac phases"
        if not _HEARTBEAT_MS[0] <= max(triggers) - min(triggers) <= _HEARTBEAT_MS[1]:
            return "its trigger times do not span one heartbeat"
        if _is_prepared(tags) or len(_distinct(frames, "EchoTime")) > 1:
            return "it is inverted, tagged, flow-encoded or multi-echo"
    elif role in MAPS and _depth(part) > (2 if part.naming.has_blanked_copy else 1):
        return "it has several images at each position, as the sources of a map do"
    elif role is Role.LGE and _is_spin_echo(tags):
        return "it is a spin echo"
    elif role is Role.LGE and _depth(part) > _MOST_TAKES:
        return "it has many images at each position, as a perfusion scan does"
    elif role is Role.LGE and "ScanningSequence" in tags and not _may_be_lge(tags):
        return "it is neither inverted, gated nor of the heart"
    elif role is Role.T2_WEIGHTED and _is_spin_echo(tags) and (tags.number("EchoTime") or 99) < 30:
        return "its echo time is short"
    return None


def _distinct(frames: list[Frame], keyword: str) -> set[float]:
    values = (frame.tags.number(keyword) for frame in frames)
    return {round(value, 1) for value in values if value is not None}


def _is_spin_echo(tags: Tags) -> bool:
    return "SE" in tags.words("ScanningSequence") or tags.text("EchoPulseSequence") == "SPIN"


def _is_echo_planar(tags: Tags) -> bool:
    return "EP" in tags.words("ScanningSequence") or tags.text("EchoPlanarPulseSequence") == "YES"


def _is_prepared(tags: Tags) -> bool:
    return (
        "IR" in tags.words("ScanningSequence")
        or (tags.number("InversionTime") or 0) > 0
        or "YES" in (tags.text("InversionRecovery"), tags.text("PhaseContrast"))
        or tags.text("Tagging") in ("GRID", "LINE")
        or tags.text("ComplexImageComponent") == "PHASE"
        or not {"P", "PHASE", "PCA", "VELOCITY"}.isdisjoint(tags.words("ImageType"))
    )


def _may_be_lge(tags: Tags) -> bool:
    return _is_prepared(tags) or is_gated(tags) or tags.text("BodyPartExamined") == "HEART"


def is_gated(tags: Tags) -> bool:
    """Tell whether an image was triggered by the ECG or the pulse."""
    timed = any(tags.number(keyword) for keyword in ("TriggerTime", "NominalInterval"))
    return timed or not {"CG", "CT", "PPG"}.isdisjoint(tags.words("ScanOptions"))


def _after_contrast(part: Part) -> bool:
    tags = part.tags
    if "ContrastBolusAgentAdministered" in tags:
        return tags.text("ContrastBolusAgentAdministered") == "YES"
    injected = time_of_day(tags.text("ContrastBolusStartTime"))
    if injected and part.started:
        return injected <= part.started.time()
    agent = tags.text("ContrastBolusAgent").upper()
    return agent not in ("", "NO", "NONE", "N") or bool(tags.number("ContrastBolusVolume"))


def plane_of(tags: Tags, role: Role | None) -> Plane:
    """Name the plane from geometry alone, because descriptions are often empty or wrong."""
    normal = directions(tags)[2]
    nearest = int(np.abs(normal).argmax())
    tilt = _degrees(normal[nearest])
    of_heart = role in CARDIAC or tags.text("BodyPartExamined") == "HEART" or is_gated(tags)
    if tags.text("Modality") == "MR" and tilt > 3:
        from_long_axis = _degrees(normal @ _USUAL_LONG_AXIS)
        if from_long_axis < 40 and (of_heart or _may_be_of_heart(tags, role, normal)):
            return "short_axis"
        if of_heart:
            return "long_axis" if from_long_axis > 55 else "oblique"
    planes: tuple[Plane, ...] = ("sagittal", "coronal", "axial")
    return planes[nearest] if tilt <= 30 else "oblique"


def _may_be_of_heart(tags: Tags, role: Role | None, normal: Floats) -> bool:
    """Tell whether a tissue sequence could be cardiac although an anonymiser removed its gating.

    Its header must name no other body part, and its slices must be tilted further than those of a
    head or a spine: about two axes, or by over 30° about one.
    """
    smallest, _, largest = np.sort(np.abs(normal))
    is_oblique = _degrees(largest) > 30 or _degrees(smallest) < 80
    in_chest = tags.text("BodyPartExamined").upper() in _CHEST
    return role in (Role.T2_WEIGHTED, *MAPS) and in_chest and is_oblique


def _degrees(cosine: float) -> float:
    return float(np.degrees(np.arccos(min(abs(cosine), 1))))
