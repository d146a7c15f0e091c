"""What a person can do to a run or a study. It all works whether or not the node is running."""

import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.child_process import Limits, isolated
from pacsnode.config import Config
from pacsnode.execution import work
from pacsnode.matching.choices import resolve_roles, resolve_uses
from pacsnode.matching.job import Job
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Failed, Reason, UsageError
from pacsnode.runs import deliveries, holds, releases, removed, send_policy, slots
from pacsnode.states import Status
from pacsnode.store import Store, agenda, audit, integrity
from pacsnode.store.deletion import images
from pacsnode.store.index.tables import DeliveryState, Instance, Run
from pacsnode.store.queries import find_run, find_study


def approve(config: Config, store: Store, run_id: int, reviewer: str, login: str = "") -> str:
    """Issue a verified release in a person's name. Returns a sentence on where it goes."""
    with store.reading() as session:
        run = _reviewable(find_run(session, run_id))
        if run.verdict == "approved":
            raise UsageError("not_reviewable", f"{run.reviewer} has approved run {run_id} already.")
        removed.check_images(session, run, "approved")
        job, findings = Job.from_json(run.job), store.root / str(run.folder)
        terms = replace(releases.terms_for(run, "always"), approved_by=reviewer)
        before = run.status, len(run.releases)
        releases.require_sound(store, job, run.folder)
    if job.profile not in config.profiles:
        raise UsageError("bad_config", f"The configuration has no [profiles.{job.profile}].")
    destinations = config.destinations(job.profile)
    with store.workspace() as workspace:
        site, release = releases.site_of(config), workspace / "release"
        encoding = partial(work.release_again, site, job, terms, findings, release)
        try:
            outcome = isolated(encoding, Limits())
        except Failed:  # retention may have come between
            with store.reading() as session:
                removed.check_images(session, find_run(session, run_id), "approved")
            raise
        kept = releases.keep(store, release, "releases")
    with store.writing() as session:
        run = find_run(session, run_id)
        if (run.status, len(run.releases)) != before:
            raise Failed("run_changed", f"Run {run_id} changed meanwhile: it is now {run.status}.")
        run.verdict, run.reviewer, run.reviewed_at = "approved", reviewer, time.time()
        audit.record(session, "approved", login or reviewer, run, name=reviewer)
        run.may_send |= send_policy.awaits_approval(run.slot)
        releases.record(session, run, kept, outcome, destinations)
        if not destinations:
            return f"It is not sent: the profile {job.profile} has no send_to."
        if run.may_send:
            return f"The node sends it to {', '.join(destinations)}."
        only = f"{run.slot.study.uid} --profile {job.profile}"
        return (
            "It is not sent, since it was reprocessed or retrieved without sending. "
            f"`pacsnode reprocess --state unsent --send {only}` sends it."
        )


def reject(store: Store, run_id: int, reviewer: str, note: str, login: str = "") -> int:
    """Stop a result from going out. Returns how many of its objects have gone already."""
    with store.writing() as session:
        run = _reviewable(find_run(session, run_id))
        run.verdict, run.reviewer, run.reviewed_at = "rejected", reviewer, time.time()
        audit.record(session, "rejected", login or reviewer, run, name=reviewer)
        message = f"{reviewer} rejected it" + (f": {note.rstrip('.')}." if note else ".")
        action = "Corrected regions will start a new run."
        run.set(Status.REJECTED, Reason("rejected", message, action))
        deliveries.withdraw(run)
        for slot in run.slot.study.slots:
            other = slot.current
            if (
                other
                and other.status == Status.COMPLETE
                and not other.verdict
                and (doubt := holds.doubt(other))
            ):
                other.set(Status.HELD, doubt)
                deliveries.withdraw(other)
        states = [each.state for release in run.releases for each in release.deliveries]
        return states.count(DeliveryState.SENT)


def retry(config: Config, store: Store, run_id: int, by: str) -> str:
    """Try again whatever a run stopped at. Returns a sentence on what will happen."""
    with store.reading() as session:
        run = find_run(session, run_id)
        folders = [str(run.folder), run.releases[-1].folder] if run.has_result else []
    damaged = integrity.check(store, (p for f in folders for p in integrity.files_of(store, f)))
    with store.writing() as session:
        run = find_run(session, run_id)
        if damaged and run.is_current:
            run.has_result = False  # so that it is measured again, and never comes back
            return slots.try_again(session, run, by)
        if run.status in (Status.FAILED, Status.REFUSED, Status.WAITING):
            return slots.try_again(session, run, by)
        if count := _send(config, session, run, DeliveryState.REFUSED, DeliveryState.PENDING):
            audit.record(session, "retried", by, run)
            return f"{count} objects will be sent."
        raise UsageError(
            "nothing_to_retry", f"Run {run_id} is {run.status}, with nothing to retry."
        )


def resend(config: Config, store: Store, run_id: int, by: str) -> str:
    """Send a result again, also to where it has arrived: a PACS may have lost it."""
    with store.writing() as session:
        run = find_run(session, run_id)
        if run.slot.profile in config.profiles and (
            count := _send(config, session, run, *DeliveryState)
        ):
            audit.record(session, "resend_requested", by, run)
            return f"{count} objects will be sent."
        raise UsageError("nothing_to_send", f"Run {run_id} has nothing to send, or no destination.")


def _send(config: Config, session: Session, run: Run, *states: DeliveryState) -> int:
    """Enter a result's deliveries in these states again, and those to any new destination."""
    if run.status != Status.COMPLETE:
        return 0
    if run.slot.profile in config.profiles:
        deliveries.address(session, run.releases[-1], config.destinations(run.slot.profile))
        session.flush()
    return deliveries.resend(session, run.releases[-1], *states)


def _reviewable(run: Run) -> Run:
    if not (run.is_current and run.status in (Status.HELD, Status.COMPLETE, Status.REJECTED)):
        raise UsageError(
            "not_reviewable",
            f"Run {run.id} is {run.status}. Only a slot's current result can be reviewed.",
        )
    return run


def choose(
    store: Store,
    study_name: str,
    roles: Mapping[str, str],
    uses: Mapping[str, str],
    profiles: Iterable[Profile],
    ignore: Collection[str] = (),
    forget: bool = False,
    *,
    by: str,
) -> None:
    with store.writing() as session:
        study = find_study(session, study_name)
        if not study.overview and (roles or uses):
            raise UsageError(
                "not_matched",
                "The study has not been matched yet, so its stacks are not known.",
                "Wait for that, or ask for it with --forget.",
            )
        earlier, set_now = {} if forget else study.choices, resolve_roles(study.overview, roles)
        # A role and a use can be given together, so the use goes by the role that is set now.
        stacks = [
            each | {"role": set_now.get(each["id"], each["role"])}
            for each in study.overview.get("stacks", [])
        ]
        used_now = resolve_uses(study.overview | {"stacks": stacks}, uses, profiles)
        for uid in ignore:
            if not session.scalar(select(Instance.id).filter_by(study_id=study.id, series_uid=uid)):
                hint = "Give a Series Instance UID, as `pacsnode why --json` shows it."
                raise UsageError("bad_choice", f"The study has no series {uid}.", hint)
        study.choices = {
            "ignored": sorted({*earlier.get("ignored", []), *ignore}),
            "roles": earlier.get("roles", {}) | set_now,
            "uses": earlier.get("uses", {}) | used_now,
        }
        counts = {kind: len(each) for kind, each in study.choices.items()}
        audit.record(session, "choice_made", by, study, **counts)
        agenda.study_changed(session, study)
        images.clear_if_whole(store, session, study)  # what it lacked may now be ignored
