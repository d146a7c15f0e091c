"""Handing on the workflows of an executor that is gone. DBOS would leave them pending for ever."""

import logging
import shutil
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.runs import lifecycle
from pacsnode.states import Status
from pacsnode.store import Store, queues
from pacsnode.store.index.tables import Run
from pacsnode.store.index.tables.workers import Worker
from pacsnode.store.queues import Workflow

log = logging.getLogger(__name__)

TAKEOVER_LOCK = "takeover"
"""Only its holder moves a workflow from one queue to another."""
_OWN_QUEUE = "runs@"


def queue_of_executor(name: str) -> str:
    """Return the name of the queue from which one of several machines starts its runs."""
    return _OWN_QUEUE + name


class Takeover:
    """A takeover enqueues again the workflows that no living process is working on."""

    def __init__(self, store: Store, name: str, active: Collection[str]) -> None:
        """`active` has, at any time, the workflows that a thread of this process is running."""
        self._store, self._name, self._active = store, name, active
        self._unattended: set[str] = set()

    def hand_on(self, leaving: bool = False) -> None:
        """Enqueue again what nobody is working on. With `leaving`, this process counts as gone."""
        store, client = self._store, queues.client(self._store.database.engine)
        with store.exclusively(TAKEOVER_LOCK) as is_mine, store.reading() as session:
            if not is_mine:
                return
            # These are read first, since a process joins before it makes a queue or takes work.
            names = {queue.name for queue in client.list_queues()} | queues.with_work(session)
            own_queues = [name for name in names if name.startswith(_OWN_QUEUE)]
            folders, holders = store.executor_folders(), _holders(session, own_queues)
            present = {self._name, *session.scalars(select(Worker.name))}
            present -= {self._name} if leaving else set()
            stranded = self._stranded([key for key in holders if holders[key] == self._name])
            for workflow_id, holder in holders.items():
                if holder not in present or workflow_id in stranded:
                    self._requeue(workflow_id, holder, is_planned=leaving)
            for name in own_queues:
                if name.removeprefix(_OWN_QUEUE) not in present:
                    client.delete_queue(name)
            for name in folders.keys() - present:  # they hold patients' images
                shutil.rmtree(folders[name], ignore_errors=True)

    def _stranded(self, mine: list[str]) -> set[str]:
        """Find this process's workflows whose end DBOS could not record, as on a full disk.

        It takes two looks to tell such a workflow from one that is just starting or ending.
        """
        unattended = {key for key in mine if key not in self._active}
        stranded, self._unattended = unattended & self._unattended, unattended
        return stranded

    def _requeue(self, workflow_id: str, holder: str, is_planned: bool) -> None:
        workflow, subject = Workflow(workflow_id.partition("/")[0]), queues.subject_of(workflow_id)
        if workflow is Workflow.RUN:
            with self._store.writing() as session:
                run = session.get(Run, int(subject))
                if run and (run.status, run.worker) == (Status.RUNNING, holder):
                    lifecycle.put_back(session, run, was_killed=not is_planned)
                    log.warning("run_requeued run=%d worker=%s", run.id, holder)
        client = queues.client(self._store.database.engine)
        client.resume_workflow(workflow_id, queue_name=queues.queue_of(workflow).value)
        if not is_planned:
            log.warning("job_requeued kind=%s subject=%s", workflow, subject)


def _holders(session: Session, own_queues: list[str]) -> dict[str, str]:
    """Map each workflow that an executor has taken to that executor's name."""
    holders = {
        row.workflow_uuid: name.removeprefix(_OWN_QUEUE)
        for name in own_queues
        for row in queues.unfinished(session, Workflow.RUN, queue_name=name)
    }
    pending = queues.unfinished(session, *Workflow, status="PENDING")
    return holders | {row.workflow_uuid: row.executor_id for row in pending}
