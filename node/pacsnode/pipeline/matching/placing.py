"""Which stacks fit an input, and which stack a region or landmark belongs to."""

from collections.abc import Sequence

import numpy as np

from pacsnode.imaging.assembly import Skipped
from pacsnode.imaging.stack import Stack, Traits
from pacsnode.imaging.study import Study
from pacsnode.pipeline.matching.selection import Drawn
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
    """The stacks that a region says it was drawn on."""
    source = drawn.source
    in_series = [each for each in stacks if source.series_uids.intersection(each.series_uids)]
    with_images = [
        each
        for each in in_series or stacks
        if source.instance_uids.intersection(instance.uid for instance in each.instances)
    ]
    return with_images or in_series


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
