"""Which object went where, and who has been told."""

import time
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pacsnode.store.index.tables.base import Base
from pacsnode.store.index.tables.runs import ResultObject


class DeliveryState(StrEnum):
    """This state says whether an object has reached its destination."""

    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"


class Commitment(StrEnum):
    """This state says whether a peer has committed to storing an object."""

    AWAITED = "awaited"
    COMMITTED = "committed"
    FAILED = "failed"


class Delivery(Base):
    """A delivery is the sending of one result object to one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("object_id", "destination"),
        Index(None, "state", "destination", "due_at"),
        Index(None, "commitment", "destination", "due_at"),
    )

    object_id: Mapped[int] = mapped_column(ForeignKey("result_objects.id"))
    destination: Mapped[str]
    state: Mapped[str] = mapped_column(default=DeliveryState.PENDING)
    attempts: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    """It counts the attempts that a peer answered by turning the object down."""
    due_at: Mapped[float] = mapped_column(default=time.time)
    """The object is sent at this time. Once it is sent, commitment is asked for at this time."""
    sent_at: Mapped[float | None]
    detail: Mapped[str] = mapped_column(default="")
    commitment: Mapped[str | None]
    """It is None unless the peer was set to commit when the object was sent."""
    transaction_root: Mapped[str | None] = mapped_column(index=True)
    """Each request for this sending starts its transaction UID so, and a late report counts."""
    failed_commitments: Mapped[int] = mapped_column(default=0)

    object: Mapped[ResultObject] = relationship(back_populates="deliveries")


class Subscription(Base):
    """This table has one row, with the webhook's state, while the webhook is switched on."""

    __tablename__ = "subscriptions"

    failures: Mapped[int] = mapped_column(default=0)
    """It counts the calls that have failed since the last success."""
    due_at: Mapped[float] = mapped_column(default=0)
    detail: Mapped[str] = mapped_column(default="")
