"""Group commit: threads that wait for one flush share the next."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class _Ticket(Generic[T]):
    item: T
    is_settled: bool = False
    is_committed: bool = False


class GroupCommit(Generic[T]):
    def __init__(self, commit: Callable[[Sequence[T]], Sequence[bool]]) -> None:
        """`commit` says of each item whether it is now on the disk."""
        self._commit = commit
        self._changed = threading.Condition()
        self._waiting: list[_Ticket[T]] = []
        self._is_busy = False

    def submit(self, item: T) -> bool:
        """Whether it was committed. An error reaches only the thread that did the work."""
        with self._changed:
            self._waiting.append(mine := _Ticket(item))
            self._changed.wait_for(lambda: mine.is_settled or not self._is_busy)
            if mine.is_settled:
                return mine.is_committed
            group, self._waiting, self._is_busy = self._waiting, [], True
        try:
            answers = self._commit([ticket.item for ticket in group])
            for ticket, answer in zip(group, answers, strict=True):
                ticket.is_committed = answer
        finally:
            with self._changed:
                for ticket in group:
                    ticket.is_settled = True
                self._is_busy = False
                self._changed.notify_all()
        return mine.is_committed
