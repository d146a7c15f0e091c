"""The SCU of the Storage Commitment Push Model (PS3.4 J.3)."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from pydicom.uid import UID
from pynetdicom import build_context, evt
from pynetdicom.events import Event

from pacsnode.config import Peer
from pacsnode.imaging.writing import item
from pacsnode.network import status
from pacsnode.network.associations import NOTHING_ACCEPTED, SYNTAXES, associated
from pacsnode.problems import Failed

log = logging.getLogger(__name__)

PUSH_MODEL = UID("1.2.840.10008.1.20.1")
LINGER_S = 5
"""How long a request's association stays open, for a peer that reports on it."""

_WELL_KNOWN_INSTANCE = UID("1.2.840.10008.1.20.1.1")
_REQUEST = 1
_POLL_S = 0.1
_FAILURES = {
    0x0110: "processing failure",
    0x0112: "no such object",
    0x0119: "class and instance conflict",
    0x0122: "class not supported",
    0x0131: "duplicate transaction",
    0x0213: "out of resources",
}


@dataclass(frozen=True)
class CommitmentReport:
    """A report says which instances a peer has committed to keep, and which it has not."""

    transaction_uid: str
    committed: Collection[str]
    failed: Mapping[str, str]
    """The reason in words, by SOP instance UID."""


TakeReport = Callable[[CommitmentReport], None]
"""Returns once the report is recorded."""


def request(
    title: str,
    peer: Peer,
    transaction_uid: str,
    classes: Mapping[str, str],
    take: TakeReport,
    is_over: Callable[[], bool],
) -> None:
    """Ask a peer to commit to instances, or raise `Failed`. `classes` has their SOP classes.

    A report on the same association goes to `take`. One on a new association goes to the storage
    SCP.
    """
    information = item(
        TransactionUID=transaction_uid,
        ReferencedSOPSequence=[
            item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_uid)
            for sop_uid, sop_class in classes.items()
        ],
    )
    responders: list[threading.Thread] = []

    def respond(event: Event) -> tuple[int, None]:
        responders.append(threading.current_thread())
        return on_report(event, take)

    contexts = [build_context(PUSH_MODEL, [*SYNTAXES])]
    try:
        with associated(title, peer, contexts, [(evt.EVT_N_EVENT_REPORT, respond)]) as association:
            answer, _ = association.send_n_action(
                information, _REQUEST, PUSH_MODEL, _WELL_KNOWN_INSTANCE
            )
            code, deadline = answer.get("Status"), time.monotonic() + LINGER_S
            while code == status.SUCCESS and association.is_established and not is_over():
                if time.monotonic() > deadline:
                    break
                time.sleep(_POLL_S)
            for thread in responders:  # each sends its response, which must precede the release
                thread.join(peer.timeout_seconds)
    except RuntimeError:  # the association ended before the request
        code = None
    except Failed as failure:
        if failure.reason.code != NOTHING_ACCEPTED:
            raise
        message = f"{peer.ae_title} does not offer storage commitment."
        raise Failed("no_commitment", message, "Switch it on there, or off here.") from None
    if code is None:
        raise Failed("no_answer", f"{peer.ae_title} did not answer the request.")
    if code != status.SUCCESS:
        message = f"{peer.ae_title} turned the request down with status 0x{code:04X}."
        raise Failed(f"status_{code:04X}", message, "Check that it knows the node.")


def on_report(event: Event, take: TakeReport) -> tuple[int, None]:
    """Handle an N-EVENT-REPORT, and return the status of the answer."""
    try:
        information = event.event_information
        report = CommitmentReport(
            str(information.TransactionUID),
            {
                reference.ReferencedSOPInstanceUID
                for reference in information.get("ReferencedSOPSequence", [])
            },
            {
                reference.ReferencedSOPInstanceUID: _in_words(reference.get("FailureReason"))
                for reference in information.get("FailedSOPSequence", [])
            },
        )
    except (AttributeError, TypeError, ValueError):
        log.warning("commitment_report_refused reason=malformed")
        return status.INVALID_ARGUMENT, None
    try:
        take(report)
    except Exception:  # pynetdicom answers with a failure, but logs only to its own logger
        log.exception("commitment_report_failed")
        raise
    return status.SUCCESS, None


def _in_words(reason: int | None) -> str:
    return "no reason given" if reason is None else _FAILURES.get(reason, f"reason 0x{reason:04X}")
