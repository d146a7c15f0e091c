"""The storage SCU, which sends instances by C-STORE.

STOW-RS and folders take the same `OutgoingInstance`, and give the same `StoreResult`.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydicom import dcmread, uid
from pynetdicom import build_context
from pynetdicom.association import Association

from pacsnode.config import Peer
from pacsnode.network import status
from pacsnode.network.associations import NOTHING_ACCEPTED, SYNTAXES, associated
from pacsnode.problems import Failed, Problem

RESULT_CLASSES = {
    "SEG": uid.SegmentationStorage,
    "Parametric Map": uid.ParametricMapStorage,
    "SR": uid.Comprehensive3DSRStorage,
    "Secondary Capture": uid.SecondaryCaptureImageStorage,
}


@dataclass(frozen=True)
class OutgoingInstance:
    """This record names an uncompressed DICOM file that the node wrote and is to send."""

    sop_class: str
    sop_uid: str
    path: Path
    is_wanted: Callable[[], bool] = lambda: True
    """It is asked at the last moment, since a rejection may come while a peer is being called."""


@dataclass(frozen=True)
class StoreResult:
    """A result says what became of one instance at a destination of any kind."""

    kind: Literal["stored", "unavailable", "failed", "unsupported", "withdrawn"]
    """`unavailable` says nothing against the object; `failed` may; `unsupported` does."""
    detail: str = ""
    code: str = ""
    """For the log."""

    @classmethod
    def outage(cls, problem: Problem) -> Self:
        """Make the result for a destination that cannot be reached."""
        return cls("unavailable", str(problem).rstrip("."), problem.reason.code)

    @classmethod
    def unreadable(cls, error: OSError) -> Self:
        """Make the result for a file that the node cannot read."""
        return cls("failed", f"the stored file cannot be read ({error.strerror})", "unreadable")


WITHDRAWN = StoreResult("withdrawn")
_ABORTED = StoreResult("failed", "the peer broke off the association at this object", "aborted")


def send(title: str, peer: Peer, instances: Sequence[OutgoingInstance]) -> Iterator[StoreResult]:
    """Send instances by C-STORE, and yield a result for each."""
    remaining = list(instances)
    while remaining:
        classes = dict.fromkeys(instance.sop_class for instance in remaining)
        contexts = [build_context(sop_class, [*SYNTAXES]) for sop_class in classes]
        try:
            with associated(title, peer, contexts) as association:
                while remaining:
                    answer = _store(association, peer, remaining.pop(0))
                    yield answer
                    if answer is _ABORTED:  # the others get an association of their own
                        break
        except Failed as failure:
            has_answered = failure.reason.code == NOTHING_ACCEPTED
            for instance in remaining:
                yield (
                    _unsupported(peer, instance.sop_class)
                    if has_answered
                    else StoreResult.outage(failure)
                )
            return


def _unsupported(peer: Peer, sop_class: str) -> StoreResult:
    name = uid.UID(sop_class).name
    return StoreResult("unsupported", f"{peer.ae_title} does not accept {name}", "class_refused")


def _store(association: Association, peer: Peer, instance: OutgoingInstance) -> StoreResult:
    sop_class = instance.sop_class
    if not instance.is_wanted():
        return WITHDRAWN
    if any(context.abstract_syntax == sop_class for context in association.rejected_contexts):
        return _unsupported(peer, sop_class)
    silent = StoreResult("unavailable", f"no answer from {peer.host}:{peer.port}", "no_answer")
    try:
        dataset = dcmread(instance.path)
    except OSError as error:
        return StoreResult.unreadable(error)
    started = time.monotonic()
    try:
        code = association.send_c_store(dataset).get("Status")
    except RuntimeError:  # the association has ended
        return silent
    if code is None:
        return silent if time.monotonic() - started >= peer.timeout_seconds else _ABORTED
    if status.is_stored(code):
        return StoreResult("stored", f"stored with warning 0x{code:04X}" if code else "")
    detail = f"status 0x{code:04X}", f"status_{code:04X}"
    return StoreResult("unavailable" if status.is_temporary(code) else "failed", *detail)
