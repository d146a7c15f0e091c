"""Work that is due, written in the same transaction as the change that calls for it.

The job queue has a database of its own, and a crash between two commits would lose work. So
everything, a command run while the node is down included, only writes here, and the node moves due
entries to the queue.
"""

from typing import Literal
from uuid import uuid4

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from pacsnode.store.index import clock
from pacsnode.store.index.tables import Study, Task

Kind = Literal["match", "run", "deliver"]

_DUE_KINDS = select(Task.kind).where(Task.due_at <= bindparam("now")).distinct()


def schedule(session: Session, kind: Kind, subject: int | str, delay_s: float = 0) -> None:
    """Enter work, unless it is entered already for an earlier time. A match waits for the later."""
    task, due_at = _task(session, kind, subject), clock.now(session) + delay_s
    task.due_at = (max if kind == "match" else min)(task.due_at or due_at, due_at)


def study_changed(session: Session, study: Study, quiet_s: float = 0) -> None:
    """Have a study matched once it has been quiet. Each change starts the wait anew."""
    partner_changed(session, study, quiet_s)
    study.changed_revision = study.revision


def partner_changed(session: Session, study: Study, quiet_s: float = 0) -> None:
    """Likewise for a change in another study of the day, which is not passed back."""
    study.revision += 1
    schedule(session, "match", study.id, quiet_s)


def due_kinds(session: Session) -> set[str]:
    """Asked ten times a second, so its statement is built only once."""
    return set(session.connection().scalars(_DUE_KINDS, {"now": clock.now(session)}))


def is_settling(session: Session, study: Study) -> bool:
    query = select(Task.id).filter_by(kind="match", subject=str(study.id))
    return session.scalar(query.where(Task.due_at > clock.now(session))) is not None


def _task(session: Session, kind: Kind, subject: int | str) -> Task:
    task = session.scalar(select(Task).filter_by(kind=kind, subject=str(subject)))
    if task is None:
        session.add(task := Task(kind=kind, subject=str(subject)))
    task.token = uuid4().hex
    return task
