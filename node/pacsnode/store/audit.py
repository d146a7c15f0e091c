"""The audit trail. An entry is written in the transaction of what it records."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.store import Store
from pacsnode.store.index.tables import Run, Study, Verdict
from pacsnode.store.index.tables.audit import AuditEntry
from pacsnode.store.lookup import iso


def record(
    session: Session, action: str, actor: str, about: Study | Run | None = None, **detail: object
) -> None:
    """Add an entry to the trail. `detail` must name no patient, since it outlasts a purge."""
    run = about if isinstance(about, Run) else None
    study_id = run.slot.study_id if run else about.id if about else None
    run_id = run.id if run else None
    session.add(
        AuditEntry(action=action, actor=actor, study_id=study_id, run_id=run_id, detail=detail)
    )


def entries(
    store: Store,
    *,
    action: str | None = None,
    actor: str | None = None,
    study_id: int | None = None,
    run_id: int | None = None,
    since: float | None = None,
    until: float | None = None,
    before_id: int | None = None,
    limit: int | None = 100,
) -> list[dict[str, Any]]:
    """List entries, newest first. For the next page, give the last `id` as `before_id`.

    A study's UID and accession number and a verdict's reason are looked up, so a purge ends them.
    """
    wanted = {"action": action, "actor": actor, "study_id": study_id, "run_id": run_id}
    query = select(AuditEntry, Study.uid, Study.accession)
    query = query.outerjoin(Study, Study.id == AuditEntry.study_id)
    for column, value in wanted.items():
        if value is not None:
            query = query.where(getattr(AuditEntry, column) == value)
    if since is not None:
        query = query.where(AuditEntry.at >= since)
    if until is not None:
        query = query.where(AuditEntry.at < until)
    if before_id is not None:
        query = query.where(AuditEntry.id < before_id)
    with store.reading() as session:
        found = session.execute(query.order_by(AuditEntry.id.desc()).limit(limit))
        return [_describe(session, *row) for row in found.all()]


def actions(store: Store) -> list[str]:
    """List the kinds of action that have been recorded."""
    with store.reading() as session:
        return sorted(session.scalars(select(AuditEntry.action).distinct()))


def _describe(
    session: Session, entry: AuditEntry, uid: str | None, accession: str | None
) -> dict[str, Any]:
    verdict = session.get(Verdict, entry.detail["verdict"]) if "verdict" in entry.detail else None
    return {
        "id": entry.id,
        "at": iso(entry.at),
        "action": entry.action,
        "actor": entry.actor,
        "study_id": entry.study_id,
        "study_uid": uid,
        "accession_number": accession,
        "run_id": entry.run_id,
        "detail": entry.detail | ({"reason": verdict.reason} if verdict and verdict.reason else {}),
    }
