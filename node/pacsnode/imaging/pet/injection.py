"""The time of the injection, from the two attributes that can state it."""

from datetime import datetime, time, timedelta

from pacsnode.imaging.pet.timing import CORRECT_IT, TOLERANCE, Moment, half_life_s, tolerance_s
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.times import date_time, seconds, time_of_day
from pacsnode.problems import Refused

DATE_TIME = "RadiopharmaceuticalStartDateTime"
TIME = "RadiopharmaceuticalStartTime"

_LONGEST_UPTAKE_HALF_LIVES = 6
_SAME_DAY_HALF_LIFE_S = 4 * 3600
"""With a shorter half-life nothing is left a day later, so a time of day is enough."""


def injection(stack: Stack, scan_start: datetime) -> Moment:
    """Find when the tracer was given. All stated times that fit the scan have to agree."""
    tags = stack.tags
    half_life = half_life_s(tags)
    earliest = scan_start - timedelta(seconds=min(_LONGEST_UPTAKE_HALF_LIVES * half_life, 3e7))
    # A dynamic scan, or a sum of its frames, starts before the injection does.
    scanned_s = seconds(tags, "ActualFrameDuration")
    if stack.timeline:
        scanned_s = stack.timeline.starts_s[-1]
    latest = scan_start + timedelta(seconds=min(scanned_s, 600))

    stated, clock = date_time(tags, DATE_TIME), time_of_day(tags.text(TIME))
    if stated is None and clock is None:
        raise Refused("no_injection_time", f"{TIME} is empty.", CORRECT_IT)
    if stated and clock is not None and stated.time() == time.min:  # a date, filled up with zeros
        stated = datetime.combine(stated, clock)
    is_long_lived = half_life > _SAME_DAY_HALF_LIFE_S
    candidates = []
    if stated and earliest <= stated <= latest:
        candidates.append(Moment(stated, DATE_TIME))
    elif is_long_lived:
        raise Refused(
            "no_injection_time",
            f"With a half-life of {half_life / 3600:.0f} h the day of the injection matters, and "
            f"{DATE_TIME} gives none that fits the scan.",
            CORRECT_IT,
        )
    middle = stated if stated and is_long_lived else earliest + (latest - earliest) / 2
    if clock is not None:
        candidates.append(Moment(_nearest(clock, middle), TIME))
    if stated:
        candidates.append(Moment(_nearest(stated.time(), middle), f"{DATE_TIME}, without its date"))

    fitting = [moment for moment in candidates if earliest <= moment.time <= latest]
    if not fitting:
        raise Refused(
            "implausible_injection_time",
            f"An injection at {candidates[0].time:%H:%M:%S} does not fit a scan at "
            f"{scan_start:%H:%M:%S}.",
            CORRECT_IT,
        )
    for other in fitting[1:]:
        if abs((other.time - fitting[0].time).total_seconds()) > tolerance_s(tags):
            raise Refused(
                "conflicting_injection_times",
                f"The header has two injection times that differ by more than {TOLERANCE:.0%} of "
                f"SUV: {tags.text(TIME)} in {TIME} and {tags.text(DATE_TIME)} in {DATE_TIME}.",
                CORRECT_IT,
            )
    return fitting[0]


def _nearest(clock: time, moment: datetime) -> datetime:
    """Put a time of day on the day that brings it closest to a moment."""
    days = (datetime.combine(moment + timedelta(days), clock) for days in (0, -1, 1))
    return min(days, key=lambda candidate: abs(candidate - moment))
