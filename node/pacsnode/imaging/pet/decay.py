"""The moments that decay correction needs: the injection, and the time that pixels refer to.

The rules are those of the QIBA vendor-neutral SUV pseudo-code and the IBSI-SUV manual.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import Floats
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.tags import Tags
from pacsnode.imaging.times import date_time, seconds, series_time, time_of_day
from pacsnode.problems import Refused

CORRECT_IT = "Correct the study and send it again."

_SLACK = timedelta(seconds=1)
_LONGEST_SCAN = timedelta(hours=4)
_LONGEST_UPTAKE_HALF_LIVES = 6
_SAME_DAY_HALF_LIFE_S = 4 * 3600
"""With a shorter half-life nothing is left a day later, so a time of day is enough."""


@dataclass(frozen=True)
class Moment:
    time: datetime
    source: str
    """The attributes that gave it."""


def half_life_s(tags: Tags) -> float:
    value = tags.number("RadionuclideHalfLife")
    if not value or value <= 0:
        raise Refused("no_half_life", "RadionuclideHalfLife is empty.", CORRECT_IT)
    return value


def correction(tags: Tags) -> str:
    """START, ADMIN or NONE. Enhanced PET names its reference, which is as good as START."""
    enhanced = {"YES": "START", "NO": "NONE"}.get(tags.text("DecayCorrected"), "")
    kind = tags.text("DecayCorrection") or enhanced
    if kind not in ("START", "ADMIN", "NONE"):
        raise Refused("no_decay_correction", f"DecayCorrection is {kind or 'empty'}.", CORRECT_IT)
    return kind


def common_reference(stack: Stack) -> tuple[Moment | None, Floats]:
    """One decay reference for a stack, and the gain that takes each frame to it.

    The reference is None where it is the injection itself.
    """
    frames = [frame for row in stack.frames for frame in row]
    kinds = {correction(frame.tags) for frame in frames}
    if len(kinds) > 1:
        raise Refused("no_decay_correction", "Its images differ in DecayCorrection.", CORRECT_IT)
    if kinds == {"ADMIN"}:
        return None, np.ones_like(stack.slopes)
    if kinds == {"NONE"}:
        own = [_measured_at(frame) for frame in frames]
        first = min(_acquired(frame) for frame in frames)
        reference = Moment(first, "AcquisitionTime (the images were not decay-corrected)")
    else:
        series = defaultdict(list)
        for frame in frames:
            series[frame.instance.series_uid].append(frame)
        starts = {uid: _scan_start(members) for uid, members in series.items()}
        reference = min(starts.values(), key=lambda moment: moment.time)
        for uid, members in series.items():
            if starts[uid] != reference and _counts_from(members[0], reference.time):
                starts[uid] = reference
        own = [starts[frame.instance.series_uid].time for frame in frames]
    later_s = np.reshape(
        [(each - reference.time).total_seconds() for each in own], stack.slopes.shape
    )
    if not later_s.any():
        return reference, np.ones_like(later_s)
    half_lives = later_s / half_life_s(stack.tags)
    if half_lives.max() > 30:
        raise Refused("bad_timing", "Its acquisition times span over 30 half-lives.", CORRECT_IT)
    return reference, 2**half_lives


def _counts_from(frame: Frame, start: datetime) -> bool:
    """Whether FrameReferenceTime counts from `start`, and not from the frame's own start.

    Exports of one series per frame stamp each with a new SeriesTime and leave the pixels alone.
    """
    offset_s = seconds(frame.tags, "FrameReferenceTime")
    duration_s = seconds(frame.tags, "ActualFrameDuration")
    if frame.acquired is None or duration_s <= 0 or "DecayCorrectionDateTime" in frame.tags:
        return False
    elapsed_s = (frame.acquired - start).total_seconds()
    at_start = _refers_to_frame_start(frame.tags)
    within_s = np.array([0] if at_start else [_delay_s(frame.tags, duration_s), duration_s / 2])
    return bool(abs(offset_s - elapsed_s - within_s).min() < abs(offset_s - within_s).min())


def _refers_to_frame_start(tags: Tags) -> bool:
    """GE counts FrameReferenceTime to the start of the frame, others to its mean activity."""
    is_ge = tags.text("Manufacturer").upper().startswith("GE")
    return is_ge or tags.number("FrameReferenceTime") == 0


def _delay_s(tags: Tags, duration_s: float) -> float:
    """How far into a frame the decaying activity equals its mean over the frame."""
    rate = math.log(2) / half_life_s(tags)
    return math.log(rate * duration_s / -math.expm1(-rate * duration_s)) / rate


def _acquired(frame: Frame) -> datetime:
    if (acquired := frame.acquired) is None:
        raise Refused("no_scan_time", "AcquisitionTime is empty.", CORRECT_IT)
    return acquired


def _measured_at(frame: Frame) -> datetime:
    """When the decaying activity equalled its mean over the frame."""
    duration_s = seconds(frame.tags, "ActualFrameDuration")
    if duration_s <= 0:
        raise Refused("no_scan_time", "ActualFrameDuration is empty.", CORRECT_IT)
    return _acquired(frame) + timedelta(seconds=_delay_s(frame.tags, duration_s))


def _scan_start(frames: list[Frame]) -> Moment:
    """The time to which one series was corrected under DecayCorrection START."""
    frame = min(frames, key=lambda each: each.acquired or datetime.max)
    tags, acquired = frame.tags, frame.acquired
    if stated := date_time(tags, "DecayCorrectionDateTime"):
        return Moment(stated, "DecayCorrectionDateTime")
    candidates = {
        "GE's scan time (0009,100D)": date_time(tags, "GEScanDateTime"),
        "SeriesTime": series_time(tags),
    }
    for source, time in candidates.items():
        # Post-processing rewrites the series time, and anonymisers miss private dates.
        if time and acquired and -_SLACK <= acquired - time <= _LONGEST_SCAN:
            return Moment(time, source)
    offset_ms = tags.number("FrameReferenceTime")
    if offset_ms is None or not 0 <= offset_ms <= _LONGEST_SCAN.total_seconds() * 1000:
        raise Refused(
            "no_scan_time",
            "SeriesTime is not the start of the scan, and AcquisitionTime with "
            "FrameReferenceTime does not give it either.",
            CORRECT_IT,
        )
    time = _acquired(frame) if _refers_to_frame_start(tags) else _measured_at(frame)
    return Moment(time - timedelta(milliseconds=offset_ms), "AcquisitionTime, FrameReferenceTime")


def injection(stack: Stack, scan_start: datetime) -> Moment:
    """When the tracer was given. Only a time that fits the scan is accepted."""
    tags = stack.tags
    half_life = half_life_s(tags)
    earliest = scan_start - timedelta(seconds=min(_LONGEST_UPTAKE_HALF_LIVES * half_life, 3e7))
    # A dynamic scan, or a sum of its frames, starts before the injection does.
    scanned_s = seconds(tags, "ActualFrameDuration")
    if stack.timeline:
        scanned_s = stack.timeline.starts_s[-1]
    latest = scan_start + timedelta(seconds=min(scanned_s, 600))

    stated = date_time(tags, "RadiopharmaceuticalStartDateTime")
    if stated and earliest <= stated <= latest:
        return Moment(stated, "RadiopharmaceuticalStartDateTime")
    clock = time_of_day(tags.text("RadiopharmaceuticalStartTime"))
    source = "RadiopharmaceuticalStartTime"
    if clock is None and stated:
        clock, source = stated.time(), "RadiopharmaceuticalStartDateTime, without its date"
    if clock is None:
        raise Refused("no_injection_time", "RadiopharmaceuticalStartTime is empty.", CORRECT_IT)
    if half_life > _SAME_DAY_HALF_LIFE_S:
        raise Refused(
            "no_injection_time",
            f"With a half-life of {half_life / 3600:.0f} h the day of the injection matters, and "
            "RadiopharmaceuticalStartDateTime gives none that fits the scan.",
            CORRECT_IT,
        )
    for days in (0, -1, 1):  # midnight may lie between the two
        time = datetime.combine(scan_start + timedelta(days), clock)
        if earliest <= time <= latest:
            return Moment(time, source)
    raise Refused(
        "implausible_injection_time",
        f"An injection at {clock:%H:%M:%S} does not fit a scan at {scan_start:%H:%M:%S}.",
        CORRECT_IT,
    )
