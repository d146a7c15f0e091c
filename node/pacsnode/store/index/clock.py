"""The one clock that all machines share."""

import time

from sqlalchemy import text
from sqlalchemy.orm import Session


def now(session: Session) -> float:
    """Return the seconds since the epoch on the machine that has the index."""
    if session.get_bind().dialect.name == "sqlite":
        return time.time()
    query = text("SELECT extract(epoch FROM clock_timestamp())")
    return float(session.connection().execute(query).scalar_one())  # which flushes nothing
