"""Laying a group's frames out by time and slice, without filling any hole."""

from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from pacsnode.imaging import limits
from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.joining import Group
from pacsnode.imaging.parts import by_position, directions
from pacsnode.imaging.pixels import stored_values
from pacsnode.imaging.roles import MAPS
from pacsnode.imaging.stack import Role, Timeline
from pacsnode.imaging.times import seconds
from pacsnode.problems import Needs, Refused

_SEND_THE_REST = "Send the missing images."
_CLOCK_SLACK_S = 1.5  # many scanners write acquisition times in whole seconds


@dataclass
class Layout:
    columns: list[list[Frame]]
    """By slice, then by time."""
    timeline: Timeline | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> tuple[tuple[Frame, ...], ...]:
        return tuple(zip(*self.columns, strict=True))

    def grid(self) -> Grid:
        tags = self.columns[0][0].tags
        across, down, normal = directions(tags)
        origins = np.array([each[0].tags.numbers("ImagePositionPatient") for each in self.columns])
        thickness = tags.number("SliceThickness") or abs(tags.number("SpacingBetweenSlices") or 0)
        if thickness <= 0:
            if len(origins) == 1:
                raise Refused("no_geometry", "A single slice has no SliceThickness.")
            thickness = float(np.diff(origins @ normal).min())
        between_rows, between_columns = tags.numbers("PixelSpacing")
        return Grid(
            origins,
            across,
            down,
            (between_rows, between_columns),
            tags.count("Rows"),
            tags.count("Columns"),
            thickness,
            tags.text("FrameOfReferenceUID"),
            frozenset(each[0].instance.series_uid for each in self.columns),
        )


def lay_out(group: Group) -> Layout:
    frames = [frame for part in group.parts for frame in part.frames]
    _check_size(frames)
    layout = Layout(by_position(frames) if len(group.parts) > 1 else group.parts[0].by_position)
    role = group.verdict.role
    if role is not Role.DYNAMIC_PET:
        _drop_repeats(layout, group)
    if frames[0].tags.text("Modality") == "PT":
        _check_declared_counts(layout, group.verdict.by_person and role is Role.STATIC_PET)
    counts = sorted({len(column) for column in layout.columns})
    if len(counts) > 1:
        raise Needs(
            "incomplete_series",
            f"Some slices have {counts[0]} images and others {counts[-1]}.",
            _SEND_THE_REST,
        )
    if role is Role.CINE:
        _order_phases(layout)
    elif role is Role.DYNAMIC_PET:
        _order_frames(layout)
    return layout


def _check_size(frames: list[Frame]) -> None:
    voxels = len(frames) * frames[0].tags.count("Rows") * frames[0].tags.count("Columns")
    if len(frames) > limits.STACK_FRAMES or voxels > limits.STACK_VOXELS:
        raise Refused(
            "too_large",
            f"It has {len(frames):,} images and {voxels:,} voxels. The limits are "
            f"{limits.STACK_FRAMES:,} and {limits.STACK_VOXELS:,}.",
        )


def _drop_repeats(layout: Layout, group: Group) -> None:
    """Where a slice was acquired again, keep the later one."""
    role, first = group.verdict.role, group.parts[0]
    rank = {part.series_uid: index for index, part in enumerate(group.parts)}
    columns = []
    for column in layout.columns:
        latest = max(rank[frame.instance.series_uid] for frame in column)
        columns.append([frame for frame in column if rank[frame.instance.series_uid] == latest])
    if role in MAPS and first.naming.has_blanked_copy and max(map(len, columns)) > 1:
        layout.columns = columns = [[max(column, key=_measured_pixels)] for column in columns]
        layout.notes.append("Of the two maps at each slice, the one that is not blanked is used.")
    elif role is Role.CINE:
        phases = first.tags.count("CardiacNumberOfImages")
        phases = phases if phases > 1 else min(map(len, columns))
        columns = [each[-phases:] if _is_retake(each, phases) else each for each in columns]
    elif role is Role.LGE or (role and 2 * sum(len(each) > 1 for each in columns) < len(columns)):
        columns = [each[-1:] if _is_retake(each, 1) else each for each in columns]
    if repeats := sum(len(a) != len(b) for a, b in zip(layout.columns, columns, strict=True)):
        layout.notes.append(f"{repeats} of the slices were repeated; the later images are used.")
    layout.columns = columns


def _is_retake(column: list[Frame], depth: int) -> bool:
    """Whether the last `depth` images of a position were acquired after the others, as a whole."""
    if len(column) <= depth or len(column) % depth:
        return False
    if depth == 1:
        return column[-1].acquired != column[-2].acquired
    triggers = [frame.tags.number("TriggerTime") or 0 for frame in column]
    return bool(min(triggers[-depth:]) < np.quantile(triggers, 0.25))  # it starts the beat anew


def _measured_pixels(frame: Frame) -> int:
    return int(np.count_nonzero(next(stored_values(frame.instance, [frame.index]))))


def _check_declared_counts(layout: Layout, said_to_be_static: bool) -> None:
    """Declared counts can only block. GE sets NumberOfTimeSlices on whole-body scans too."""
    tags = layout.columns[0][0].tags
    slices = tags.count("NumberOfSlices")
    is_dynamic = "DYNAMIC" in tags.words("SeriesType") and not said_to_be_static
    times = tags.count("NumberOfTimeSlices") if is_dynamic else 1
    arrived = sum(map(len, layout.columns))
    if len(layout.columns) < slices or max(map(len, layout.columns)) < times:
        declared = max(slices, len(layout.columns)) * max(times, 1)
        raise Needs(
            "incomplete_series", f"{arrived} of its {declared} images have arrived.", _SEND_THE_REST
        )


def _order_phases(layout: Layout) -> None:
    layout.columns = [
        sorted(column, key=lambda frame: frame.tags.number("TriggerTime") or 0)
        for column in layout.columns
    ]
    triggers_ms = [[f.tags.number("TriggerTime") or 0 for f in each] for each in layout.columns]
    starts_s = np.median(triggers_ms, axis=0) / 1000  # each slice has its own heart rate
    if len(starts_s) < 2 or np.diff(triggers_ms).min() <= 0:
        raise Refused("bad_timing", "The trigger times do not put the cine's phases in order.")
    layout.timeline = Timeline(starts_s, np.gradient(starts_s))


def _order_frames(layout: Layout) -> None:
    """Instance numbers and image indices can run backwards, so only times count."""
    if min(seconds(frame.tags, "ActualFrameDuration") for frame in layout.columns[0]) <= 0:
        raise Refused("bad_timing", "A dynamic frame has no ActualFrameDuration.")
    clock = all(len({f.acquired for f in each} - {None}) == len(each) for each in layout.columns)
    key = _start_s if clock else _reference_s
    layout.columns = [sorted(column, key=key) for column in layout.columns]
    if np.ptp([[key(f) for f in each] for each in layout.columns], axis=0).max() > _CLOCK_SLACK_S:
        raise Refused(
            "bad_timing",
            "The slices of one dynamic frame were acquired at different times, as in a scan of "
            "several bed positions, so the stack has no one time axis.",
            "Send one bed position as a series of its own.",
        )
    column = layout.columns[0]
    durations_s = np.array([seconds(frame.tags, "ActualFrameDuration") for frame in column])
    times_s = np.array([key(frame) for frame in column])
    # FrameReferenceTime is the start of the frame for some vendors, and its middle for others.
    for starts_s in [times_s] if clock else [times_s, times_s - durations_s / 2]:
        overlaps_s = durations_s[:-1] - np.diff(starts_s)
        if (np.diff(starts_s) > 0).all() and (overlaps_s <= _CLOCK_SLACK_S).all():
            layout.timeline = Timeline(starts_s - starts_s[0], durations_s)
            if clock or (np.abs(overlaps_s) <= _CLOCK_SLACK_S).all():
                break
    if layout.timeline is None:
        raise Refused(
            "bad_timing",
            "The dynamic frames overlap: their start times disagree with their durations.",
            "Send the series again as the scanner wrote it.",
        )
    pauses_s = np.diff(layout.timeline.starts_s) - durations_s[:-1]
    if (pauses_s > _CLOCK_SLACK_S).any():
        layout.notes.append(f"There are up to {pauses_s.max():.0f} s between dynamic frames.")


def _start_s(frame: Frame) -> float:
    return ((frame.acquired or datetime.min) - datetime(2000, 1, 1)).total_seconds()


def _reference_s(frame: Frame) -> float:
    return seconds(frame.tags, "FrameReferenceTime")
