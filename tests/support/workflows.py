"""Carrying out a store's workflows by hand, in the test's thread and in the queue's order."""

import math
import time

from sqlalchemy import text

from pacsnode.service.workflows import STEPS
from pacsnode.store import queues
from pacsnode.store.queues import Workflow


def subjects(store, *kinds):
    """What the unfinished workflows of these kinds are about."""
    with store.reading() as session:
        rows = queues.unfinished(session, *map(Workflow, kinds))
    return [queues.subject_of(row.workflow_uuid) for row in rows]


def end_delays(store, *kinds, until=math.inf):
    with store.writing() as session:
        for row in queues.unfinished(session, *map(Workflow, kinds), status="DELAYED"):
            if row.delay_until_epoch_ms <= until * 1000:
                _set_status(store, session, row, "ENQUEUED")


def work(context, *kinds):
    """Run the workflows of these kinds until none is ready."""
    store = context.store
    end_delays(store, *kinds, until=time.time())
    while True:
        with store.writing() as session:
            ready = queues.unfinished(session, *map(Workflow, kinds), status="ENQUEUED", limit=1)
            if not ready:
                return
            _set_status(store, session, row := ready[0], "SUCCESS")
        workflow, subject = Workflow(row.name), queues.subject_of(row.workflow_uuid)
        subject = int(subject) if subject.isdigit() else subject
        for step in STEPS[workflow]:
            if (delay_s := step(context, subject)) is not None:
                with store.writing() as session:
                    queues.enqueue(session, workflow, subject, row.priority, delay_s=delay_s)
                break


def _set_status(store, session, row, status):
    table = "dbos.workflow_status" if store.is_shared else "workflow_status"
    statement = text(f"UPDATE {table} SET status = :status WHERE workflow_uuid = :id")
    session.execute(statement, {"status": status, "id": row.workflow_uuid})
