"""Showing how far a long job has come: bars on a terminal, and otherwise an occasional line."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID

from pacsnode.learning.progress import Listener, Step

_LINE_EVERY_S = 60


@contextmanager
def following(job: str) -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield _lines()
        return
    with Progress(
        console=Console(stderr=True), transient=True, speed_estimate_period=math.inf
    ) as bars:
        bars.add_task(job, total=None)
        tasks: dict[str, TaskID] = {}

        def move(step: Step) -> None:
            if step.doing not in tasks:
                tasks[step.doing] = bars.add_task(f"  {step.doing}", total=step.total)
            bars.update(tasks[step.doing], completed=step.done)
            if step.done == step.total:
                bars.remove_task(tasks.pop(step.doing))

        yield move


def _lines() -> Listener:
    """One at the start of each kind of step, and then no more than one a minute."""
    printed: dict[str, float] = {}

    def note(step: Step) -> None:
        now = time.monotonic()
        if now - printed.get(step.doing, -math.inf) >= _LINE_EVERY_S:
            printed[step.doing] = now
            print(f"{step.doing}: {step.done} of {step.total}", file=sys.stderr)

    return note
