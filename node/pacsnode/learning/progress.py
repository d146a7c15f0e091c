"""How far a long training or validation has come. The command that started it listens."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

__all__ = ["track"]

T = TypeVar("T")


@dataclass(frozen=True)
class Step:
    """How many of a loop's items are done."""

    doing: str
    done: int
    total: int


Listener = Callable[[Step], None]

listener: ContextVar[Listener] = ContextVar("listener", default=lambda step: None)


def track(items: Collection[T], doing: str) -> Iterator[T]:
    """Yield the items, and count each as done when the next is asked for."""
    tell = listener.get()
    for done, item in enumerate(items):
        tell(Step(doing, done, len(items)))
        yield item
    tell(Step(doing, len(items), len(items)))
