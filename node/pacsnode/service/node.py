"""A running node: the store, the listener and the jobs, started and stopped together."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select, update

from pacsnode.config import Config
from pacsnode.delivery import commitment
from pacsnode.delivery.sending import deliver
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.network.storage_scp import listening
from pacsnode.plugins.profiles import Profile
from pacsnode.runs.context import Context
from pacsnode.service import dispatch, periodic
from pacsnode.service.fingerprints import fingerprints
from pacsnode.service.heartbeat import Kind, Member
from pacsnode.service.steps import Steps
from pacsnode.states import Status
from pacsnode.store import Store, agenda
from pacsnode.store.index import clock
from pacsnode.store.index.tables import Delivery, DeliveryState, Run, Study, Task
from pacsnode.store.ingest.intake import Intake

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node(Context):
    port: int


@contextmanager
def running(
    config: Config, profiles: Mapping[str, Profile], batch: int | None = None
) -> Iterator[Node]:
    settings, names = config.node, config.node.allowed_peers
    allowed = None if names is None else [config.peers[name] for name in names]
    with working(config, profiles, batch=batch) as context:
        context.store.make_image_folders()
        intake = Intake(context.store, settings)
        reports = partial(commitment.record, context.store)
        with listening(settings, allowed, lambda *sent: intake.add(*sent).reason, reports) as port:
            yield Node(config, context.store, profiles, context.stopping, port)


@contextmanager
def working(
    config: Config, profiles: Mapping[str, Profile], kind: Kind = "node", batch: int | None = None
) -> Iterator[Context]:
    """A node without a listener, or a worker, which only carries out runs. Once in a process.

    With `batch`, it stands in for a node only for that batch's sake.
    """
    settings, stopping = config.node, threading.Event()
    VendorProfiles(settings.vendor_profiles)  # a mistake in one should stop the start, not each run
    for profile in profiles.values():
        if profile.problem:
            log.error("plugin_broken profile=%s: %s", profile.name, profile.problem)
    with ExitStack() as stack:
        store = stack.enter_context(Store.of(settings))
        if not store.is_shared:
            stack.enter_context(store.serving())
        member = Member(store, settings, kind, fingerprints(config, profiles, store.volume))
        stack.enter_context(member.present())
        steps = Steps(config, store, profiles, stopping, member)
        handlers: dispatch.Handlers = {
            "match": lambda study: steps.match(int(study)),
            "run": lambda run: steps.run(int(run)),
            "deliver": lambda destination: deliver(config, store, destination, stopping),
        }
        if kind == "node":
            store.clear_scratch()
            _resume(store, config, profiles)
            if store.sending_paused.exists():
                log.warning("sending_paused reason=restored: `pacsnode resume` ends the pause")
        stack.enter_context(dispatch.dispatching(store, member, handlers, stopping))
        if kind == "node":
            stack.enter_context(periodic.doing(steps, lambda: not member.differs, batch))
        yield steps


def _resume(store: Store, config: Config, profiles: Mapping[str, Profile]) -> None:
    """Put whatever is unfinished on the agenda, so that even a lost job queue loses no work.

    Runs that a process holds are left to it; the dispatcher frees those whose holder is gone.
    """
    with store.writing() as session:
        # A sender that the stop cut off gets a whole quiet period to finish its study.
        quiet_until = clock.now(session) + config.node.quiet_seconds
        session.execute(update(Task).filter_by(kind="match").values(due_at=quiet_until))
        unmatched = select(Study).where(Study.revision != Study.matched_revision)
        for study in session.scalars(unmatched).all():
            agenda.schedule(session, "match", study.id, config.node.quiet_seconds)
        for run_id in session.scalars(
            select(Run.id).filter_by(status=Status.QUEUED, worker=None)
        ).all():
            agenda.schedule(session, "run", run_id)
        mendable = Run.reason_code.in_(["plugin_broken", "plugin_changed"])
        for run in session.scalars(
            select(Run).filter_by(status=Status.FAILED).where(mendable)
        ).all():
            if (profile := profiles.get(run.slot.profile)) and not profile.problem:
                agenda.study_changed(session, run.slot.study)
        pending = update(Delivery).filter_by(state=DeliveryState.PENDING).values(due_at=time.time())
        for destination in set(session.scalars(pending.returning(Delivery.destination))):
            agenda.schedule(session, "deliver", destination)
