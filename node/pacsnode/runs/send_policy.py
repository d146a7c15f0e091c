"""Whether a run that no batch asked for may be sent.

Nearly all may. But what a batch kept from the PACS must not get there through a retry, an upgrade
or an imported table.
"""

from sqlalchemy.orm import Session

from pacsnode.matching.job import Job
from pacsnode.states import Status
from pacsnode.store import pulls
from pacsnode.store.index.tables import Run, Slot
from pacsnode.store.index.tables.batches import Batch


def is_allowed(session: Session, slot: Slot, job: Job | None) -> bool:
    last = slot.current or (slot.runs[-1] if slot.runs else None)
    was_withheld = any(job and each.key == job.key and not each.may_send for each in slot.runs)
    if last and last.may_send and not was_withheld:
        return True
    if slot.published:
        return job is not None and outdates_published(slot, job)
    if pulls.is_only_pulled(session, slot.study):
        return False
    return last is None or slot.study.received_at > last.created_at


def outdates_published(slot: Slot, job: Job | None) -> bool:
    """Whether the result that was last given out rests on other inputs than the job."""
    return any(job is None or not has_inputs_of(each.run, job) for each in slot.published[-1:])


def has_inputs_of(run: Run, job: Job) -> bool:
    before = Job.from_json(run.job)
    same_values = before.model != job.model or before.covariates == job.covariates
    return before.inputs_key == job.inputs_key and same_values


def has_sender_caught_up(session: Session, run: Run) -> bool:
    """Whether the run stayed back only because a pull was quicker than the study's sender."""
    study = run.slot.study
    if run.may_send or run.slot.published or study.received_at <= run.created_at:
        return False
    return pulls.began_with_pull(session, study) and not pulls.is_only_pulled(session, study)


def awaits_approval(slot: Slot) -> bool:
    """Whether a held result that was to be sent has been replaced, with nothing given out since.

    The approval of what took its place is then the one that the PACS has been waiting for.
    """
    last = max((each.id for each in slot.published), default=0)
    replaced = (run for run in slot.runs if run.may_send and run.status == Status.SUPERSEDED)
    return any(release.id > last for run in replaced for release in run.releases)


def would_lose(batch: Batch, run: Run) -> bool:
    """Whether replacing a live run would, unnoticed, leave the PACS with no result at all.

    A person may replace a held result, since the command tells them to approve the new one.
    """
    if batch.send or not run.may_send:
        return False
    is_unattended = batch.schedule is not None and run.status == Status.HELD
    return is_unattended or run.status in (Status.QUEUED, Status.RUNNING)
