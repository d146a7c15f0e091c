"""The index of one machine: SQLite, and locks on files."""

import fcntl
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Engine, PoolProxiedConnection, create_engine, event, text
from sqlalchemy.orm import Session

from pacsnode.problems import Failed


class Sqlite:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._writer = threading.Lock()  # SQLite's own wait for a lock is a sleep loop
        self.engine = _engine(root / "index.sqlite")
        self._direct: PoolProxiedConnection | None = None

    @contextmanager
    def writing(self) -> Iterator[Session]:
        with self._writer, Session(self.engine, expire_on_commit=False) as session:
            session.execute(text("BEGIN IMMEDIATE"))
            yield session
            session.commit()

    @contextmanager
    def writing_directly(self) -> Iterator[sqlite3.Connection]:
        """Likewise, on the driver's own connection."""
        with self._writer:
            self._direct = self._direct or self.engine.raw_connection()
            connection = self._direct.driver_connection
            assert isinstance(connection, sqlite3.Connection)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection

    @contextmanager
    def exclusively(self, name: str, mode: int = fcntl.LOCK_EX) -> Iterator[bool]:
        with (self._root / f"{name}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                is_mine = False
            else:
                is_mine = True
            yield is_mine

    def is_held(self, name: str) -> bool:
        with self.exclusively(name, fcntl.LOCK_SH) as is_free:
            return not is_free

    def jobs_engine(self) -> Engine:
        return _engine(self._root / "jobs.sqlite")

    def unusable(self, cause: object) -> Failed:
        return Failed(
            "bad_index",
            f"{self._root / 'index.sqlite'} cannot be opened ({cause}).",
            "If it is damaged, move it away and run `pacsnode reindex`.",
        )

    def close(self) -> None:
        with self._writer:
            if self._direct:
                self._direct.close()
                self._direct = None
        self.engine.dispose()


def _engine(path: Path) -> Engine:
    # Errors would otherwise quote the values of a statement, and so put names into logs.
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 60},
        hide_parameters=True,
        max_overflow=-1,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine
