"""What a node does again and again. Each chore keeps its state in the index."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from pacsnode.batches import reprocessing, retrieval, schedules
from pacsnode.delivery import commitment, webhook
from pacsnode.runs.context import Context
from pacsnode.service import retention
from pacsnode.service.dispatch import report
from pacsnode.store import integrity

Chore = Callable[[Context], None]

_LAST_ROUND_S = 3


def _chores(batch: int | None) -> list[tuple[str, Chore, float]]:
    """Each with its name and its pause in seconds.

    A command that stands in for a node may be trying settings out, so it does only its own batch:
    a schedule must not send, nor retention delete, on the strength of them.
    """
    of_batches: list[tuple[str, Chore, float]] = [
        ("reprocessing", partial(reprocessing.advance, only=batch), 0.5),
        ("retrieval", partial(retrieval.advance, only=batch), 1),
    ]
    if batch is not None:
        return of_batches
    return [
        *of_batches,
        ("schedules", schedules.fire, 1),
        ("commitment", commitment.advance, 1),
        ("webhook", webhook.announce, 1),
        ("retention", retention.sweep, 600),
        ("scrub", lambda context: integrity.scrub(context.store), integrity.SCRUB_PERIOD_S),
        ("index_check", lambda context: context.store.database.check(), 24 * 3600),
    ]


@contextmanager
def doing(context: Context, is_up_to_date: Callable[[], bool], batch: int | None) -> Iterator[None]:
    """Each has a thread, so that a stalled peer holds up no other.

    A node leaves them to a newer one whose profiles differ, or each would undo the other's work.
    """
    threads = [
        threading.Thread(target=_repeat, args=(context, is_up_to_date, *each), daemon=True)
        for each in _chores(batch)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        context.stopping.set()
        deadline = time.monotonic() + _LAST_ROUND_S
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


def _repeat(
    context: Context, is_up_to_date: Callable[[], bool], name: str, chore: Chore, pause_s: float
) -> None:
    while not context.stopping.is_set():
        try:
            if is_up_to_date():
                with context.store.exclusively(name) as is_mine:
                    if is_mine:
                        chore(context)
        except Exception as error:  # noqa: BLE001 - the next round tries again
            context.stopping.wait(report(f"chore_failed chore={name}", error))
        context.stopping.wait(pause_s)
