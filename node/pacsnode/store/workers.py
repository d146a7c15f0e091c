"""The nodes and workers that are running, and the runs that each holds.

An unfinished run is either on the agenda or held by the process that `Run.worker` names.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Integer, case, cast, select
from sqlalchemy.orm import Session

from pacsnode.states import Status
from pacsnode.store import Store, agenda
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Run, Slot, Task
from pacsnode.store.index.tables.batches import Replacement
from pacsnode.store.index.tables.workers import Worker
from pacsnode.store.queries import iso

_UNFINISHED = Run.status.in_([Status.QUEUED, Status.RUNNING])


def alive(store: Store) -> list[dict[str, Any]]:
    """Each node and worker, oldest first. `differs` names the profiles that it leaves alone."""
    if not (store.is_shared or store.is_served()):
        return []
    with store.reading() as session:
        query = select(Worker).where(Worker.is_alive(clock.now(session))).order_by(Worker.id)
        running = select(Run.id).filter_by(status=Status.RUNNING).order_by(Run.id)
        node = newest_node(session)
        return [
            {
                "name": each.name,
                "kind": each.kind,
                "since": iso(each.started_at),
                "last_seen": iso(each.seen_at),
                "capacity": each.capacity,
                "runs": list(session.scalars(running.filter_by(worker=each.name))),
                "differs": sorted(node.differences(each.profiles)) if node else [],
            }
            for each in session.scalars(query).all()
        ]


def newest_node(session: Session) -> Worker | None:
    """The node whose profiles count, so that an upgrade takes effect when its node starts."""
    query = select(Worker).filter_by(kind="node").order_by(Worker.started_at.desc())
    return session.scalar(query.limit(1))


def due_runs(session: Session, leave: Collection[str], limit: int) -> list[Task]:
    """The agenda's next runs, live ones first, other than those of the profiles in `leave`."""
    query = select(Task).where(Task.kind == "run", Task.due_at <= clock.now(session))
    run_id = case((Task.kind == "run", cast(Task.subject, Integer)))
    if leave:
        theirs = select(Run.id).join(Slot).where(Run.id == run_id, Slot.profile.in_(leave))
        query = query.where(~theirs.exists())
    is_of_a_batch = select(Replacement.id).filter_by(new_id=run_id).exists()
    return list(session.scalars(query.order_by(is_of_a_batch, Task.due_at).limit(limit)))


def take(session: Session, name: str, entry: Task) -> bool:
    """Move a run from the agenda into a process's hands, unless it is queued no longer."""
    session.delete(entry)
    run = session.get(Run, int(entry.subject))
    if run is None or run.status != Status.QUEUED:
        return False
    run.worker = name
    return True


def abandoned(session: Session, name: str, in_hand: Collection[int]) -> list[Run]:
    """The runs of processes that are gone, and those that this one holds only in name."""
    gone = Run.worker.is_not(None) & Run.worker.not_in(select(Worker.name))
    unnamed = Run.worker.is_(None) & (Run.status == Status.RUNNING)
    dropped = (Run.worker == name) & Run.id.not_in(in_hand)
    return list(session.scalars(select(Run).where(_UNFINISHED, gone | unnamed | dropped)))


def put_back(session: Session, run: Run, was_killed: bool, delay_s: float = 0) -> None:
    """Its holder, should it go on, then finds that the run is no longer its own."""
    run.interruptions += was_killed
    run.worker = None
    run.set(Status.QUEUED)
    agenda.schedule(session, "run", run.id, delay_s)
