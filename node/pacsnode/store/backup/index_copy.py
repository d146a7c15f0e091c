"""Copying the index from one database to another, whichever kind each is."""

import json
from typing import Any

from sqlalchemy import JSON, Connection, Table, Text, cast, null, select, text
from sqlalchemy.orm import Session

from pacsnode.store.index.tables import Base
from pacsnode.store.index.tables.workers import Worker

_BATCH = 1000
# Workers stay behind: they are processes of the other store.
_TABLES = [table for table in Base.metadata.sorted_tables if table.name != Worker.__tablename__]


def frozen(session: Session) -> Connection:
    """Make a new session see one moment of the index, without holding up any writer."""
    if session.get_bind().dialect.name != "sqlite":
        return session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
    session.execute(text("BEGIN"))  # the driver begins only before a write
    return session.connection()


def is_empty(connection: Connection) -> bool:
    """Tell whether an index has no rows."""
    return not any(connection.scalar(select(table.c.id).limit(1)) for table in _TABLES)


def copy_index(source: Connection, target: Connection) -> None:
    """Copy all rows to an empty index, and let its new IDs continue after the source's."""
    for table in _TABLES:
        # As text, since SQL's NULL and JSON's null would both come out as None.
        documents = [column.name for column in table.c if isinstance(column.type, JSON)]
        columns = (cast(c, Text).label(c.name) if c.name in documents else c for c in table.c)
        query = select(*columns).order_by(table.c.id).execution_options(yield_per=_BATCH)
        for rows in source.execute(query).mappings().partitions(_BATCH):
            values = [{**row, **{name: _parsed(row[name]) for name in documents}} for row in rows]
            target.execute(table.insert(), values)
        if last := _last_id(source, table):
            _set_last_id(target, table, last)


def _parsed(document: str | None) -> Any:
    return null() if document is None else json.loads(document)


def _last_id(connection: Connection, table: Table) -> int | None:
    """Return the highest ID ever given. The audit trail may name it after its row is purged."""
    query = {
        "sqlite": "SELECT seq FROM sqlite_sequence WHERE name = :name",
        "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, 'id'))",
    }[connection.dialect.name]
    last: int | None = connection.scalar(text(query), {"name": table.name})
    return last


def _set_last_id(connection: Connection, table: Table, last: int) -> None:
    statements = {
        "sqlite": [
            "DELETE FROM sqlite_sequence WHERE name = :name",
            "INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last)",
        ],
        "postgresql": ["SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"],
    }[connection.dialect.name]
    for statement in statements:
        connection.execute(text(statement), {"name": table.name, "last": last})
