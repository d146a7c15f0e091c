"""Telling a study that was only pulled from one that a sender has sent."""

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from pacsnode.store.index.tables import Study
from pacsnode.store.index.tables.batches import Batch, Item, Stage


def began_with_pull(session: Session, study: Study) -> bool:
    """Tell whether a batch that sends nothing brought the study."""
    return _has_any(session, _unsent_pulls(study))


def is_only_pulled(session: Session, study: Study) -> bool:
    """Tell whether such a batch brought the study, and no sender has sent it since."""
    return _has_any(session, _unsent_pulls(study).where(Item.received_at == study.received_at))


def overtook_sender(session: Session, study: Study) -> bool:
    """Tell whether a known image that comes now is a sender's first, and no part of a fetch."""
    if study.images_removed_at or not is_only_pulled(session, study):
        return False
    items = select(Item.id).filter_by(study_uid=study.uid)
    return not _has_any(session, items.where((Item.stage == Stage.FETCHING) | Item.is_holding))


def _unsent_pulls(study: Study) -> Select[int]:
    items = select(Item.id).filter_by(study_uid=study.uid)
    return items.join(Batch).where(Item.is_new, ~Batch.send)


def _has_any(session: Session, items: Select[int]) -> bool:
    return session.scalar(items.limit(1)) is not None
