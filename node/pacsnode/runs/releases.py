"""The bookkeeping of a release, before and after a child encodes it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from uuid import uuid4

from sqlalchemy.orm import Session

from pacsnode.config import Config
from pacsnode.encoding import SopReference
from pacsnode.execution.work import Outcome, Site, Terms
from pacsnode.matching.job import Job
from pacsnode.plugins.profiles import Review
from pacsnode.runs import deliveries, holds
from pacsnode.states import Status
from pacsnode.store import Store, files, integrity
from pacsnode.store.index.tables import Release, ResultObject, Run, StoredFile


def site_of(config: Config) -> Site:
    return Site(config.node.data_dir, config.node.vendor_profiles, config.node.institution)


def terms_for(run: Run, review: Review) -> Terms:
    published = run.slot.published
    reports = [each for release in published[-1:] for each in release.objects if each.kind == "sr"]
    return Terms(
        review,
        run.reviewer if run.verdict == "approved" else None,
        SopReference(reports[0].series_uid, reports[0].sop_uid) if reports else None,
        len(published) + 1,
        holds.doubt(run),
    )


@dataclass(frozen=True)
class Kept:
    """A result folder in its place, with the hashes that the index is to keep."""

    folder: str
    hashes: list[StoredFile]


def keep(store: Store, folder: Path, shelf: str) -> Kept:
    """Move a finished folder to a new name on a shelf of the store."""
    name = uuid4().hex
    kept = f"{shelf}/{name[:2]}/{name}"
    files.put_folder(folder, store.root / kept)
    return Kept(kept, integrity.hash_folder(store, kept))


def require_sound(store: Store, job: Job, findings: str | None) -> None:
    """Raise `Needs` unless a job's inputs, and any stored findings that it uses, are sound."""
    stored = integrity.files_of(store, findings) if findings else []
    integrity.require(store, [*job.files, *stored])


def record(
    session: Session, run: Run, kept: Kept, outcome: Outcome, destinations: Sequence[str]
) -> None:
    objects = [ResultObject(**asdict(each)) for each in outcome.objects]
    release = Release(run=run, folder=kept.folder, is_published=False, objects=objects)
    session.add_all([release, *kept.hashes])
    run.has_result = True
    run.set(Status.HELD if outcome.hold else Status.COMPLETE, outcome.hold)
    if run.may_send and not outcome.hold:
        deliveries.publish(session, release, destinations)
