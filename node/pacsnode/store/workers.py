"""The nodes and workers that are running."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.states import Status
from pacsnode.store import Store
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Run
from pacsnode.store.index.tables.workers import Worker
from pacsnode.store.queries import iso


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
