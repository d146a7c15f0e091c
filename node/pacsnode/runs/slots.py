"""Bringing a study's slots in line with its plans."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from pacsnode.config.schedules import State
from pacsnode.matching.plans import Plan
from pacsnode.matching.same_day import OTHER_STUDY
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Reason
from pacsnode.runs import deliveries, holds, removed, send_policy
from pacsnode.runs.staleness import Method, matching_key
from pacsnode.states import Status
from pacsnode.store import agenda, audit
from pacsnode.store.index.tables import DeliveryState, Run, Slot, Study
from pacsnode.store.index.tables.batches import OPEN, Item, Replacement, Stage
from pacsnode.store.index.tables.runs import NothingToDo

_REPLACED = Reason("replaced", "The study's inputs changed, and another run took its place.")
_REPROCESSED = Reason("reprocessed", "It was reprocessed, and another run took its place.")
_GONE = Reason("inputs_gone", "The study no longer has the inputs that this run was for.")
_PARTIAL = Reason(
    "partly_retrieved",
    "Not all of the study has come from its source.",
    "If that lasts, send the study, or run `pacsnode retrieve` again.",
)


def reconcile(
    session: Session, study: Study, plans: Sequence[Plan], profiles: Mapping[str, Profile]
) -> None:
    """Only the slots of `profiles` are touched, not those of one that is switched off."""
    if _is_partly_retrieved(session, study):
        _wait_for_the_rest(session, study, plans)
        return
    item = session.scalar(select(Item).filter_by(study_id=study.id, stage=Stage.MATCHING))
    is_live = item is None or item.revision != study.revision
    if item and not is_live:
        profiles = {name: each for name, each in profiles.items() if name in item.why}
        plans = [plan for plan in plans if plan.profile in profiles]
    slots = {(slot.profile, slot.target): slot for slot in study.slots if slot.profile in profiles}
    for plan in plans:
        slot = slots.pop((plan.profile, plan.target), None) or _new_slot(session, study, plan)
        _update(session, slot, plan, item if item and plan.profile in item.why else None, is_live)
    # A plugin that does not load can say nothing of its earlier results.
    broken = {plan.profile for plan in plans if plan.status is Status.FAILED}
    for slot in slots.values():
        if (run := slot.current) and not (run.has_result and slot.profile in broken):
            status = Status.SUPERSEDED if run.has_result else Status.CANCELLED
            _vacate(run, status, _why_gone(study, slot.profile))
            if is_live:
                deliveries.withdraw(run)
    _note_idle_profiles(session, study, plans, profiles)
    if item:
        item.set(Stage.RUNNING)


def _why_gone(study: Study, profile: str) -> Reason:
    """A run that has moved to the day's other study says which that is."""
    for each in study.overview.get("profiles", []):
        if each["profile"] == profile and each["reason"] and each["reason"]["code"] == OTHER_STUDY:
            return Reason(**each["reason"])
    return _GONE


def _is_partly_retrieved(session: Session, study: Study) -> bool:
    """Once a pull has given up, what a sender adds makes the study the sender's affair."""
    holding = select(Item.id).filter_by(study_uid=study.uid, is_holding=True)
    in_force = Item.stage.in_(OPEN) | (Item.received_at == study.received_at)
    return session.scalar(holding.where(in_force).limit(1)) is not None


def _wait_for_the_rest(session: Session, study: Study, plans: Sequence[Plan]) -> None:
    known = {(slot.profile, slot.target) for slot in study.slots}
    for plan in plans:
        if (plan.profile, plan.target) not in known:
            waiting = replace(plan, status=Status.WAITING, job=None, reason=_PARTIAL)
            _fill(session, _new_slot(session, study, plan), waiting, False, _REPLACED)


def _new_slot(session: Session, study: Study, plan: Plan) -> Slot:
    session.add(slot := Slot(study=study, profile=plan.profile, target=plan.target))
    return slot


def _note_idle_profiles(
    session: Session, study: Study, plans: Sequence[Plan], profiles: Mapping[str, Profile]
) -> None:
    earlier = delete(NothingToDo).filter_by(study_id=study.id)
    session.execute(earlier.where(NothingToDo.profile.in_(list(profiles))))
    session.add_all(
        NothingToDo(study_id=study.id, profile=name, matching_key=matching_key(profiles[name]))
        for name in profiles.keys() - {plan.profile for plan in plans}
    )


def _update(session: Session, slot: Slot, plan: Plan, item: Item | None, is_live: bool) -> None:
    """`item` is there if a batch asks for the slot. A live change goes before that."""
    old, send = slot.current, bool(item and item.batch.send)
    stands = old is not None and _stands(old, plan)
    if is_live and not stands:
        may_send = send or send_policy.is_allowed(session, slot, plan.job)
        new = _fill(session, slot, plan, may_send, _REPLACED)
        if new.status != Status.COMPLETE and send_policy.outdates_published(slot, plan.job):
            deliveries.withdraw(new)
    elif is_live and old and send_policy.has_sender_caught_up(session, old):
        new = _allow_sending(session, old)
    elif item and old and send_policy.would_lose(item.batch, old):
        return
    elif item and (old is None or not stands or _is_asked_for(old, plan, item.batch.states)):
        new = _fill(session, slot, plan, send, _REPROCESSED)
    elif item and old and not old.may_send and State.UNSENT in item.batch.states:
        new = _allow_sending(session, old)
    else:
        return
    if item:
        session.add(Replacement(item=item, old=None if old is new else old, new=new))


def _stands(run: Run, plan: Plan) -> bool:
    """A new model, version or parameter leaves a result standing; new inputs replace it."""
    if plan.job is None:
        same = run.key is None and (run.status, run.reason) == (plan.status, plan.reason)
        return same or (run.has_result and plan.status is Status.FAILED)
    return send_policy.has_inputs_of(run, plan.job) if run.has_result else run.key == plan.job.key


def _is_asked_for(run: Run, plan: Plan, states: Sequence[str]) -> bool:
    if run.status == Status.FAILED and State.FAILED in states:
        return True
    is_stale = plan.job is not None and run.key != plan.job.key
    return is_stale and State.STALE in states and run.status != Status.REJECTED


def _fill(session: Session, slot: Slot, plan: Plan, may_send: bool, cause: Reason) -> Run:
    """Give a slot the run that a plan calls for. What earlier runs have to deliver is left be."""
    run, job = slot.current, plan.job
    earlier = next(
        (each for each in slot.runs if job and each.has_result and each.key == job.key), None
    )
    if run and (earlier or run.status != Status.WAITING):
        _vacate(run, Status.CANCELLED if run.status == Status.WAITING else Status.SUPERSEDED, cause)
        if earlier:  # which may be the only run to show that an approval is awaited
            run.may_send |= send_policy.awaits_approval(slot)
        run = None
    if earlier:
        _revive(session, earlier, may_send)
        return earlier
    if run is None:
        session.add(run := Run(slot=slot, is_current=True))
    run.subject, run.may_send = plan.subject, may_send
    run.set(plan.status, plan.reason)
    run.job = job.to_json() if job else None
    run.key, run.measure_key = (job.key, job.measure_key) if job else (None, None)
    (Method.of_job(job) if job else Method()).stamp(run)
    if job:
        session.flush()
        agenda.schedule(session, "run", run.id)
    return run


def _vacate(run: Run, status: Status, reason: Reason) -> None:
    run.is_current = False
    if run.status != Status.REJECTED:
        run.set(status, reason)


def retire(run: Run, status: Status, reason: Reason) -> None:
    _vacate(run, status, reason)
    deliveries.withdraw_releases(run.releases)


def _revive(session: Session, run: Run, may_send: bool) -> None:
    """Make an earlier result current again, without computing it again."""
    run.is_current = True
    if run.status == Status.REJECTED:
        return
    published = run.slot.published
    if published and published[-1].run is run and not holds.doubt(run):  # nothing went out since
        run.set(Status.COMPLETE)
        if may_send:
            deliveries.resend(session, published[-1], DeliveryState.WITHDRAWN)
        run.may_send = all(e.state != DeliveryState.WITHDRAWN for e in published[-1].deliveries)
    else:
        run.may_send = may_send
        _queue(session, run)


def _allow_sending(session: Session, run: Run) -> Run:
    run.may_send = True
    if run.status == Status.COMPLETE:  # a held one goes when it is approved
        _queue(session, run)
    return run


def _queue(session: Session, run: Run) -> None:
    run.set(Status.QUEUED)
    agenda.schedule(session, "run", run.id)


def try_again(session: Session, run: Run, by: str) -> str:
    """Empty the slot of a run without a result, for the next match to fill. Returns a sentence."""
    removed.check_images(session, run, "tried again")
    audit.record(session, "retried", by, run)
    message = f"It was tried again. {run.reason_message or ''}".strip()
    retire(run, Status.SUPERSEDED, Reason("retried", message))
    agenda.study_changed(session, run.slot.study)
    return f"The study will be matched again, and a new run will replace run {run.id}."
