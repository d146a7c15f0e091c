"""Running a function in a child process, under a time and a memory limit.

Plugin code and the reading of studies run only here, so a crash or a hang ends one child and not
the node. Children are forked from a server that has done the slow imports once.
"""

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TypeVar, cast

import psutil

from pacsnode.problems import Failed, Problem, is_disk_full

T = TypeVar("T")

_POLL_S = 0.1
_FORK_SERVER_LOST = 255
_PRELOADED = ["pacsnode.execution.preload"]


@dataclass(frozen=True)
class Limits:
    seconds: float = 900
    memory_mb: int = 8192


class Interrupted(Exception):
    """The child was stopped from outside, and the work may be tried again."""


def warm_up() -> None:
    """Start the fork server, which then imports while the caller does."""
    multiprocessing.set_forkserver_preload(_PRELOADED)
    forkserver.ensure_running()


def isolated(
    work: Callable[[], T],
    limits: Limits,
    log: Path | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> T:
    """Call `work`, which must be picklable, in a child whose output goes to `log`.

    A `Problem` comes through as it is; every other way of not finishing is `Failed`.
    """
    warm_up()
    context = multiprocessing.get_context("forkserver")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_main, args=(work, sender, limits, log))
    with receiver:
        with sender:
            process.start()
        try:
            answer = _await(process, receiver, limits, should_stop)
        finally:
            _kill(process)
    if isinstance(answer, Problem):
        raise answer
    return cast(T, answer)


def _await(
    process: BaseProcess, receiver: Connection, limits: Limits, should_stop: Callable[[], bool]
) -> object:
    deadline = time.monotonic() + limits.seconds
    while not wait([receiver, process.sentinel], _POLL_S):
        if should_stop():
            raise Interrupted
        if time.monotonic() > deadline:
            raise Failed(
                "time_limit",
                f"It was stopped after {limits.seconds:g} s.",
                "If it needs longer, raise time_limit_seconds in the profile.",
            )
        if _resident_mb(process) > limits.memory_mb:
            raise _out_of_memory(limits)
    with suppress(EOFError, OSError):
        if receiver.poll():
            return receiver.recv()
    process.join(5)
    code = process.exitcode or 0
    # A person, a shutdown or the kernel's OOM killer ended it, or ended its fork server.
    if code in (-signal.SIGKILL, -signal.SIGTERM, _FORK_SERVER_LOST) or should_stop():
        raise Interrupted
    cause = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
    raise Failed("crashed", f"Its process ended with {cause}.", "Tell the plugin's author.")


def _out_of_memory(limits: Limits) -> Failed:
    return Failed(
        "memory_limit",
        f"It needed more than {limits.memory_mb:,} MB of memory.",
        "If the machine has more, raise memory_limit_mb in the profile.",
    )


def _resident_mb(process: BaseProcess) -> float:
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        return sum(each.memory_info().rss for each in (parent, *parent.children(True))) / 2**20
    return 0


def _kill(process: BaseProcess) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(cast(int, process.pid), signal.SIGKILL)  # and whatever the plugin started
    process.kill()
    process.join()
    process.close()


def _main(work: Callable[[], object], sender: Connection, limits: Limits, log: Path | None) -> None:
    os.setsid()  # Ctrl-C goes to the parent alone, which then ends this in good order
    # What a plugin prints may name a patient, so it stays out of the node's own log.
    output = os.open(log or os.devnull, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(2)
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    threading.Thread(target=_die_with_parent, daemon=True).start()
    signal.alarm(int(limits.seconds) + 30)  # for an orphan whose C code never lets that thread run
    try:
        answer = work()
    except Problem as problem:
        answer = problem
    except MemoryError:
        answer = _out_of_memory(limits)
    except Exception as error:  # noqa: BLE001 - a plugin can raise anything
        answer = _failure(error)
    with suppress(OSError):  # the log may be on a full disk
        sys.stdout.flush()
    sender.send(answer)


def _failure(error: Exception) -> Failed:
    if is_disk_full(error):
        return Failed("disk_full", "There was no room to write its files.", "Make room.")
    traceback.print_exception(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Failed(
        "error",
        f"{type(error).__name__}: {str(error)[:500]} "
        f"({Path(place.filename).name}, line {place.lineno}).",
        "Tell the author of that file.",
    )


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os.killpg(0, signal.SIGKILL)
