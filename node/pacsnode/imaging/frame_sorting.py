"""Laying a group's frames out by time and slice, without filling any hole."""

from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from pacsnode.imaging import limits
from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import SAME_PLACE_MM, Grid
from pacsnode.imaging.pixels import stored_values
from pacsnode.imaging.roles import MAPS, is_gated
from pacsnode.imaging.series_joining import Group
from pacsnode.imaging.series_splitting import by_position, directions, grid_of
from pacsnode.imaging.stack import Role, Timeline
from pacsnode.imaging.times import CLOCK_SLACK_S, seconds
from pacsnode.problems import Needs, Reason, Refused

_SEND_THE_REST = "Send the missing images."
_FEWEST_PHASES = 0.75
"""The share of its phases that a slice may be cut down to without a doubt."""


@dataclass
class Layout:
    """A layout holds the frames of one stack in order, and what was noticed in sorting them."""

    columns: list[list[Frame]]
    """The frames are ordered by slice, then by time."""
    timeline: Timeline | None = None
    notes: list[str] = field(default_factory=list)
    doubts: list[Reason] = field(default_factory=list)
    superseded: list[tuple[int, Frame]] = field(default_factory=list)

    @property
    def rows(self) -> tuple[tuple[Frame, ...], ...]:
        """Return the frames by time, then by slice."""
        return tuple(zip(*self.columns, strict=True))

    def grid(self) -> Grid:
        """Build the grid from the first frame of each slice."""
        grid, tags = grid_of(self.columns), self.columns[0][0].tags
        thickness = tags.number("SliceThickness") or abs(tags.number("SpacingBetweenSlices") or 0)
        if thickness <= 0:
            if len(self.columns) == 1:
                raise Refused("no_geometry", "A single slice has no SliceThickness.")
            thickness = float(np.diff(grid.origins_mm @ directions(tags)[2]).min())
        own = np.array([column[0].tags.number("SliceThickness") or 0 for column in self.columns])
        return replace(
            grid,
            thickness_mm=thickness,
            frame_of_reference=tags.text("FrameOfReferenceUID"),
            series_uids=frozenset(column[0].instance.series_uid for column in self.columns),
            thicknesses_mm=own.round(2) if own.min() > SAME_PLACE_MM < np.ptp(own) else None,
        )


def lay_out(group: Group) -> Layout:
    """Sort a group's frames by slice and time. Raise `Needs` if some have not arrived."""
    frames = [frame for part in group.parts for frame in part.frames]
    _check_size(frames)
    layout = Layout(by_position(frames) if len(group.parts) > 1 else group.parts[0].by_position)
    role = group.choice.role
    if role is not Role.DYNAMIC_PET:
        _drop_repeats(layout, group)
    if frames[0].tags.text("Modality") == "PT":
        _check_declared_counts(layout, group.choice.by_person and role is Role.STATIC_PET)
    if role is Role.CINE:
        _even_out_phases(layout)
    counts = sorted({len(column) for column in layout.columns})
    if len(counts) > 1:
        raise Needs(
            "incomplete_series",
            f"Some slices have {counts[0]} images and others {counts[-1]}.",
            "If images are missing, send them. If not, send each acquisition as a series of "
            "its own.",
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
    role, first = group.choice.role, group.parts[0]
    rank = {part.series_uid: index for index, part in enumerate(group.parts)}
    columns = []
    for column in layout.columns:
        latest = max(rank[frame.instance.series_uid] for frame in column)
        columns.append([frame for frame in column if rank[frame.instance.series_uid] == latest])
    if role in MAPS and first.naming.has_blanked_copy and max(map(len, columns)) > 1:
        layout.columns = columns = [[max(column, key=_measured_pixels)] for column in columns]
        layout.notes.append("Of the two maps at each slice, the one that is not blanked is used.")
    elif role is Role.CINE:
        fewest = min(map(len, columns))
        columns = [_last_beat(column, fewest) for column in columns]
    elif role is Role.LGE or (
        role and 2 * sum(len(column) > 1 for column in columns) < len(columns)
    ):
        columns = [column[-1:] if _is_retake(column, 1) else column for column in columns]
    if repeats := sum(len(a) != len(b) for a, b in zip(layout.columns, columns, strict=True)):
        layout.notes.append(f"{repeats} of the slices were repeated; the later images are used.")
        for index, (column, kept) in enumerate(zip(layout.columns, columns, strict=True)):
            layout.superseded += [(index, frame) for frame in column if frame not in kept]
    # Only a cardiac scan is made of slices that are each acquired by themselves.
    is_volume = role in (Role.CT, Role.STATIC_PET, Role.MR, Role.T2_WEIGHTED)
    if repeats > 1 and is_volume and len(group.parts) == 1 and not is_gated(first.tags):
        message = (
            f"{repeats} slices of {first.name} are from a later acquisition than the others, "
            "so their values may not be comparable."
        )
        layout.doubts.append(Reason("mixed_acquisitions", message))
    layout.columns = columns


def _declared_phases(column: list[Frame]) -> int:
    """Give the number of phases that a slice's latest image declares, or 0."""
    phases = column[-1].tags.count("CardiacNumberOfImages")
    return phases if phases > 1 else 0


def _last_beat(column: list[Frame], fewest: int) -> list[Frame]:
    """Give the last take of a cine slice. An earlier take may have another number of phases."""
    phases = _declared_phases(column) or fewest
    earlier = _declared_phases(column[:1])
    is_second_take = 0 < earlier != phases and len(column) == earlier + phases
    return column[-phases:] if is_second_take or _is_retake(column, phases) else column


def _trigger_ms(frame: Frame) -> float:
    return frame.tags.number("TriggerTime") or 0


def _even_out_phases(layout: Layout) -> None:
    """Give all slices of a cine the same number of phases, if each is whole by its own count.

    The heart rate changes between breath-holds, and some scanners change the count with it.
    """
    columns = [sorted(column, key=_trigger_ms) for column in layout.columns]
    fewest, most = min(map(len, columns)), max(map(len, columns))
    for column in columns:
        declared = _declared_phases(column)
        if len(column) < declared and (fewest < most or _phases_spanned(column) == declared):
            message = f"{len(column)} of the {declared} phases of a slice have arrived."
            raise Needs("incomplete_series", message, _SEND_THE_REST)
    if fewest == most or any(len(column) != _declared_phases(column) for column in columns):
        return
    steps_ms = [np.ptp([*map(_trigger_ms, column)]) / (len(column) - 1) for column in columns]
    if np.ptp(steps_ms) <= 0.01 * min(steps_ms):  # prospective gating: a longer beat adds phases
        layout.columns = [column[:fewest] for column in columns]
        how = f"The first {fewest} of each slice are used."
    else:
        shares = np.arange(fewest) / fewest
        layout.columns = [
            [column[round(share * len(column))] for share in shares] for column in columns
        ]
        how = f"Of each slice, the {fewest} nearest to even steps through its beat are used."
    found = f"The slices have {fewest} to {most} phases."
    layout.notes.append(f"{found} {how}")
    if fewest < _FEWEST_PHASES * most:
        message = f"{found} Their heartbeats differ too much to be matched phase by phase."
        layout.doubts.append(Reason("uneven_phases", message))


def _phases_spanned(column: list[Frame]) -> int:
    """Count the phases that the trigger times have room for, from the R wave to the last one."""
    step_ms = np.median(np.diff([0, *map(_trigger_ms, column)]))
    return int(_trigger_ms(column[-1]) / step_ms + 1.1) if step_ms > 0 else len(column)


def _is_retake(column: list[Frame], depth: int) -> bool:
    """Tell whether the last `depth` images of a position are a later take of all of it."""
    if len(column) <= depth or len(column) % depth:
        return False
    if depth == 1:
        return column[-1].acquired != column[-2].acquired
    triggers = [*map(_trigger_ms, column)]
    return bool(min(triggers[-depth:]) < np.quantile(triggers, 0.25))  # it starts the beat anew


def _measured_pixels(frame: Frame) -> int:
    return int(np.count_nonzero(next(stored_values(frame.instance, [frame.index]))))


def _check_declared_counts(layout: Layout, said_to_be_static: bool) -> None:
    """Wait for images that are declared. GE sets NumberOfTimeSlices on whole-body scans too."""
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
    layout.columns = [sorted(column, key=_trigger_ms) for column in layout.columns]
    triggers_ms = [[*map(_trigger_ms, column)] for column in layout.columns]
    starts_s = np.median(triggers_ms, axis=0) / 1000  # each slice has its own heart rate
    if len(starts_s) < 2 or np.diff(triggers_ms).min() <= 0:
        raise Refused("bad_timing", "The trigger times do not put the cine's phases in order.")
    layout.timeline = Timeline(starts_s, np.gradient(starts_s))


def _order_frames(layout: Layout) -> None:
    """Sort dynamic frames by time. Instance numbers and image indices can run backwards."""
    if min(seconds(frame.tags, "ActualFrameDuration") for frame in layout.columns[0]) <= 0:
        raise Refused("bad_timing", "A dynamic frame has no ActualFrameDuration.")
    clock = all(
        len({frame.acquired for frame in column} - {None}) == len(column)
        for column in layout.columns
    )
    key = _start_s if clock else _reference_s
    layout.columns = [sorted(column, key=key) for column in layout.columns]
    if (
        np.ptp([[key(frame) for frame in column] for column in layout.columns], axis=0).max()
        > CLOCK_SLACK_S
    ):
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
        if (np.diff(starts_s) > 0).all() and (overlaps_s <= CLOCK_SLACK_S).all():
            layout.timeline = Timeline(starts_s - starts_s[0], durations_s)
            if clock or (np.abs(overlaps_s) <= CLOCK_SLACK_S).all():
                break
    if layout.timeline is None:
        raise Refused(
            "bad_timing",
            "The dynamic frames overlap: their start times disagree with their durations.",
            "Send the series again as the scanner wrote it.",
        )
    pauses_s = np.diff(layout.timeline.starts_s) - durations_s[:-1]
    if (pauses_s > CLOCK_SLACK_S).any():
        layout.notes.append(f"There are up to {pauses_s.max():.0f} s between dynamic frames.")


def _start_s(frame: Frame) -> float:
    return ((frame.acquired or datetime.min) - datetime(2000, 1, 1)).total_seconds()


def _reference_s(frame: Frame) -> float:
    return seconds(frame.tags, "FrameReferenceTime")
