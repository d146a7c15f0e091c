"""Getting out of a damaged SQLite index: setting it aside, and saving the tables that are whole."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import MetaData

from pacsnode.config import NodeSettings
from pacsnode.problems import Failed
from pacsnode.store import Store, files
from pacsnode.store.backup.folder import connected
from pacsnode.store.index import migrations, tables
from pacsnode.store.index.sqlite import DAMAGE_MARK, INDEX_DAMAGED, Sqlite

_READ_CUT_FILES = "PRAGMA writable_schema = ON"
"""Without this, SQLite reads nothing of a file that is shorter than its header says."""


def is_damaged(settings: NodeSettings) -> bool:
    """Read the whole of a node's SQLite index, and tell whether it is damaged."""
    if settings.database_url or not settings.data_dir.is_dir():
        return False
    try:
        with Store.of(settings) as store:
            store.database.check()
    except Failed as failure:
        if failure.reason.code != INDEX_DAMAGED:
            raise
        return True
    return False


def set_aside(root: Path) -> Path:
    """Move the index to a new name, which is returned. Sending is paused until a person looks."""
    aside = root / f"damaged-index-{time.strftime('%Y%m%dT%H%M%S')}.sqlite"
    with closing(Sqlite(root)) as index, index.exclusively("serve") as is_mine:
        if not is_mine:
            raise Failed("already_serving", f"A node is serving {root}.", "Stop it first.")
        (root / "sending-paused").touch()
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                files.put(root / f"index.sqlite{suffix}", Path(f"{aside}{suffix}"))
        (root / DAMAGE_MARK).unlink(missing_ok=True)
    return aside


def salvage(damaged: Path) -> list[str]:
    """Make a new index beside a damaged one, and return the names of the tables that are lost.

    A table is saved whole or not at all. Part of one could bring back a value that was corrected,
    or a result that was rejected.
    """
    target, draft = damaged.with_name("index.sqlite"), damaged.with_name("salvaged.sqlite")
    draft.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(damaged)) as source:
            source.execute(_READ_CUT_FILES)
            (revision,) = source.execute("SELECT version_num FROM alembic_version").fetchone()
    except (sqlite3.DatabaseError, TypeError):
        return sorted(tables.Base.metadata.tables)
    with connected(draft) as index:
        migrations.upgrade(index, revision)
        schema = MetaData()
        schema.reflect(index)
    with closing(sqlite3.connect(draft)) as connection:
        connection.execute("PRAGMA foreign_keys = ON")  # a table goes with one that it refers to
        connection.execute(_READ_CUT_FILES)
        connection.execute("ATTACH ? AS damaged", [str(damaged)])
        names = [table.name for table in schema.sorted_tables if table.name != "alembic_version"]
        lost = [name for name in names if not _copy(connection, name)]
        _keep_last_ids(connection)
    files.sync(draft)
    files.put(draft, target)
    return lost


def _copy(connection: sqlite3.Connection, table: str) -> bool:
    try:
        with connection:
            connection.execute(
                f'INSERT INTO main."{table}" SELECT * FROM damaged."{table}" NOT INDEXED WHERE true'
            )
    except sqlite3.DatabaseError:
        return False
    return True


def _keep_last_ids(connection: sqlite3.Connection) -> None:
    """Keep a lost row's ID from being given again, since the audit trail names rows by ID."""
    with suppress(sqlite3.DatabaseError), connection:
        last = connection.execute("SELECT name, seq FROM damaged.sqlite_sequence").fetchall()
        connection.execute("DELETE FROM main.sqlite_sequence")
        connection.executemany("INSERT INTO main.sqlite_sequence VALUES (?, ?)", last)
