"""What has to wait while retention has taken images away."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.matching.job import Job
from pacsnode.problems import UsageError
from pacsnode.runs import stored_study
from pacsnode.store import Store
from pacsnode.store.index.tables import Instance, Run, Study


def awaited_studies(session: Session, study: Study) -> list[Study]:
    """The studies whose images must return first: itself, and partners that its results use."""
    own = [study] if study.images_removed_at else []
    partners = stored_study.of_same_day(session, study) if study.can_pair else []
    return own + [
        each for each in partners if each.images_removed_at and _draws_on(session, study, each)
    ]


def _draws_on(session: Session, study: Study, partner: Study) -> bool:
    runs = (run for slot in study.slots if (run := slot.current) and run.has_result)
    stacks = (stack for run in runs for stack in Job.from_json(run.job).binding.stacks.values())
    digests = session.scalars(select(Instance.digest).filter_by(study_id=partner.id)).all()
    return not {name for each in stacks for name in each.files}.isdisjoint(
        map(Store.image_path, digests)
    )


def defer_match(store: Store, study_id: int) -> bool:
    """Put a match off if images are away, since it would take their results for outdated."""
    with store.reading() as session:
        if not ((study := session.get(Study, study_id)) and awaited_studies(session, study)):
            return False
    with store.writing() as session:
        if not (
            (study := session.get(Study, study_id)) and (lacking := awaited_studies(session, study))
        ):
            return False
        study.matched_revision = study.revision
        for each in (study, *lacking):
            each.is_match_deferred = True
    return True


def check_images(session: Session, run: Run, doing: str) -> None:
    if lacking := awaited_studies(session, run.slot.study):
        names = " and ".join(each.accession or each.uid for each in lacking)
        raise UsageError(
            "images_removed",
            f"Run {run.id} cannot be {doing}: retention has removed the images of study {names}.",
            "Send the study again, or fetch it with `pacsnode retrieve`.",
        )
