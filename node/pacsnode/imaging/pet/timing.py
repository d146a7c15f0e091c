"""The times of a PET series: its injection, its acquisition and its decay reference.

FrameReferenceTime and DecayFactor each give the time from the reference to an image (PS3.3
C.8.9.1.1.5). With AcquisitionTime, each therefore gives an estimate of the reference.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property

import numpy as np

from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import Floats
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.tags import Tags
from pacsnode.imaging.times import CLOCK_SLACK_S, date_time, seconds, series_time, time_of_day
from pacsnode.problems import Refused

CORRECT_IT = "Correct the study and send it again."
TOLERANCE = 0.02
"""Attributes agree if the SUVs that they give differ by no more than this fraction."""
LONGEST_SCAN_S = 4 * 3600

_START, _MEAN = 0, 1
"""These index the rows of `Timing._within_s`."""

DATE_TIME = "RadiopharmaceuticalStartDateTime"
TIME = "RadiopharmaceuticalStartTime"

_LONGEST_UPTAKE_HALF_LIVES = 6
_SAME_DAY_HALF_LIFE_S = 4 * 3600
"""With a shorter half-life nothing is left a day later, so a time of day is enough."""


@dataclass(frozen=True)
class Moment:
    """A moment is a time on the scanner's clock, with the attributes that it came from."""

    time: datetime
    source: str
    """The attributes that gave it."""

    def __str__(self) -> str:
        return f"{self.time:%H:%M:%S} from {self.source}"


def half_life_s(tags: Tags) -> float:
    """Return RadionuclideHalfLife, or refuse a header that has none."""
    value = tags.number("RadionuclideHalfLife")
    if not value or value <= 0:
        raise Refused("no_half_life", "RadionuclideHalfLife is empty.", CORRECT_IT)
    return value


def tolerance_s(tags: Tags) -> float:
    """Return the difference between two times that changes the SUV by `TOLERANCE`."""
    return max(half_life_s(tags) * math.log2(1 + TOLERANCE), 2 * CLOCK_SLACK_S)


@dataclass(frozen=True, eq=False)
class Estimate:
    """This is the decay reference that one attribute gives for each image of a series.

    Vendors count to the start of a frame, to its mean activity or to its middle. So there is one
    row for each of these conventions.
    """

    timing: "Timing"
    source: str
    references_s: Floats
    """The times are by convention, then by image. They count from the first AcquisitionTime."""
    convention: int
    """The row that this vendor is known to use."""

    @property
    def moment(self) -> Moment:
        """Return the reference of the image that was acquired first."""
        first = np.argmin(self.timing.starts_s)
        offset = timedelta(seconds=self.references_s[self.convention, first])
        return Moment(self.timing.acquired + offset, self.source)

    def error_s(self, time: datetime) -> float:
        """Return the distance from a time. Another convention counts if it fits exactly."""
        errors_s = np.abs(self.references_s - (time - self.timing.acquired).total_seconds())
        worst_s = errors_s.max(axis=1)
        if not self.timing.is_dynamic:
            # A slice where two beds overlap may have the times of either bed.
            most_s = np.quantile(errors_s, 0.75, axis=1, method="higher")
            worst_s = np.maximum(most_s, worst_s - self.timing.durations_s.max())
        is_exact = worst_s.min() <= 2 * CLOCK_SLACK_S
        return float(worst_s.min() if is_exact else worst_s[self.convention])

    def fits(self, time: datetime) -> bool:
        """Tell whether a time agrees with the estimate to within `TOLERANCE` of the SUV."""
        return self.error_s(time) <= tolerance_s(self.timing.tags)

    @property
    def is_one_time(self) -> bool:
        """Tell whether all images have the same reference."""
        firsts_s = self.references_s[:, np.argmin(self.timing.starts_s)]
        return any(
            self.fits(self.timing.acquired + timedelta(seconds=first_s)) for first_s in firsts_s
        )

    def __str__(self) -> str:
        return str(self.moment) if self.is_one_time else f"several times from {self.source}"


class Timing:
    """This holds the times of the images of one series, in seconds from its first AcquisitionTime.

    `is_joined` says that the series is one time frame of a scan that came as several series.
    """

    def __init__(
        self, frames: Sequence[Frame], is_dynamic: bool = False, is_joined: bool = False
    ) -> None:
        times = [frame.acquired for frame in frames if frame.acquired]
        if len(times) < len(frames):
            raise Refused("no_scan_time", "AcquisitionTime is empty.", CORRECT_IT)
        self.frames, self.is_dynamic, self.is_joined = frames, is_dynamic, is_joined
        self.acquired = min(times)
        self.tags = frames[times.index(self.acquired)].tags
        self._acquired_s = np.array([(time - self.acquired).total_seconds() for time in times])
        self.durations_s = np.nan_to_num(self._numbers("ActualFrameDuration")).clip(0) / 1000
        self._offsets_s = self._numbers("FrameReferenceTime") / 1000
        self._has_offsets = bool(np.all(np.abs(self._offsets_s) <= 6 * LONGEST_SCAN_S))

    def _numbers(self, keyword: str) -> Floats:
        return np.array([frame.tags.number(keyword) for frame in self.frames], float)

    def is_from(self, *vendors: str) -> bool:
        """Tell whether Manufacturer starts with one of some upper-case names."""
        return self.tags.text("Manufacturer").upper().startswith(vendors)

    def starts_at(self, time: datetime | None) -> bool:
        """Tell whether a time is the first AcquisitionTime."""
        return time is not None and abs((self.acquired - time).total_seconds()) <= CLOCK_SLACK_S

    @cached_property
    def _within_s(self) -> Floats:
        """Return how far into each frame its start, its mean activity and its middle lie."""
        rate = math.log(2) / half_life_s(self.tags)
        decays = np.maximum(rate * self.durations_s, 1e-12)
        means_s = np.log(decays / -np.expm1(-decays)) / rate
        return np.array([np.zeros_like(means_s), means_s, self.durations_s / 2])

    @cached_property
    def _offset_convention(self) -> int:
        """GE counts FrameReferenceTime to the start of the frame, others to its mean activity."""
        return _START if self.is_from("GE") or self._offsets_s.min() == 0 else _MEAN

    @cached_property
    def _elapsed_s(self) -> Floats:
        """Return the start of each frame by FrameReferenceTime alone."""
        elapsed_s: Floats = self._offsets_s - self._within_s[self._offset_convention]
        return elapsed_s

    @cached_property
    def shares_acquisition_time(self) -> bool:
        """Tell whether AcquisitionTime is the start of the whole scan, not of each image.

        Some GE and Philips scanners write it so. If only one bed is left of such a scan, their
        private attributes show it.
        """
        if self.is_joined or not self._has_offsets or self._acquired_s.max() > CLOCK_SLACK_S:
            return False
        middles_s = self._offsets_s - self.durations_s / 2
        return (
            float(min(np.ptp(self._offsets_s), np.ptp(middles_s))) > 2 * CLOCK_SLACK_S
            or self.starts_at(date_time(self.tags, "GEScanDateTime"))
            or ("PhilipsSUVScaleFactor" in self.tags and self.starts_at(series_time(self.tags)))
        )

    @cached_property
    def starts_s(self) -> Floats:
        """Return when the acquisition of each image began."""
        if not self.shares_acquisition_time:
            return self._acquired_s
        # In a late part of a scan, the shared time may be the start of that part.
        first_s, series = self._elapsed_s.min(), series_time(self.tags)
        is_part = series is not None and self.starts_at(series + timedelta(seconds=first_s))
        return self._elapsed_s - (first_s if is_part else 0)

    @property
    def start(self) -> datetime:
        """Return when the acquisition of the first image began."""
        return self.acquired + timedelta(seconds=max(self.starts_s.min(), 0))

    @property
    def measured_s(self) -> Floats:
        """Return when the decaying activity equalled its mean over each frame."""
        if self.durations_s.min() <= 0:
            raise Refused("no_scan_time", "ActualFrameDuration is empty.", CORRECT_IT)
        measured_s: Floats = self.starts_s + self._within_s[_MEAN]
        return measured_s

    @cached_property
    def by_frame_reference_time(self) -> Estimate | None:
        """Estimate the reference from FrameReferenceTime, if its values are usable."""
        if not self._has_offsets or not 0 <= self._offsets_s.min() <= LONGEST_SCAN_S:
            return None
        if self._offset_convention != _START and self.durations_s.min() <= 0:
            return None
        references_s = self.starts_s + self._within_s - self._offsets_s
        if np.ptp(self._offsets_s) == 0:  # one value for all beds describes the first at most
            references_s[:] = references_s[:, [np.argmin(self.starts_s)]]
        source = "AcquisitionTime, FrameReferenceTime"
        return Estimate(self, source, references_s, self._offset_convention)

    @cached_property
    def by_decay_factor(self) -> Estimate | None:
        """Estimate the reference from DecayFactor. A factor of 1 in every image says nothing."""
        factors = self._numbers("DecayFactor")
        if not np.all(factors > 0) or np.all(factors == 1) or self.durations_s.min() <= 0:
            return None
        if factors.max() <= 1:  # the fraction that was left, which the scanner divided by
            factors = 1 / factors
        corrected_s = (np.log2(factors) * half_life_s(self.tags)).clip(-1e9, 1e9)
        references_s = self.starts_s + self._within_s - corrected_s
        return Estimate(self, "AcquisitionTime, DecayFactor", references_s, _MEAN)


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
