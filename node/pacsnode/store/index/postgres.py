"""The index of several machines: PostgreSQL, and its advisory locks.

A lock belongs to a session of the server. So whoever loses one, by freezing or by a restart of
the server, has lost the session too, and that is what keeps it from committing afterwards.
"""

import logging
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psycopg.errors import LockNotAvailable
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from pacsnode.config import NodeSettings
from pacsnode.problems import Failed
from pacsnode.store.index.postgres_engine import database_url, postgres_engine

log = logging.getLogger(__name__)

_SPACE = 0x70616373
"""The first of a lock's two keys, "pacs"."""
_WRITER = 0
_HOLDER = f"""
    SELECT pid FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ({_SPACE}, :key, 2)
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_BECOME_WRITER = text(
    f"SET LOCAL lock_timeout = '2s'; SELECT pg_advisory_xact_lock({_SPACE}, {_WRITER}); "
    "SET LOCAL lock_timeout = 0"
)
# Unlike idle_in_transaction_session_timeout, this also finds one that froze within a statement.
_END_FROZEN_WRITER = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE pid IN ({_HOLDER}) AND wait_event_type = 'Client'
    AND state_change < clock_timestamp() - make_interval(secs => :seconds)
""")


class _Held(threading.local):
    def __init__(self) -> None:
        self.pids: dict[str, int] = {}
        """The server's process for each name that this thread took."""


class Postgres:
    def __init__(self, settings: NodeSettings) -> None:
        self._url, self._timeout_s = database_url(settings), settings.worker_timeout_seconds
        self._writer = threading.Lock()  # so that waiting threads take no connections
        self._held = _Held()
        # A stricter level would take its snapshot before the lock, and miss the last writer's work.
        self.engine = postgres_engine(self._url, self._timeout_s, isolation_level="READ COMMITTED")
        self._locks = postgres_engine(
            self._url, self._timeout_s, "idle_session_timeout", isolation_level="AUTOCOMMIT"
        )

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._writer, Session(self.engine, expire_on_commit=False) as session:
            self._become_writer(session)
            self._check_held(session)
            yield session
            self._check_held(session)
            session.commit()

    def _become_writer(self, session: Session) -> None:
        while True:
            try:
                session.execute(_BECOME_WRITER)
                return
            except OperationalError as error:
                if not isinstance(error.orig, LockNotAvailable):
                    raise
            session.rollback()
            if session.scalar(_END_FROZEN_WRITER, {"key": _WRITER, "seconds": self._timeout_s}):
                log.warning("writer_ended reason=frozen")

    def _check_held(self, session: Session) -> None:
        for name, pid in self._held.pids.items():
            if session.scalar(text(_HOLDER), {"key": _key(name)}) != pid:
                raise Failed(
                    "lock_lost",
                    f"This process lost its lock on {name}: it stalled, or the database restarted.",
                    "Try again.",
                )

    @contextmanager
    def exclusively(self, name: str) -> Iterator[bool]:
        keys = f"{_SPACE}, {_key(name)}"
        attempt = text(f"SELECT pg_try_advisory_lock({keys}), pg_backend_pid()")
        with self._locks.connect() as connection:
            is_mine, pid = connection.execute(attempt).one()
            if not is_mine:
                yield False
                return
            self._held.pids[name] = pid
            try:
                with _kept_awake(connection, self._timeout_s / 12):
                    yield True
            finally:
                del self._held.pids[name]
                if not connection.invalidated:
                    try:
                        connection.execute(text(f"SELECT pg_advisory_unlock({keys})"))
                    except DBAPIError:
                        connection.invalidate()

    def is_held(self, name: str) -> bool:
        with self.engine.connect() as connection:
            return connection.scalar(text(_HOLDER), {"key": _key(name)}) is not None

    def check(self) -> None:
        """The server checks its own pages."""

    def workflow_engine(self) -> Engine:
        return postgres_engine(self._url, self._timeout_s, "idle_in_transaction_session_timeout")

    def unusable(self, cause: object) -> Failed:
        return Failed(
            "no_database",
            f"The database of node.database_url cannot be used ({cause}).",
            "Check that it is running and is this user's, and the password in "
            "node.database_password_file or PGPASSWORD.",
        )

    def close(self) -> None:
        self.engine.dispose()
        self._locks.dispose()


def _key(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1 or 1


@contextmanager
def _kept_awake(connection: Connection, pause_s: float) -> Iterator[None]:
    """Keep the server from ending an idle session, for as long as this process is not frozen."""
    done = threading.Event()

    def ping() -> None:
        with suppress(DBAPIError):  # the holder finds out when it next writes
            while not done.wait(pause_s):
                connection.execute(text("SELECT 1"))

    thread = threading.Thread(target=ping, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
