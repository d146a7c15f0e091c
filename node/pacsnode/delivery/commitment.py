"""Asking peers to commit to what they were sent, and sending again what they will not."""

import logging
import time
from functools import partial

from pydicom.uid import generate_uid
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from pacsnode.network.commitment import CommitmentReport, request
from pacsnode.problems import Failed
from pacsnode.runs import send_policy
from pacsnode.runs.context import Context
from pacsnode.store import Store, audit, queues
from pacsnode.store.index.tables import Delivery, DeliveryState
from pacsnode.store.index.tables.deliveries import Commitment

log = logging.getLogger(__name__)

MOST_SENDINGS = 3
_MOST_OBJECTS = 500
_SHORTEST_PAUSE_S = 2
_UNASKED = "cannot ask: "
_AWAITED = (Delivery.commitment == Commitment.AWAITED) & (Delivery.state == DeliveryState.SENT)


def request_due(context: Context, destination: str) -> float | None:
    """Ask a peer to commit, if that is due. Return the seconds until it is to be asked again."""
    peer = context.config.peers.get(destination)
    if context.store.sending_paused.exists() or not (peer and peer.commitment):
        return None
    if root := _open_transaction(context.store, destination):
        _ask(context, destination, root)
    with context.store.reading() as session:
        query = select(func.min(Delivery.due_at)).where(_AWAITED).filter_by(destination=destination)
        next_at = session.scalar(query)
    return None if next_at is None else max(next_at - time.time(), 0)


def record(store: Store, report: CommitmentReport) -> None:
    """Take a report, whichever association it came on. A repeated one changes nothing."""
    root = report.transaction_uid.rpartition(".")[0]
    with store.writing() as session:
        deliveries = session.scalars(select(Delivery).where(_of(root))).all()
        for delivery in deliveries:
            if reason := report.failed.get(delivery.object.sop_uid):
                _fail(session, delivery, reason)
            elif delivery.object.sop_uid in report.committed:
                delivery.commitment, delivery.failed_commitments = Commitment.COMMITTED, 0
                _note(delivery, "")
                _audit(session, "committed", delivery)
        if not deliveries:
            log.warning("commitment_report_ignored reason=unknown_transaction")
            return
        log.log(
            logging.WARNING if report.failed else logging.INFO,
            "commitment destination=%s committed=%d failed=%d",
            *(deliveries[0].destination, len(report.committed), len(report.failed)),
        )


def _of(root: str) -> ColumnElement[bool]:
    return _AWAITED & (Delivery.transaction_root == root)


def _open_transaction(store: Store, destination: str) -> str | None:
    """Store a transaction's root UID before the request, since the report may come at once."""
    due = select(Delivery).where(_AWAITED, Delivery.due_at <= time.time())
    due = due.filter_by(destination=destination).order_by(Delivery.due_at)
    with store.reading() as session:
        first = session.scalar(due.limit(1))
        if first is None or first.transaction_root:
            return first.transaction_root if first else None
    root = str(generate_uid(prefix=None))
    with store.writing() as session:
        for delivery in session.scalars(due.filter_by(transaction_root=None).limit(_MOST_OBJECTS)):
            delivery.transaction_root = root
    return root


def _ask(context: Context, name: str, root: str) -> None:
    store, peer = context.store, context.config.peers[name]
    awaited = select(Delivery).where(_of(root))
    with store.reading() as session:
        classes = {
            delivery.object.sop_uid: delivery.object.sop_class
            for delivery in session.scalars(awaited)
        }
    if not classes:
        return

    def is_over() -> bool:
        with store.reading() as session:
            return context.stopping.is_set() or not session.scalar(select(awaited.exists()))

    uid, obstacle = f"{root}.{time.time_ns() // 1000}", ""  # a transaction UID is used once
    try:
        request(context.config.node.ae_title, peer, uid, classes, partial(record, store), is_over)
    except Failed as failure:
        log.warning("commitment_not_asked destination=%s reason=%s", name, failure.reason.code)
        obstacle = f"{_UNASKED}{str(failure).rstrip('.')}"
    with store.writing() as session:
        for delivery in session.scalars(awaited):
            waited_s = time.time() - (delivery.sent_at or 0)  # as a pause, it doubles each time
            if obstacle:
                pause_s = min(max(waited_s, _SHORTEST_PAUSE_S), peer.commitment_seconds)
            else:
                pause_s = max(waited_s, peer.commitment_seconds)
            delivery.due_at = time.time() + pause_s
            _note(delivery, obstacle)


def _note(delivery: Delivery, obstacle: str) -> None:
    """Say why the peer cannot be asked. Once it can, only that note goes, and no other."""
    if obstacle or delivery.detail.startswith(_UNASKED):
        delivery.detail = obstacle


def _fail(session: Session, delivery: Delivery, reason: str) -> None:
    delivery.commitment, delivery.detail = Commitment.FAILED, f"not committed: {reason}"
    delivery.failed_commitments += 1
    _audit(session, "not_committed", delivery)
    if not send_policy.is_in_force(delivery.object.release):
        return  # only a slot's current release is ever sent
    if delivery.failed_commitments < MOST_SENDINGS:
        delivery.state, delivery.due_at = DeliveryState.PENDING, time.time()
        queues.enqueue(session, queues.Workflow.DELIVER, delivery.destination)
    else:
        delivery.state, delivery.failed_commitments = DeliveryState.REFUSED, 0


def _audit(session: Session, action: str, delivery: Delivery) -> None:
    sent = delivery.object
    audit.record(session, action, delivery.destination, sent.release.run, object=sent.id)
