"""Which runs a profile makes of a study, and what each of them gets or still lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pacsnode.imaging.study import Study
from pacsnode.matching import same_day
from pacsnode.matching.binding import bind
from pacsnode.matching.job import Job
from pacsnode.matching.offer import Offer
from pacsnode.matching.supplied import Supplied
from pacsnode.matching.targets import Target, nothing_to_do, subject_of, targets_in
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Failed, Needs, Problem, Reason, Refused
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
        return Match([_stopped(profile, Target("", "the study"), broken)])
    wide, lent = same_day.widened(study, [each for each, _ in others], same_day.roles_of([profile]))
    for other, its_own in others:
        if set(other.stacks) & set(lent.stacks):
            supplied = supplied.over(its_own)
    offer = Offer(profile, wide, supplied, lent)
    if stacks := offer.filed_elsewhere:
        return Match([], same_day.filed_under(stacks, study))
    plans = [_plan(offer, root, target) for target in targets_in(offer, study)]
    return Match(plans, None if plans else nothing_to_do(offer), supplied.clinical)


def _plan(offer: Offer, root: Path, target: Target) -> Plan:
    profile, conflict = offer.profile, offer.study.conflict
    try:
        if conflict:
            raise Needs(conflict.code, conflict.message, conflict.action)
        if target.problem:
            raise target.problem
        job, stack = bind(offer, root, target.id, target.stack)
    except Problem as problem:
        return _stopped(profile, target, problem)
    subject = "imported matrices" if job.binding.filed_with else subject_of(stack)
    return Plan(profile.name, target.id, subject, Status.QUEUED, job)


def _stopped(profile: Profile, target: Target, problem: Problem) -> Plan:
    return Plan(profile.name, target.id, target.subject, status_of(problem), reason=problem.reason)
