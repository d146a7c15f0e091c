"""What a batch would do and what it did, as plain data for commands to show."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pacsnode.batches import comparison
from pacsnode.batches.candidates import Causes
from pacsnode.states import Status
from pacsnode.store import Store
from pacsnode.store.index.tables import Delivery, DeliveryState, Release, ResultObject, Run, Study
from pacsnode.store.index.tables.batches import ENDED, Batch, Item, Replacement, Stage
from pacsnode.store.queries import iso


def planned(session: Session, causes: Causes) -> Iterator[dict[str, Any]]:
    columns = Study.id, Study.uid, Study.accession, Study.date, Study.images_removed_at
    remaining = iter(causes)
    while ids := list(islice(remaining, 1000)):
        query = select(*columns).where(Study.id.in_(ids)).order_by(Study.id.desc())
        for study_id, uid, accession, day, removed_at in session.execute(query):
            yield {
                "study_uid": uid,
                "accession_number": accession,
                "date": day,
                "needs_fetching": removed_at is not None,
                "profiles": causes[study_id],
            }


def summary(session: Session, batch: Batch) -> dict[str, Any]:
    stages = select(Item.stage, func.count()).filter_by(batch_id=batch.id).group_by(Item.stage)
    counts = Counter(dict(session.execute(stages).all()))
    made = select(Run.status, func.count()).join(Replacement, Replacement.new_id == Run.id)
    made = made.join(Item).where(Item.batch_id == batch.id).group_by(Run.status)
    runs = dict(session.execute(made).all())
    left = counts.total() - sum(counts[stage] for stage in ENDED)
    words = [f"{counts[stage]:,} {stage}" for stage in ENDED if counts[stage]]
    outcome = ", ".join(words + [f"{left:,} to go"] * bool(left)) or "nothing to do"
    if runs:
        outcome += "; runs: " + ", ".join(f"{n:,} {status}" for status, n in sorted(runs.items()))
    return {
        "id": batch.id,
        "by": batch.by,
        "created": iso(batch.created_at),
        "finished": iso(batch.finished_at) if batch.finished_at else None,
        "send": batch.send,
        "outcome": outcome,
        "has_failures": bool(counts[Stage.FAILED] or runs.get(Status.FAILED)),
    }


def latest(session: Session, count: int) -> list[dict[str, Any]]:
    found = session.scalars(select(Batch).order_by(Batch.id.desc()).limit(count)).all()
    return [summary(session, batch) for batch in reversed(found)]


def report(store: Store, session: Session, batch: Batch) -> dict[str, Any]:
    """The summary, what stopped short, and each new run against the one that it replaced."""
    stopped = select(Item).filter_by(batch_id=batch.id).where(Item.reason_code.is_not(None))
    pairs = select(Replacement).join(Item).where(Item.batch_id == batch.id)
    return summary(session, batch) | {
        "stopped": [
            _names(item)
            | {"stage": item.stage, "code": item.reason_code, "reason": item.reason_text}
            for item in session.scalars(stopped.order_by(Item.id))
        ],
        "runs": [_pair(store, each) for each in session.scalars(pairs.order_by(Replacement.id))],
    }


def has_untried_deliveries(session: Session, batch: Batch) -> bool:
    query = select(Delivery.id).filter_by(state=DeliveryState.PENDING, attempts=0)
    query = query.join(ResultObject).join(Release)
    query = query.join(Replacement, Replacement.new_id == Release.run_id).join(Item)
    return session.scalar(query.where(Item.batch_id == batch.id).limit(1)) is not None


def _names(item: Item) -> dict[str, Any]:
    study = item.study
    return {
        "study_uid": study.uid if study else item.study_uid,
        "accession_number": study.accession if study else item.accession,
    }


def _pair(store: Store, pair: Replacement) -> dict[str, Any]:
    old, new, changes = pair.old, pair.new, None
    if old and old.has_result and new.has_result:
        moved = comparison.changes(store, old, new)
        changes = [asdict(each) | {"percent": each.percent} for each in moved]
    deliveries = new.releases[-1].deliveries if new.releases else []
    return _names(pair.item) | {
        "profile": new.slot.profile,
        "why": pair.item.why.get(new.slot.profile),
        "old_run": pair.old_id,
        "new_run": new.id,
        "status": new.status,
        "reason": asdict(new.reason) if new.reason else None,
        "may_send": new.may_send,
        "deliveries": dict(Counter(each.state for each in deliveries)),
        "changes": changes,
    }
