"""Entering a release's objects for delivery, and withdrawing them."""

import time
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.encoding.common import mark_in
from pacsnode.store import queues
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Delivery, DeliveryState, Instance, Release, Slot
from pacsnode.store.queues import Workflow

_RETURNED = "not sent again, since an earlier copy of this result came back with the study"


def publish(session: Session, release: Release, destinations: Sequence[str]) -> None:
    """Give a release out, and enter each object for the destinations that it is new to."""
    release.is_published = True
    due_at = min(time.time(), clock.now(session))  # a worker's clock may be ahead
    for destination in dict.fromkeys(destinations):
        for result in release.objects:
            if all(delivery.destination != destination for delivery in result.deliveries):
                session.add(Delivery(object=result, destination=destination, due_at=due_at))
        queues.enqueue(session, Workflow.DELIVER, destination)
    session.flush()


def follow(session: Session, slot: Slot, outgoing: Release | None) -> None:
    """Withdraw what is unsent of a slot's other releases, and let the outgoing one go."""
    for release in slot.published:
        for delivery in release.deliveries if release is not outgoing else []:
            if delivery.state == DeliveryState.PENDING:
                delivery.state = DeliveryState.WITHDRAWN
    if outgoing and outgoing.run.is_current:
        resend(session, outgoing, DeliveryState.WITHDRAWN)
        if _is_second_copy(session, outgoing):
            for delivery in outgoing.deliveries:
                delivery.state, delivery.detail = DeliveryState.SENT, _RETURNED


def resend(session: Session, release: Release, *states: DeliveryState) -> int:
    """Enter a release's deliveries that are in these states again, and return their number."""
    chosen = [delivery for delivery in release.deliveries if delivery.state in states]
    for delivery in chosen:
        delivery.state, delivery.due_at = DeliveryState.PENDING, time.time()
        delivery.attempts = delivery.failures = 0
        queues.enqueue(session, Workflow.DELIVER, delivery.destination)
    return len(chosen)


def returned_copy(session: Session, release: Release) -> Instance | None:
    """Find the SR of the same findings that this node sent before it lost the record of it.

    That happens after a restore or a purge, when the PACS sends the study with its results.
    """
    if any(delivery.sent_at for delivery in release.deliveries):
        return None
    marks = {mark_in(result.sop_uid) for result in release.objects if result.kind == "sr"} - {None}
    query = select(Instance).filter_by(study_id=release.run.slot.study_id, is_image=False)
    return next((row for row in session.scalars(query) if mark_in(row.sop_uid) in marks), None)


def _is_second_copy(session: Session, release: Release) -> bool:
    """Tell whether the peers have this result already. An approval or a resend always goes."""
    if release.approved_by or any(delivery.detail == _RETURNED for delivery in release.deliveries):
        return False
    copy = returned_copy(session, release)
    sent = (
        delivery.sent_at or 0
        for earlier in release.run.slot.published
        for delivery in earlier.deliveries
    )
    return copy is not None and max(sent, default=0) < copy.received_at
