"""Deleting files that the index has let go of.

A path is noted in the transaction that lets go of it, and deleted after that has committed. So a
crash can leave a file too many, which the next round deletes, but never one too few.
"""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.problems import Failed
from pacsnode.store import Store, files, integrity
from pacsnode.store.index.tables.catalogue import Discard

LOCK = "discards"
"""Only its holder deletes files. A backup holds it so that none vanishes."""
_BATCH = 200
_PATIENCE_S = 10


def add(session: Session, paths: Iterable[str]) -> None:
    """Note files or folders to delete once this transaction has committed."""
    session.add_all(Discard(path=path) for path in paths)


@contextmanager
def lock(store: Store) -> Iterator[None]:
    """Hold the right to delete files for a block. Wait a little for it, then raise `Failed`."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with store.exclusively(LOCK) as is_mine:
            if is_mine:
                yield
                return
        time.sleep(0.1)
    raise Failed(
        "busy", "A backup, a purge or a large removal is under way.", "Try again when it has ended."
    )


def delete_files(store: Store) -> None:
    """Delete all noted files that the index no longer names. The caller holds the lock."""
    while _delete_some(store) == _BATCH:
        pass


def _delete_some(store: Store) -> int:
    # Intake commits under the same write lock, so it cannot claim a file between look and unlink.
    with store.writing() as session:
        due = session.scalars(select(Discard).order_by(Discard.id).limit(_BATCH)).all()
        # A file is named by its content, so the same one may have come again.
        unused = [row.path for row in due if not integrity.is_named(session, row.path)]
        for name in unused:
            integrity.forget(session, name)
        paths = [store.root / name for name in unused]
        for path in paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths if path.parent.is_dir()}:
            files.sync(folder)
        for row in due:
            session.delete(row)
    return len(due)
