"""The durable job queue. This is the only module that touches DBOS."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from dbos import DBOS, SetEnqueueOptions, SetWorkflowID
from dbos import error as dbos_error

from pacsnode.service.heartbeat import Member
from pacsnode.store import Store, agenda
from pacsnode.store.index.tables import Task

Attempt = Callable[[str, agenda.Kind, str], None]
"""Takes an entry's token, kind and subject."""

_APPLICATION_VERSION = "1"
"""DBOS dequeues only jobs of its own version, so this must not follow the package's."""
_POLL_S = 1
"""For what other machines enqueue. A node wakes its queues for its own jobs."""
_PRIORITY = 10
_KEEP_FINISHED = timedelta(minutes=10)
_QUEUES: dict[str, dict[str, Any]] = {
    "match": {"worker_concurrency": 2},
    # One at a time for each destination, on all machines, so that a stalled one holds up no other.
    "deliver": {"partition_concurrency": 1},
}


@dataclass(frozen=True)
class Started:
    token: str
    worker: str | None
    kind: agenda.Kind
    subject: str


class Jobs:
    """An entry's token is its job's ID, so handing it over twice is once."""

    def __init__(self, workflow: Callable[[str, Any, str], None]) -> None:
        self._workflow = workflow
        self._queues = {
            name: DBOS.register_queue(
                name, polling_interval_sec=_POLL_S, on_conflict="always_update", **limits
            )
            for name, limits in _QUEUES.items()
        }

    def enqueue(self, entry: Task) -> None:
        """For whichever node has room."""
        partition = entry.subject if entry.kind == "deliver" else None
        options = SetEnqueueOptions(priority=_PRIORITY, queue_partition_key=partition)
        with SetWorkflowID(entry.token), options:
            self._queues[entry.kind].enqueue(self._workflow, entry.token, entry.kind, entry.subject)

    def wake(self) -> None:
        """Have the queues start what they can, without waiting for their next poll."""
        for name in self._queues:
            DBOS.wake_queue(name)

    def start(self, entry: Task) -> None:
        """In this process. Runs have no queue, as DBOS gives all machines the same concurrency."""
        with SetWorkflowID(entry.token):
            DBOS.start_workflow(self._workflow, entry.token, entry.kind, entry.subject)

    def under_way(self) -> list[Started]:
        """On any machine. DBOS leaves those of a dead process like this for ever."""
        return [
            Started(each.workflow_id, each.executor_id, *each.input["args"][-2:])
            for each in DBOS.list_workflows(status="PENDING", load_output=False)
            if each.input
        ]

    def cancel(self, job: Started) -> None:
        DBOS.cancel_workflow(job.token)

    def forget_finished(self) -> None:
        finished = DBOS.list_workflows(
            status=["SUCCESS", "ERROR", "CANCELLED"],
            completed_before=(datetime.now(UTC) - _KEEP_FINISHED).isoformat(),
            limit=10_000,
            load_input=False,
            load_output=False,
        )
        DBOS.delete_workflows([each.workflow_id for each in finished])


@contextmanager
def launched(store: Store, member: Member, attempt: Attempt) -> Iterator[Jobs]:
    """DBOS allows this once in a process."""
    engine = store.database.jobs_engine()
    DBOS(
        config={
            "name": "pacsnode",
            "system_database_engine": engine,
            "application_version": _APPLICATION_VERSION,
            "executor_id": member.name,
            "use_listen_notify": False,
            "log_level": "ERROR",
        }
    )

    @DBOS.workflow(name="task")
    def task(token: str, kind: agenda.Kind, subject: str) -> None:
        DBOS.run_step({"name": kind}, attempt, token, kind, subject)

    logging.getLogger("dbos").addFilter(_is_news)
    DBOS.listen_queues(list(_QUEUES) if member.kind == "node" else [])
    try:
        DBOS.launch()
        yield Jobs(task)
    finally:
        DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=5)
        engine.dispose()


def _is_news(record: logging.LogRecord) -> bool:
    """A thawed process finds its jobs cancelled, which is no error."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, dbos_error.DBOSAwaitedWorkflowCancelledError)
