"""Entering a release's objects for delivery, and taking them back."""

import time
from collections.abc import Sequence

from sqlalchemy.orm import Session

from pacsnode.store import agenda
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Delivery, DeliveryState, Release, Run


def publish(session: Session, release: Release, destinations: Sequence[str]) -> None:
    """Make a release the slot's current one, which alone is delivered."""
    withdraw(release.run)
    release.is_published = True
    address(session, release, destinations)


def address(session: Session, release: Release, destinations: Sequence[str]) -> None:
    """Queue a published release for those of the destinations that it has not been queued for."""
    if not release.is_published:
        return
    for destination in set(destinations) - {each.destination for each in release.deliveries}:
        due_at = min(time.time(), clock.now(session))  # a worker's clock may be ahead
        for each in release.objects:
            session.add(Delivery(object=each, destination=destination, due_at=due_at))
        agenda.schedule(session, "deliver", destination)


def withdraw(run: Run) -> None:
    """Stop all that is unsent in a run's slot, for an earlier result may be on its way too."""
    withdraw_releases(run.slot.published)


def withdraw_releases(releases: Sequence[Release]) -> None:
    for release in releases:
        for delivery in release.deliveries:
            if delivery.state == DeliveryState.PENDING:
                delivery.state = DeliveryState.WITHDRAWN


def resend(session: Session, release: Release, *states: DeliveryState) -> int:
    deliveries = [each for each in release.deliveries if each.state in states]
    for delivery in deliveries:
        delivery.state, delivery.due_at = DeliveryState.PENDING, time.time()
        delivery.attempts = delivery.failures = 0
        agenda.schedule(session, "deliver", delivery.destination)
    return len(deliveries)
