"""Which runs a profile makes of a study, and what each of them gets or still lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pacsnode.imaging.regions import Region
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.study import Study
from pacsnode.pipeline.job import Job
from pacsnode.pipeline.matching import placing, same_day
from pacsnode.pipeline.matching.binding import Binder, Supplied
from pacsnode.pipeline.matching.selection import Drawn, is_wanted
from pacsnode.pipeline.profiles import Profile
from pacsnode.problems import Failed, Needs, Problem, Reason, Refused
from pacsnode.sdk.inputs import ClinicalInput, DrawnInput, MatrixInput, RegionInput, StackInput
from pacsnode.states import Status


@dataclass(frozen=True)
class Plan:
    """What one slot should hold: a job, or the reason why there is none."""

    profile: str
    target: str
    subject: str
    status: Status
    job: Job | None = None
    reason: Reason | None = None


@dataclass(frozen=True)
class Match:
    plans: list[Plan] = field(default_factory=list)
    no_run: Reason | None = None
    """Why there is no plan at all."""
    clinical: Mapping[str, float | str] = field(default_factory=dict)
    """The values that the plans could draw on, those of a paired study included."""


@dataclass(frozen=True)
class _Target:
    id: str
    subject: str
    stack: Stack | None = None
    problem: Problem | None = None


def status_of(problem: Problem) -> Status:
    if isinstance(problem, Needs):
        return Status.WAITING
    return Status.REFUSED if isinstance(problem, Refused) else Status.FAILED


def match(
    profile: Profile,
    study: Study,
    supplied: Supplied,
    root: Path,
    others: Sequence[tuple[Study, Supplied]] = (),
) -> Match:
    """Plan a profile's runs. The jobs name their files from `root`.

    `others` may be studies of the same patient and day.
    """
    if profile.problem:
        broken = Failed(profile.problem.code, profile.problem.message, profile.problem.action)
        return Match([_stopped(profile, _Target("", "the study"), broken)])
    wide, lent = same_day.widened(study, [each for each, _ in others], same_day.roles_of([profile]))
    for other, its_own in others:
        if set(other.stacks) & set(lent.stacks):
            supplied = supplied.over(its_own)
    binder = Binder(profile, wide, supplied, root, lent)
    if binder.is_filed_elsewhere:
        return Match([], Reason("other_study", "The run is in another study of the same day."))
    name, first = next(iter(profile.inputs.items()))
    assert isinstance(first, StackInput)
    if first.each:
        targets = _each_series(binder, name, first)
    else:
        targets = [_Target("", "the study")] if _has_work(replace(binder, study=study)) else []
    plans = [_plan(binder, target) for target in targets]
    return Match(plans, None if plans else _nothing_to_do(binder), supplied.clinical)


def _plan(binder: Binder, target: _Target) -> Plan:
    profile, conflict = binder.profile, binder.study.conflict
    try:
        if conflict:
            raise Needs(conflict.code, conflict.message, conflict.action)
        if target.problem:
            raise target.problem
        job, stack = binder.bind(target.id, target.stack)
    except Problem as problem:
        return _stopped(profile, target, problem)
    subject = "imported matrices" if job.binding.filed_with else _subject(stack)
    return Plan(profile.name, target.id, subject, Status.QUEUED, job)


def _stopped(profile: Profile, target: _Target, problem: Problem) -> Plan:
    return Plan(profile.name, target.id, target.subject, status_of(problem), reason=problem.reason)


def _subject(stack: Stack) -> str:
    return f"{stack.modality} {stack.name}"


def _has_work(binder: Binder) -> bool:
    study = binder.study
    for name, spec in binder.profile.inputs.items():
        match spec:
            case StackInput(starts_run=True):
                stacks = binder.candidates(name) or binder.doubtful(name)
                found = bool(stacks or placing.unusable(spec, study))
            case MatrixInput(starts_run=True):
                found = name in binder.matrices
            case DrawnInput(starts_run=True):
                found = any(is_wanted(spec, each) for each in study.drawings)
            case ClinicalInput(starts_run=True):
                found = name in binder.supplied.clinical
            case _:
                found = False
        if found:
            return True
    return False


def _each_series(binder: Binder, name: str, spec: StackInput) -> list[_Target]:
    study, stacks = binder.study, binder.candidates(name)
    targets = []
    if spec.starts_run:
        targets += [_target(each, study) for each in stacks]
        targets += [
            _Target(each.series_uids[0], each.name, problem=placing.problem_of(each))
            for each in placing.unusable(spec, study)
        ]
    starters = [
        each
        for each in binder.profile.inputs.values()
        if isinstance(each, DrawnInput) and each.on == name and each.starts_run
    ]
    for drawn in study.drawings:
        if any(is_wanted(starter, drawn) for starter in starters):
            homes = [each for each in binder.homes(drawn, name) if each in stacks]
            targets += [_target(each, study) for each in homes] or _homeless(binder, name, drawn)
    if any(isinstance(each, RegionInput) for each in starters):
        targets += [
            _Target(
                (each.series_uids or (each.name,))[0], each.name, problem=placing.problem_of(each)
            )
            for each in study.skipped
            if each.is_region
        ]
    unique: dict[str, _Target] = {}
    for target in targets:
        unique.setdefault(target.id, target)
    return list(unique.values())


def _target(stack: Stack, study: Study) -> _Target:
    """The series' UID where that is enough, so that a slot can wait for a series by name."""
    uid = stack.series_uids[0]
    shares_series = sum(uid in each.series_uids for each in study.stacks) > 1
    return _Target(f"{uid}/{stack.id}" if shares_series else uid, _subject(stack), stack)


def _homeless(binder: Binder, name: str, drawn: Drawn) -> list[_Target]:
    """The slot of a region that has no stack to be measured on."""
    study, source, spec = binder.study, drawn.source, binder.profile.inputs[name]
    assert isinstance(spec, StackInput)
    target = min(source.series_uids, default=source.name)
    for stack in placing.referenced(drawn, study.stacks):
        if stack.role and stack.role not in spec.roles:
            return []  # it was drawn for another analysis
        cause = placing.mismatch(spec, stack) if stack.role else f"it has no role: {stack.why}"
        message = f"{source.name} was drawn on {stack.name}, but {cause}."
        action = "Draw it on another series, or set the role with `pacsnode choose`."
        return [
            _Target(target, _subject(stack), problem=Refused("unsuitable_series", message, action))
        ]
    for skipped in study.skipped:
        if source.series_uids.intersection(skipped.series_uids):
            return [_Target(target, skipped.name, problem=placing.problem_of(skipped))]
    homes = [] if source.series_uids else placing.possible_homes(drawn, binder.candidates(name))
    if homes:
        return [_Target(target, source.name, problem=placing.tie(name, source.name, homes))]
    what = f"series {target}, which has not arrived" if source.series_uids else "none of the series"
    kind = "Region" if isinstance(drawn, Region) else "Landmark"
    message = f"{kind} {drawn.label} of {source.name} belongs to {what}."
    return [
        _Target(target, source.name, problem=Needs("missing_input", message, "Send its images."))
    ]


def _nothing_to_do(binder: Binder) -> Reason:
    wanted, near_misses = [], []
    for name, spec in binder.profile.inputs.items():
        if isinstance(spec, StackInput) and spec.starts_run:
            wanted.append(placing.describe(spec))
            near_misses += binder.near_misses(name)
        elif isinstance(spec, DrawnInput) and spec.starts_run:
            kind = "region" if isinstance(spec, RegionInput) else "landmark"
            wanted.append(f"{kind} that the profile selects on a series that it can analyse")
        elif isinstance(spec, ClinicalInput) and spec.starts_run:
            wanted.append(f"clinical value {name}")
    message = " ".join(
        [f"The study has no {' and no '.join(wanted)}.", *dict.fromkeys(near_misses)]
    )
    return Reason("nothing_to_do", message)
