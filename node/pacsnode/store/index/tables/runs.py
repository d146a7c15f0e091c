"""Slots, runs, verdicts and releases."""

import time
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pacsnode.problems import Reason
from pacsnode.store.index.tables.base import Base
from pacsnode.store.index.tables.catalogue import Study

if TYPE_CHECKING:
    from pacsnode.store.index.tables.deliveries import Delivery


class Slot(Base):
    """One profile on one target of one study."""

    __tablename__ = "slots"
    __table_args__ = (UniqueConstraint("study_id", "profile", "target"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    profile: Mapped[str]
    target: Mapped[str]
    last_result_id: Mapped[int | None]
    """The run whose result it held last. No foreign key: a purge may take just the run."""

    study: Mapped[Study] = relationship(back_populates="slots")
    runs: Mapped[list["Run"]] = relationship(back_populates="slot", order_by="Run.id")

    @property
    def current(self) -> "Run | None":
        return next((run for run in self.runs if run.is_current), None)

    @property
    def published(self) -> list["Release"]:
        """The releases that were given out for delivery, oldest first."""
        releases = (each for run in self.runs for each in run.releases if each.is_published)
        return sorted(releases, key=lambda release: release.id)


class NothingToDo(Base):
    """A profile has looked at a study and found no work, so the study is not "never analysed"."""

    __tablename__ = "nothing_to_do"
    __table_args__ = (UniqueConstraint("study_id", "profile"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    profile: Mapped[str]
    matching_key: Mapped[str]


class Sending(StrEnum):
    """When a complete result goes to its profile's destinations."""

    NOW = "now"
    ON_APPROVAL = "on_approval"
    NEVER = "never"


class Run(Base):
    """One analysis of a slot's inputs. Only `runs/lifecycle.py` changes its status."""

    __tablename__ = "runs"
    __table_args__ = (Index(None, "status", "is_current", "slot_id"),)

    slot_id: Mapped[int] = mapped_column(ForeignKey("slots.id"), index=True)
    is_current: Mapped[bool] = mapped_column(default=True)
    status: Mapped[str]
    subject: Mapped[str] = mapped_column(default="")
    """What it runs on, in words."""
    reason_code: Mapped[str | None]
    reason_message: Mapped[str | None]
    reason_action: Mapped[str | None]
    measure_key: Mapped[str | None]
    key: Mapped[str | None]
    job: Mapped[dict[str, Any] | None] = mapped_column(deferred=True, sort_order=1)
    """SQLite reads through this long value to reach later columns, so those have an index."""
    version: Mapped[str | None]
    """This and the next three repeat the job, so that finding stale runs need not read it."""
    imaging_revision: Mapped[int | None]
    parameters_key: Mapped[str | None]
    model: Mapped[str | None]
    sending: Mapped[str] = mapped_column(default=Sending.NOW, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    """Counts claims by workers. Only the latest claim can commit."""
    interruptions: Mapped[int] = mapped_column(default=0)
    folder: Mapped[str | None]
    """Holds the findings, or the log of a failure."""
    has_result: Mapped[bool] = mapped_column(default=False)
    review_facts: Mapped[dict[str, Any] | None]
    """Its result as `holds.ResultFacts` describes it."""
    is_release_due: Mapped[bool] = mapped_column(default=False, index=True)
    """Whether its last release says something that is no longer true."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    changed_at: Mapped[float] = mapped_column(default=time.time)
    is_announced: Mapped[bool] = mapped_column(default=False, index=True)
    """Whether the webhook has heard of its present state."""
    worker: Mapped[str | None]
    """Who holds the latest claim."""
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    slot: Mapped[Slot] = relationship(back_populates="runs")
    releases: Mapped[list["Release"]] = relationship(back_populates="run", order_by="Release.id")
    verdicts: Mapped[list["Verdict"]] = relationship(order_by="Verdict.id")

    @property
    def reason(self) -> Reason | None:
        if self.reason_code is None:
            return None
        return Reason(self.reason_code, self.reason_message or "", self.reason_action or "")

    @property
    def approver(self) -> str | None:
        """The name of the person whose approval stands."""
        return self.verdicts[-1].name if self.verdicts and self.verdicts[-1].is_approval else None

    @property
    def may_send(self) -> bool:
        """Whether it goes to its destinations if it is complete."""
        is_approved = self.sending == Sending.ON_APPROVAL and self.approver is not None
        return self.sending == Sending.NOW or is_approved

    @property
    def edition(self) -> str:
        """A name for the state that a reviewer sees, which changes with any verdict."""
        return f"{self.status}-{self.reason_code or 'none'}-{len(self.verdicts)}"


class Verdict(Base):
    """A person's approval or rejection. It is never changed; a later one takes its place."""

    __tablename__ = "verdicts"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    is_approval: Mapped[bool]
    name: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)
    reason: Mapped[str]
    seen: Mapped[str]
    """The run's edition at that time."""
    contour_ids: Mapped[list[str]] = mapped_column(JSON)


class Release(Base):
    """A run's result, encoded once."""

    __tablename__ = "releases"

    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"), index=True)
    folder: Mapped[str]
    is_published: Mapped[bool]
    """False for the draft that a reviewer looks at, and for a result that may not be sent."""
    is_draft: Mapped[bool] = mapped_column(default=False)
    """Whether its pages say that it is held."""
    approved_by: Mapped[str | None]
    revision: Mapped[int] = mapped_column(default=1)
    """The number that it has, or would have, among its slot's published releases."""
    created_at: Mapped[float] = mapped_column(default=time.time)

    run: Mapped[Run] = relationship(back_populates="releases")
    objects: Mapped[list["ResultObject"]] = relationship(
        back_populates="release", order_by="ResultObject.id"
    )

    @property
    def deliveries(self) -> list["Delivery"]:
        return [delivery for each in self.objects for delivery in each.deliveries]


class ResultObject(Base):
    __tablename__ = "result_objects"

    release_id: Mapped[int] = mapped_column(ForeignKey("releases.id"), index=True)
    kind: Mapped[str]
    file_name: Mapped[str]
    sop_class: Mapped[str]
    sop_uid: Mapped[str] = mapped_column(unique=True)
    series_uid: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True, default="")
    """That of its images, which may be another study of the day than the run's."""
    returned_at: Mapped[float | None]
    """When a peer last sent it back."""

    release: Mapped[Release] = relationship(back_populates="objects")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="object", order_by="Delivery.id"
    )

    @property
    def path(self) -> str:
        return f"{self.release.folder}/{self.file_name}"
