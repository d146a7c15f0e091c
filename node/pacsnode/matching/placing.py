"""Which stacks fit an input, and which stack a region or landmark belongs to."""

from collections.abc import Sequence

import numpy as np

from pacsnode.imaging.assembly import Skipped
from pacsnode.imaging.regions import Region
from pacsnode.imaging.regions.raster import LEAST_COVERAGE
from pacsnode.imaging.stack import Stack, Traits
from pacsnode.imaging.study import Study
from pacsnode.matching.selection import Drawn
from pacsnode.problems import Needs, Problem, Refused
from pacsnode.sdk.inputs import StackInput


def describe(spec: StackInput) -> str:
    traits = (spec.condition, spec.tracer, spec.plane and spec.plane.replace("_", "-"))
    return " ".join([*filter(None, traits), " or ".join(spec.roles), "series"])


def mismatch(spec: StackInput, traits: Traits) -> str | None:
    """Why a stack in one of the right roles does not fit, if it does not."""
    if traits.attenuation_corrected is False:
        return "it is not corrected for attenuation"
    for name in ("plane", "tracer", "condition"):
        wanted, found = getattr(spec, name), getattr(traits, name)
        if wanted and str(found).casefold() != wanted.casefold():
            return f"its {name} is {found or 'not stated'}, not {wanted}"
    return None


def fitting(spec: StackInput, offered: Sequence[Stack]) -> list[Stack]:
    stacks = [
        each for each in offered if each.role in spec.roles and not mismatch(spec, each.traits)
    ]
    return [
        each for each in stacks if spec.variant and each.traits.variant == spec.variant
    ] or stacks


def doubtful(spec: StackInput, offered: Sequence[Stack]) -> list[Stack]:
    """For an input at rest or stress, the stacks that fit but for being unmarked or the tracer."""
    if spec.condition is None:
        return []
    unmarked = fitting(spec.model_copy(update={"condition": None}), offered)
    return [each for each in unmarked if each.traits.condition is None] or fitting(
        spec.model_copy(update={"tracer": None}), offered
    )


def doubt(name: str, spec: StackInput, stacks: Sequence[Stack]) -> Problem:
    if stacks[0].traits.condition:
        message = f"Cannot use {stacks[0].name}: {mismatch(spec, stacks[0].traits)}."
        return Refused("wrong_tracer", message)
    options = "; ".join(f"{each.name}, stack {each.id}" for each in stacks)
    return Needs(
        "rest_or_stress",
        f"No series is marked as {spec.condition}. These are marked as neither: {options}.",
        f"Name it with `--use {name}=STACK`, an option of `pacsnode choose` and `analyze`.",
    )


def unusable(spec: StackInput, study: Study) -> list[Skipped]:
    """Series in one of the right roles that are incomplete or cannot be read."""
    return [each for each in study.skipped if each.role in spec.roles]


def problem_of(skipped: Skipped) -> Problem:
    reason, kind = skipped.reason, Needs if skipped.may_complete else Refused
    return kind(reason.code, f"Cannot use {skipped.name}. {reason.message}", reason.action)


def referenced(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """The stacks that a region says it was drawn on. Of several passes, it must name one."""
    return [] if tied_passes(drawn, stacks) else _named(drawn, stacks)


def tied_passes(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """Give the passes of one series between which a region's references do not decide."""
    passes = [stack for stack in _named(drawn, stacks) if stack.pass_number]
    return passes if len({stack.pass_number for stack in passes}) > 1 else []


def _named(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    source = drawn.source
    in_series = [each for each in stacks if source.series_uids.intersection(each.series_uids)]
    with_images = [
        each
        for each in in_series or stacks
        if source.instance_uids.intersection(instance.uid for instance in each.instances)
    ]
    return with_images or in_series


def check_drawn_on(drawn: Drawn, stack: Stack) -> None:
    """Refuse a region that was drawn on an image which a later repeat has replaced."""
    uids = drawn.source.instance_uids
    for index, frame in stack.superseded:
        if frame.instance.uid in uids and uids.isdisjoint(
            row[index].instance.uid for row in stack.frames
        ):
            raise Refused(
                "drawn_on_repeated_slice",
                f"{drawn.label} of {drawn.source.name} was drawn on image "
                f"{frame.tags.count('InstanceNumber')} of series "
                f"{frame.tags.count('SeriesNumber')}. That slice was acquired again, and the "
                "later image is the one that is used.",
                "Draw it on the later image.",
            )


def split_between(drawn: Drawn, homes: Sequence[Stack]) -> Refused | None:
    """Explain why a region is on none of its stacks whole, if they are pieces of one series."""
    if len(homes) < 2 or not drawn.source.instance_uids or not isinstance(drawn, Region):
        return None
    if len({tuple(home.series_uids) for home in homes}) > 1:
        return None
    if any(_coverage(drawn, home) >= LEAST_COVERAGE for home in homes):
        return None
    if all(home.grid.matches(homes[0].grid) for home in homes):
        return None  # two kinds of image at the same positions, which may both be incomplete
    return Refused(
        "split_series",
        f"Region {drawn.label} is drawn across images of {homes[0].name} that differ in pixel "
        "size, matrix, orientation or image type, and so make no one volume.",
        "Reconstruct the series in one piece, or draw a region on each part.",
    )


def carried_to(drawn: Drawn, homes: Sequence[Stack], frame_of_reference: str) -> bool:
    """Tell whether a region's coordinates also hold in images of that frame of reference."""
    frames = {drawn.frame_of_reference, *(home.grid.frame_of_reference for home in homes)}
    return bool(frame_of_reference) and frames - {""} == {frame_of_reference}


def reaches(drawn: Drawn, stack: Stack) -> bool:
    """Tell whether a stack has imaged any part of a region or landmark."""
    if not isinstance(drawn, Region):
        return bool(stack.grid.covers(drawn.point_mm))
    return _coverage(drawn, stack) > 0


def _coverage(region: Region, stack: Stack) -> float:
    try:
        return region.rasterise(stack.grid)[1]
    except Refused:
        return 1  # the run then gives the cause


def possible_homes(drawn: Drawn, stacks: Sequence[Stack]) -> list[Stack]:
    """Where a region could belong, going by geometry alone."""
    grid = drawn.source.grid
    if grid is None:
        return [
            each
            for each in stacks
            if each.grid.frame_of_reference in ("", drawn.frame_of_reference)
        ]
    return [each for each in stacks if grid.matches(each.grid)] or [
        each for each in stacks if _overlap(each, drawn)
    ]


def _overlap(stack: Stack, drawn: Drawn) -> bool:
    assert drawn.source.grid is not None
    lattice = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 3), axis=-1)
    return any(
        other.covers(one.to_patient(lattice * np.subtract(one.shape, 1))).any()
        for one, other in ((drawn.source.grid, stack.grid), (stack.grid, drawn.source.grid))
    )


def tie(name: str, what: str, stacks: Sequence[Stack]) -> Needs:
    options = "; ".join(f"{each.name}, stack {each.id}" for each in stacks)
    return Needs(
        "tied_series",
        f"{len(stacks)} series fit {what} equally: {options}.",
        f"Choose one with `--use {name}=STACK`, an option of `pacsnode choose` and `analyze`.",
    )
