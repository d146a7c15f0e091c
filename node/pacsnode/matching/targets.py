"""What in a study a profile has slots for: each of some series, or the study as a whole."""

from dataclasses import dataclass, replace

from pacsnode.imaging.assembly import Skipped
from pacsnode.imaging.regions import Region
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.study import Study
from pacsnode.matching import placing
from pacsnode.matching.offer import Offer
from pacsnode.matching.selection import Drawn, is_wanted
from pacsnode.problems import Needs, Problem, Reason, Refused
from pacsnode.sdk.inputs import ClinicalInput, DrawnInput, MatrixInput, RegionInput, StackInput


@dataclass(frozen=True)
class Target:
    id: str
    subject: str
    stack: Stack | None = None
    problem: Problem | None = None


def targets_in(offer: Offer, own: Study) -> list[Target]:
    """`own` is the study without what the day's others lend it, which starts no run."""
    name = next(iter(offer.profile.inputs))
    if (first := offer.stack_input(name)).each:
        return _each_series(offer, name, first)
    return [Target("", "the study")] if _has_work(replace(offer, study=own)) else []


def subject_of(stack: Stack) -> str:
    return f"{stack.modality} {stack.name}"


def _has_work(offer: Offer) -> bool:
    study = offer.study
    for name, spec in offer.profile.inputs.items():
        match spec:
            case StackInput(starts_run=True):
                stacks = offer.candidates(name) or offer.doubtful(name)
                found = bool(stacks or placing.unusable(spec, study))
            case MatrixInput(starts_run=True):
                found = name in offer.matrices
            case DrawnInput(starts_run=True):
                found = any(is_wanted(spec, each) for each in study.drawings)
            case ClinicalInput(starts_run=True):
                found = name in offer.supplied.clinical
            case _:
                found = False
        if found:
            return True
    return False


def _each_series(offer: Offer, name: str, spec: StackInput) -> list[Target]:
    study, stacks = offer.study, offer.candidates(name)
    targets = []
    if spec.starts_run:
        targets += [_target(each, study) for each in stacks]
        targets += [_unusable(skipped) for skipped in placing.unusable(spec, study)]
    starters = [
        each
        for each in offer.profile.inputs.values()
        if isinstance(each, DrawnInput) and each.on == name and each.starts_run
    ]
    for drawn in study.drawings:
        if any(is_wanted(starter, drawn) for starter in starters):
            homes = [each for each in offer.homes(drawn, name) if each in stacks]
            if problem := placing.split_between(drawn, homes):
                targets.append(Target(homes[0].series_uids[0], homes[0].name, problem=problem))
                continue
            targets += [_target(each, study) for each in homes] or _homeless(offer, name, drawn)
        if any(starter.any_series and is_wanted(starter, drawn) for starter in starters):
            targets += _other_series(offer, name, drawn)
    if any(isinstance(each, RegionInput) for each in starters):
        targets += [
            Target(
                (each.series_uids or (each.name,))[0], each.name, problem=placing.problem_of(each)
            )
            for each in study.skipped
            if each.is_region
        ]
    unique: dict[str, Target] = {}
    for target in targets:
        unique.setdefault(target.id, target)
    return list(unique.values())


def _other_series(offer: Offer, name: str, drawn: Drawn) -> list[Target]:
    """Give the slots of the series that a region is carried to, such as the PET of a PET/CT."""
    homes = offer.homes(drawn, name)
    return [
        _target(stack, offer.study)
        for stack in offer.candidates(name)
        if placing.carried_to(drawn, homes, stack.grid.frame_of_reference)
        and stack not in homes
        and placing.reaches(drawn, stack)
    ] + [
        _unusable(skipped)
        for skipped in placing.unusable(offer.stack_input(name), offer.study)
        if placing.carried_to(drawn, homes, skipped.frame_of_reference)
    ]


def _unusable(skipped: Skipped) -> Target:
    return Target(skipped.series_uids[0], skipped.name, problem=placing.problem_of(skipped))


def _target(stack: Stack, study: Study) -> Target:
    """The series' UID where that is enough, so that a slot can wait for a series by name."""
    uid = stack.series_uids[0]
    shares_series = sum(uid in each.series_uids for each in study.stacks) > 1
    return Target(f"{uid}/{stack.id}" if shares_series else uid, subject_of(stack), stack)


def _homeless(offer: Offer, name: str, drawn: Drawn) -> list[Target]:
    """The slot of a region that has no stack to be measured on."""
    study, source, spec = offer.study, drawn.source, offer.stack_input(name)
    target = min(source.series_uids, default=source.name)
    if passes := placing.tied_passes(drawn, study.stacks):
        return [Target(target, source.name, problem=placing.tie(name, source.name, passes))]
    for stack in placing.referenced(drawn, study.stacks):
        if stack.role and stack.role not in spec.roles:
            return []  # it was drawn for another analysis
        cause = (
            placing.mismatch(spec, stack.traits) if stack.role else f"it has no role: {stack.why}"
        )
        message = f"{source.name} was drawn on {stack.name}, but {cause}."
        action = "Draw it on another series, or set the role with `pacsnode choose`."
        return [
            Target(target, subject_of(stack), problem=Refused("unsuitable_series", message, action))
        ]
    for skipped in study.skipped:
        if source.series_uids.intersection(skipped.series_uids):
            return [Target(target, skipped.name, problem=placing.problem_of(skipped))]
    homes = [] if source.series_uids else placing.possible_homes(drawn, offer.candidates(name))
    if homes:
        return [Target(target, source.name, problem=placing.tie(name, source.name, homes))]
    what = f"series {target}, which has not arrived" if source.series_uids else "none of the series"
    kind = "Region" if isinstance(drawn, Region) else "Landmark"
    message = f"{kind} {drawn.label} of {source.name} belongs to {what}."
    return [
        Target(target, source.name, problem=Needs("missing_input", message, "Send its images."))
    ]


def nothing_to_do(offer: Offer) -> Reason:
    wanted, near_misses = [], []
    for name, spec in offer.profile.inputs.items():
        if isinstance(spec, StackInput) and spec.starts_run:
            wanted.append(placing.describe(spec))
            near_misses += offer.near_misses(name)
        elif isinstance(spec, DrawnInput) and spec.starts_run:
            kind = "region" if isinstance(spec, RegionInput) else "landmark"
            wanted.append(f"{kind} that the profile selects on a series that it can analyse")
        elif isinstance(spec, ClinicalInput) and spec.starts_run:
            wanted.append(f"clinical value {name}")
    message = " ".join(
        [f"The study has no {' and no '.join(wanted)}.", *dict.fromkeys(near_misses)]
    )
    return Reason("nothing_to_do", message)
