"""Feeding the studies of batches to the pipeline, a few at a time and behind live work."""

import logging
import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pacsnode.batches import candidates, create
from pacsnode.config import Config
from pacsnode.config.schedules import State
from pacsnode.problems import Reason, UsageError
from pacsnode.runs import removed, slots
from pacsnode.runs.context import Context
from pacsnode.runs.send_policy import awaits_approval
from pacsnode.runs.staleness import setup_key
from pacsnode.states import Status
from pacsnode.store import agenda
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Run, Study, Task
from pacsnode.store.index.tables.batches import ENDED, OPEN, Batch, Item, Replacement, Stage
from pacsnode.store.queries import find_run

log = logging.getLogger(__name__)

_MOST_MATCHING = 2
_MOST_TURNS = 50
_POSTPONE_S = 1
_OTHER_SETUP = Reason(
    "other_setup",
    "The running node has other settings or another plugin version than the command had.",
    "Restart the node, so that it reads them, and run the command again.",
)
_IMAGES_AWAY = Reason(
    "images_removed",
    "Retention has removed images that it needs, and they could not be fetched.",
    "Send the study, and any other of the same day, again.",
)


def advance(context: Context, only: int | None = None) -> None:
    with context.store.reading() as session:
        if not create.unfinished(session, only):
            return
    with context.store.writing() as session:
        _note_progress(session)
        for batch in create.unfinished(session, only):
            _check_setup(context, session, batch)
            # What has been fetched had its turn when the fetch began.
            while item := create.next_item(session, batch, Stage.FETCHED):
                _admit(session, item)
            for _ in range(_MOST_TURNS):
                item = create.next_item(session, batch, Stage.READY)
                if not (item and is_in_window(context.config, batch) and has_room(session)):
                    break
                _admit(session, item)
            rest = select(Item.id).filter_by(batch_id=batch.id).where(Item.stage.in_(OPEN))
            if not session.scalar(rest.limit(1)):
                batch.finished_at = time.time()
                log.info("batch_finished batch=%d", batch.id)


def is_in_window(config: Config, batch: Batch) -> bool:
    schedule = config.schedules.get(batch.schedule or "")
    return schedule is None or schedule.is_open(time.time())


def has_room(session: Session) -> bool:
    """A queued run means that every worker is busy, however many machines there are."""
    due = select(Task.id).filter_by(kind="match").where(Task.due_at <= clock.now(session))
    queued = select(Run.id).filter_by(status=Status.QUEUED)
    matching = select(func.count()).select_from(Item).filter_by(stage=Stage.MATCHING)
    count = session.scalar(matching) or 0
    is_awaited = (session.scalar(select(func.count()).select_from(due.subquery())) or 0) > count
    return count < _MOST_MATCHING and not is_awaited and not session.scalar(queued.limit(1))


def _check_setup(context: Context, session: Session, batch: Batch) -> None:
    if batch.schedule is not None and batch.schedule not in context.config.schedules:
        gone = Reason("schedule_removed", "Its schedule is no longer in the configuration.")
        create.end_rest(session, batch, Stage.SKIPPED, gone)
    if batch.started_at is None:
        batch.started_at = time.time()
        own = {name: setup_key(profile) for name, profile in context.profiles.items()}
        if batch.schedule is None and not batch.methods.items() <= own.items():
            create.end_rest(session, batch, Stage.FAILED, _OTHER_SETUP)


def _note_progress(session: Session) -> None:
    busy = select(Replacement.id).join(Replacement.new).where(Replacement.item_id == Item.id)
    busy = busy.where(Run.status.in_([Status.QUEUED, Status.RUNNING]))
    for item in session.scalars(select(Item).filter_by(stage=Stage.RUNNING).where(~busy.exists())):
        item.set(Stage.DONE)
    passed_over = select(Item).filter_by(stage=Stage.MATCHING).join(Study)
    for item in session.scalars(passed_over.where(Study.revision == Study.matched_revision)).all():
        assert item.study is not None
        if removed.awaited(session, item.study):  # retention was quicker than the match
            item.set(Stage.READY)
        else:
            reason = Reason("partly_retrieved", "Only part of it is stored.", "Retrieve it again.")
            item.set(Stage.SKIPPED, reason)


def _admit(session: Session, item: Item) -> None:
    study, is_fetched = item.study, item.stage == Stage.FETCHED
    assert study is not None
    if lacking := removed.awaited(session, study):
        _fetch_first(session, item, lacking)
        return
    at_work = select(Item.id).filter_by(study_id=study.id)
    is_live = study.revision != study.matched_revision and not is_fetched
    if is_live or session.scalar(at_work.where(Item.stage.in_([Stage.MATCHING, Stage.RUNNING]))):
        item.due_at = time.time() + _POSTPONE_S
        return
    agenda.partner_changed(session, study)
    agenda.schedule(session, "match", study.id)  # at once: a fetch needs no quiet period
    item.revision = None if study.is_match_deferred else study.revision
    item.is_holding = False
    item.set(Stage.MATCHING)


def _fetch_first(session: Session, item: Item, lacking: list[Study]) -> None:
    item.due_at = time.time() + _POSTPONE_S
    if item.study in lacking:
        item.study_uid, item.due_at = lacking[0].uid, 0
        item.set(Stage.TO_FETCH)
        return
    for partner in lacking:
        other = session.scalar(select(Item).filter_by(batch_id=item.batch_id, study_id=partner.id))
        if other is None:
            session.add(Item(batch=item.batch, study=partner, stage=Stage.READY, due_at=0))
        elif other.stage in ENDED:
            item.set(Stage.FAILED, _IMAGES_AWAY)


def rerun(context: Context, run_id: int, by: str) -> str:
    """Run one run again, if that can change anything. Returns a sentence on what will happen."""
    with context.store.writing() as session:
        run = find_run(session, run_id)
        profile = context.profiles.get(run.slot.profile)
        if not run.is_current:
            raise UsageError("not_current", f"Run {run_id} is {run.status}, and no longer in use.")
        if profile is None or profile.problem:
            raise UsageError("profile_off", f"The profile {run.slot.profile} is off or broken.")
        if run.status in (Status.QUEUED, Status.RUNNING, Status.REJECTED):
            return f"Run {run_id} is {run.status}, so it is not run again."
        if not run.has_result:
            return slots.try_again(session, run, by)
        selection = candidates.Selection([State.STALE], study_ids=[run.slot.study_id])
        if not (causes := candidates.find(session, [profile], selection)):
            return f"Run {run_id} is up to date: it would give the same result."
        request = create.Request(by=by, profiles=[profile], states=selection.states)
        batch = create.create(session, request, causes)
        cause = causes[run.slot.study_id][profile.name]
        is_due = (run.status == Status.HELD and run.may_send) or awaits_approval(run.slot)
        onward = "be sent once it is approved" if is_due else "not be sent"
        return f"Batch {batch.id} runs it again ({cause}). The new result will {onward}."
