"""What a study has for a profile's inputs, and which stacks a region or landmark may belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from pacsnode.imaging.assembly import Skipped
from pacsnode.imaging.geometry import Grid
from pacsnode.imaging.regions import Landmark, Region
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.study import StudyContents
from pacsnode.matching.user_input import Supplied
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Needs, Problem, Refused

Drawn = Region | Landmark


@dataclass(frozen=True)
class Lent:
    """What the patient's other studies of the same day add."""

    stacks: Sequence[Stack] = ()
    notes: Sequence[str] = ()
    """Sentences on the studies that nearly pair."""


@dataclass(frozen=True)
class Candidates:
    """Everything that a profile's inputs can be filled from in one study."""

    profile: Profile
    study: StudyContents
    supplied: Supplied
    lent: Lent
    """The part of `study` that is from the day's other studies."""
    root: Path

    def name_of(self, path: Path) -> str:
        """Give the name by which a job refers to a file."""
        return str(path.absolute().relative_to(self.root))


@dataclass(frozen=True)
class Target:
    """What a profile has one slot for: a series, or the study as a whole."""

    id: str = ""
    subject: str = "the study"
    stack: Stack | None = None
    problem: Problem | None = None

    @classmethod
    def of_stack(cls, stack: Stack, study: StudyContents) -> Self:
        """Name a stack by its series' UID if that is enough, so that a slot can wait for it."""
        uid = stack.series_uids[0]
        shares_series = sum(uid in other.series_uids for other in study.stacks) > 1
        return cls(f"{uid}/{stack.id}" if shares_series else uid, subject_of(stack), stack)

    @classmethod
    def of_skipped(cls, skipped: Skipped) -> Self:
        """Give the target of a series that cannot be used."""
        return cls(skipped.series_uids[0], skipped.name, problem=problem_of(skipped))


def subject_of(stack: Stack) -> str:
    """Name a stack as the subject of a run."""
    return f"{stack.modality} {stack.name}"


def problem_of(skipped: Skipped) -> Problem:
    """Make a run wait for a series or file that may yet be completed, and refuse any other."""
    reason, kind = skipped.reason, Needs if skipped.may_complete else Refused
    return kind(reason.code, f"Cannot use {skipped.name}. {reason.message}", reason.action)


def referenced(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """List the stacks that a drawing says it was drawn on. Of several passes, it must name one."""
    return [] if tied_passes(drawn, stacks) else _named(drawn, stacks)


def tied_passes(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """Give the passes of one series between which a drawing's references do not decide."""
    passes = [stack for stack in _named(drawn, stacks) if stack.pass_number]
    return passes if len({stack.pass_number for stack in passes}) > 1 else []


def _named(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    source = drawn.source
    in_series = [stack for stack in stacks if source.series_uids.intersection(stack.series_uids)]
    with_images = [
        stack
        for stack in in_series or stacks
        if source.instance_uids.intersection(instance.uid for instance in stack.instances)
    ]
    return with_images or in_series


def carried_to(drawn: Drawn, homes: Sequence[Stack], frame_of_reference: str) -> bool:
    """Tell whether a drawing's coordinates also hold in images of that frame of reference."""
    frames = {drawn.frame_of_reference, *(home.grid.frame_of_reference for home in homes)}
    return bool(frame_of_reference) and frames - {""} == {frame_of_reference}


def possible_homes(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """List the stacks that a drawing could belong to, going by geometry alone."""
    grid, frames = drawn.source.grid, ("", drawn.frame_of_reference)
    if grid is None:
        return [stack for stack in stacks if stack.grid.frame_of_reference in frames]
    matching = [stack for stack in stacks if grid.matches(stack.grid)]
    return matching or [stack for stack in stacks if _overlap(grid, stack.grid)]


def _overlap(first: Grid, second: Grid) -> bool:
    lattice = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 3), axis=-1)
    return any(
        other.covers(one.to_patient(lattice * np.subtract(one.shape, 1))).any()
        for one, other in ((first, second), (second, first))
    )
