"""Moving due entries from the agenda to the job queue, and abandoned work back."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import delete, select
from sqlalchemy.exc import OperationalError

from pacsnode.problems import Failed, is_disk_full
from pacsnode.service.heartbeat import Member
from pacsnode.service.jobs import Jobs, launched
from pacsnode.states import Status
from pacsnode.store import Store, agenda, workers
from pacsnode.store.index import clock
from pacsnode.store.index.sqlite import INDEX_DAMAGED
from pacsnode.store.index.tables import Task
from pacsnode.store.index.tables.workers import Worker

log = logging.getLogger(__name__)

Handlers = Mapping[agenda.Kind, Callable[[str], None]]

_POLL_S = 0.1
_ALERT_S = 0.5
"""A queue has room again only when DBOS has recorded a job's end, a moment after it."""
_TIDY_S = 60
_PAUSE_AFTER_ERROR_S = 15
_PAUSE_IN_OUTAGE_S = 3
_LAST_ROUND_S = 3


@contextmanager
def dispatching(
    store: Store, member: Member, handlers: Handlers, stopping: threading.Event
) -> Iterator[None]:
    """Carry out the agenda for the length of the block."""
    dispatcher = _Dispatcher(store, member, handlers, stopping)
    with launched(store, member, dispatcher.attempt) as jobs:
        thread = threading.Thread(target=dispatcher.dispatch, args=(jobs,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join(_LAST_ROUND_S)  # DBOS waits for ever for a database that is down


class _Dispatcher:
    def __init__(
        self, store: Store, member: Member, handlers: Handlers, stopping: threading.Event
    ) -> None:
        self._store, self._member = store, member
        self._handlers, self._stopping = handlers, stopping
        self._in_hand: dict[str, int] = {}
        """The runs that this process is busy with, by their jobs' IDs."""
        self._attempting: set[str] = set()
        self._unattended: set[str] = set()
        """This process's jobs that were under way at the last look, with no thread at them."""
        self._job_ended = threading.Event()
        """One job usually enters the next, which then need not wait for a poll."""

    def dispatch(self, jobs: Jobs) -> None:
        """Go on until the process stops."""
        recover_at = tidy_at = alert_until = 0.0
        while True:
            if self._job_ended.wait(_POLL_S):
                self._job_ended.clear()
                alert_until = time.monotonic() + _ALERT_S
            if self._stopping.is_set():
                return
            try:
                if time.monotonic() > recover_at:
                    self._recover_runs()
                    self._recover_jobs(jobs)
                    recover_at = time.monotonic() + self._member.round_s
                with self._store.reading() as session:
                    due = agenda.due_kinds(session)
                if self._member.kind == "node":  # a worker listens to no queue
                    if has_news := bool(due - {"run"}):
                        self._enqueue(jobs)
                    if has_news or time.monotonic() < alert_until:
                        jobs.wake()
                if "run" in due:
                    self._start_runs(jobs)
                if time.monotonic() > tidy_at:
                    tidy_at = time.monotonic() + _TIDY_S
                    jobs.forget_finished()
            except Exception as error:  # noqa: BLE001 - the next round tries again
                self._stopping.wait(report("dispatch_failed", error))

    def attempt(self, token: str, kind: agenda.Kind, subject: str) -> None:
        """Do a task, or else put it back on the agenda: a full disk must not lose it."""
        self._attempting.add(token)
        try:
            self._attempt(token, kind, subject)
        finally:
            self._attempting.discard(token)
            self._job_ended.set()

    def _attempt(self, token: str, kind: agenda.Kind, subject: str) -> None:
        delay_s = 0.0
        try:
            if not self._stopping.is_set():
                self._handlers[kind](subject)
                return
        except Exception as error:  # noqa: BLE001 - it is tried again
            delay_s = report(f"task_failed kind={kind} subject={subject}", error)
        finally:
            self._in_hand.pop(token, None)
        while True:
            try:
                with self._store.writing() as session:
                    agenda.schedule(session, kind, subject, delay_s)
                return
            except Exception:
                if self._stopping.wait(_PAUSE_IN_OUTAGE_S):
                    raise  # the next start finds what is unfinished

    def _enqueue(self, jobs: Jobs) -> None:
        with self._store.reading() as session:
            query = select(Task).where(Task.kind != "run", Task.due_at <= clock.now(session))
            due = list(session.scalars(query.order_by(Task.due_at).limit(100)))
        for entry in due:
            jobs.enqueue(entry)
        if due:
            with self._store.writing() as session:
                session.execute(delete(Task).where(Task.token.in_([each.token for each in due])))

    def _start_runs(self, jobs: Jobs) -> None:
        """Take only what can start at once, so that the rest stays free for other machines."""
        if (room := self._member.capacity - len(self._in_hand)) <= 0:
            return
        with self._store.reading() as session:
            if not workers.due_runs(session, self._member.differs or (), 1):
                return
            if (leave := self._member.compare(session)) is None:
                return
        with self._store.writing() as session:
            due = workers.due_runs(session, leave, room)
            taken = [each for each in due if workers.take(session, self._member.name, each)]
        for entry in taken:
            self._in_hand[entry.token] = int(entry.subject)
            try:
                jobs.start(entry)
            except Exception:
                self._in_hand.pop(entry.token, None)
                raise

    def _recover_runs(self) -> None:
        mine = self._member.name, list(self._in_hand.copy().values())
        with self._store.reading() as session:
            if not workers.abandoned(session, *mine):
                return
        with self._store.writing() as session:
            for run in workers.abandoned(session, *mine):
                log.warning("run_requeued run=%d worker=%s", run.id, run.worker)
                workers.put_back(session, run, was_killed=run.status == Status.RUNNING)

    def _recover_jobs(self, jobs: Jobs) -> None:
        under_way = jobs.under_way()  # first, since a process joins before it takes a job
        with self._store.reading() as session:
            present = {self._member.name, *session.scalars(select(Worker.name))}
        # DBOS leaves a job under way if it cannot record its end, as on a full disk, and that
        # blocks its queue. It takes two looks to tell this from a job that is starting or ending.
        mine = {job.token for job in under_way if job.worker == self._member.name}
        unattended = mine - self._attempting
        stranded, self._unattended = unattended & self._unattended, unattended
        for job in under_way:
            if job.worker not in present or job.token in stranded:
                with self._store.writing() as session:
                    agenda.schedule(session, job.kind, job.subject)
                jobs.cancel(job)
                self._in_hand.pop(job.token, None)
                log.warning("job_requeued kind=%s subject=%s", job.kind, job.subject)


def report(event: str, error: Exception) -> float:
    """Log an error, and say how many seconds to wait before the next try."""
    if isinstance(error, OperationalError):
        log.error("%s reason=database_unavailable: %s", event, error.orig)
        return _PAUSE_IN_OUTAGE_S
    if is_disk_full(error):
        log.error("%s reason=disk_full", event)
    elif isinstance(error, Failed) and error.reason.code == INDEX_DAMAGED:
        log.error("%s reason=%s: %s", event, INDEX_DAMAGED, error.reason.action)
    else:
        log.error("%s", event, exc_info=error)
    return _PAUSE_AFTER_ERROR_S
