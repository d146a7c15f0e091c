"""Ending a child's processes and removing its folders, even if the parent has been killed.

A child's processes are known by a mark: a random, huge value of RLIMIT_RSS. Linux has ignored that
limit since 2.6, and passes it on through fork, exec and setsid. So the mark also finds a daemon
that has left its parent, session and environment, and unlike a cgroup it needs no privilege.

This file is also the program of the janitor, a small process that cleans up when its parent has
died. It therefore imports only the standard library.
"""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

_DYING_S = 5
"""A killed process that waits for a stuck disk is given up after this time."""


def new_mark() -> int:
    """Choose a mark that no other process has."""
    _, hard = resource.getrlimit(resource.RLIMIT_RSS)
    highest = 2**62 if hard == resource.RLIM_INFINITY else hard
    return highest - int.from_bytes(os.urandom(8)) % (highest // 2 + 1)


def take_mark(mark: int) -> None:
    """Mark this process, and with it every process that it will start."""
    _, hard = resource.getrlimit(resource.RLIMIT_RSS)
    resource.setrlimit(resource.RLIMIT_RSS, (mark, hard))


def marked(mark: int) -> set[int]:
    """Find the IDs of the processes that have a mark."""
    found = set()
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208 - it is faster
        with suppress(ProcessLookupError, PermissionError):
            if resource.prlimit(pid, resource.RLIMIT_RSS)[0] == mark:
                found.add(pid)
    return found


def kill_marked(mark: int, spare: int | None = None) -> None:
    """Kill the processes that have a mark, except `spare`, and wait until they have ended."""
    killed: set[int] = set()
    while found := marked(mark) - killed - {spare}:  # one may have forked since the last look
        killed |= found
        for pid in found:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_S
    while any(map(_is_running, killed)) and time.monotonic() < deadline:
        time.sleep(0.002)


def _is_running(pid: int) -> bool:
    with suppress(OSError):
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0]
        return state != b"Z"
    return False


def remove(path: Path) -> None:
    """Remove a link or a folder, also if a program has made parts of it read-only."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        if path.is_symlink():
            path.unlink()
        elif path.is_dir():
            path.chmod(0o700)
            for entry in path.iterdir():
                remove(entry)
            shutil.rmtree(path)


class _Janitor:
    """The parent's side of the janitor. It keeps the janitor told of what is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_use: set[int | str] = set()
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def watching(self, item: int | str) -> Iterator[None]:
        """Have a mark's processes killed, or a folder removed, if this process dies meanwhile."""
        self._toggle(item)
        try:
            yield
        finally:
            self._toggle(item)

    def _toggle(self, item: int | str) -> None:
        with self._lock:
            self._in_use ^= {item}
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", __file__],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # a signal to the parent's group does not reach it
                )
            assert self._process.stdin is not None
            with suppress(BrokenPipeError):  # it was killed just now; the next change replaces it
                self._process.stdin.write(json.dumps(list(self._in_use)).encode() + b"\n")


janitor = _Janitor()


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove a folder or link when the block ends or this process is killed."""
    with janitor.watching(str(path)):
        try:
            yield path
        finally:
            remove(path)


def scratch_folder(parent: Path | None = None) -> AbstractContextManager[Path]:
    """Make a private, `temporary` folder in `parent`, or else in the system's temporary folder."""
    return temporary(Path(mkdtemp(prefix="pacsnode-", dir=parent)).absolute())


def _clean_up_after_parent() -> None:
    """Read lists of what is in use until the parent is gone, and then clear the last one."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    in_use = []
    for line in sys.stdin:
        with suppress(ValueError):  # the parent died while it wrote the line
            in_use = json.loads(line)
    for mark in (item for item in in_use if isinstance(item, int)):
        kill_marked(mark)
    for folder in (item for item in in_use if isinstance(item, str)):
        remove(Path(folder))


if __name__ == "__main__":
    _clean_up_after_parent()
