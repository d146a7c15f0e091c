"""What the commands share that run until they are stopped."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)


@contextmanager
def stop_signal() -> Iterator[threading.Event]:
    """An event that SIGTERM or Ctrl-C sets. What the process writes from now on is private."""
    stop, numbers = threading.Event(), (signal.SIGTERM, signal.SIGINT)
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    os.umask(0o077)
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


@contextmanager
def until_stopped() -> Iterator[threading.Event]:
    with stop_signal() as stop:
        yield stop
        log.info("stopped")
        # A delivery to a stalled peer would hold the exit; it resumes at the next start.
        others = set(threading.enumerate()) - {threading.main_thread()}
        if any(not each.daemon for each in others):
            os._exit(0)
