"""Sending what is due to one destination, and deciding when to try the rest again."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from sqlalchemy import func, select

from pacsnode.config import Config, Peer
from pacsnode.network import folders, storage_scu
from pacsnode.network.dicomweb import stow_client
from pacsnode.network.storage_scu import OutgoingInstance, StoreResult
from pacsnode.runs.context import Context
from pacsnode.store import Store, audit, integrity, queues
from pacsnode.store.index.tables import Delivery, DeliveryState
from pacsnode.store.index.tables.deliveries import Commitment
from pacsnode.store.queues import Workflow

log = logging.getLogger(__name__)

_BATCH = 200
_LONGEST_PAUSE_S = 60
_MOST_FAILURES = 20
"""This counts refusals of one object. A peer that is down or full is tried for ever."""


def deliver(context: Context, destination: str) -> float | None:
    """Send what is due to a destination. Return the seconds until the rest is due."""
    config, store = context.config, context.store
    if store.sending_paused.exists():  # `resume` enqueues the work again
        return None
    peer = config.peers.get(destination)
    if peer is None or not peer.can_receive:  # they wait until the configuration has it again
        log.warning("delivery_paused reason=unknown_peer destination=%s", destination)
        return None
    pending = (Delivery.destination == destination) & (Delivery.state == DeliveryState.PENDING)
    with store.reading() as session:
        query = select(Delivery).where(pending, Delivery.due_at <= time.time())
        due = [
            (row.object.release_id, row.id, _outgoing(store, row))
            for row in session.scalars(query.order_by(Delivery.id).limit(_BATCH))
        ]
    outage: StoreResult | None = None
    for release, members in groupby(due, key=lambda entry: entry[0]):
        if context.stopping.is_set():
            break
        batch = {number: instance for _, number, instance in members if instance.is_wanted()}
        paths = [str(instance.path.relative_to(store.root)) for instance in batch.values()]
        if damaged := integrity.check(store, paths):  # the rest of a release is no use alone
            for delivery in batch:
                _note(store, delivery, _damaged(damaged), peer)
        if damaged or not batch:
            continue
        answers = []
        coming = [outage] * len(batch) if outage else _send(config, peer, [*batch.values()])
        for answer, delivery in zip(coming, batch, strict=True):
            if answer.kind != "withdrawn":
                _note(store, delivery, answer, peer)
            answers.append(answer)
        if all(answer.kind == "unavailable" for answer in answers):
            outage = answers[0]  # no need to wait out a time-out for each release
        _log(destination, release, answers)
    with store.writing() as session:
        if peer.commitment:
            queues.enqueue(session, Workflow.COMMIT, destination)
        next_at = session.scalar(select(func.min(Delivery.due_at)).where(pending))
    return None if next_at is None else max(next_at - time.time(), 0)


def _outgoing(store: Store, delivery: Delivery) -> OutgoingInstance:
    result, is_wanted = delivery.object, partial(_is_pending, store, delivery.id)
    return OutgoingInstance(result.sop_class, result.sop_uid, store.root / result.path, is_wanted)


def _damaged(paths: Sequence[str]) -> StoreResult:
    reason = integrity.reason(paths)
    return StoreResult("unavailable", str(reason).rstrip("."), reason.code)


def _send(
    config: Config, peer: Peer, instances: Sequence[OutgoingInstance]
) -> Iterator[StoreResult]:
    if peer.folder:
        return folders.send(peer.folder, instances)
    if peer.url:
        return stow_client.send(peer, instances)
    return storage_scu.send(config.node.ae_title, peer, instances)


def _log(destination: str, release: int, answers: Sequence[StoreResult]) -> None:
    fields = [f"{kind}={n}" for kind, n in Counter(answer.kind for answer in answers).items()]
    if codes := sorted({answer.code for answer in answers if answer.code}):
        fields.append(f"reason={','.join(codes)}")
    level = logging.WARNING if codes else logging.INFO
    log.log(level, "delivery destination=%s release=%d %s", destination, release, " ".join(fields))


def _is_pending(store: Store, delivery: int) -> bool:
    with store.reading() as session:
        return session.get_one(Delivery, delivery).state == DeliveryState.PENDING


def _note(store: Store, delivery_id: int, answer: StoreResult, peer: Peer) -> None:
    with store.writing() as session:
        delivery = session.get_one(Delivery, delivery_id)
        delivery.attempts += 1
        delivery.failures += answer.kind == "failed"
        delivery.detail = answer.detail
        # Whole seconds keep the objects of a release together, and so in order.
        delivery.due_at = int(time.time()) + min(2 ** min(delivery.attempts, 10), _LONGEST_PAUSE_S)
        if answer.kind == "stored":
            delivery.state, delivery.sent_at = DeliveryState.SENT, time.time()
            delivery.commitment = Commitment.AWAITED if peer.commitment else None
            delivery.transaction_root, delivery.due_at = None, time.time()
            sent, where = delivery.object, delivery.destination
            audit.record(session, "sent", "node", sent.release.run, object=sent.id, to=where)
        elif delivery.state == DeliveryState.PENDING and (
            answer.kind == "unsupported" or delivery.failures >= _MOST_FAILURES
        ):
            delivery.state = DeliveryState.REFUSED
