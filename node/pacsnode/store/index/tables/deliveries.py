"""Which object went where, and who has been told."""

import time
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pacsnode.store.index.tables.base import Base
from pacsnode.store.index.tables.runs import ResultObject


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"


class Commitment(StrEnum):
    AWAITED = "awaited"
    COMMITTED = "committed"
    FAILED = "failed"


class Delivery(Base):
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
    """The attempts that a peer answered by turning the object down."""
    due_at: Mapped[float] = mapped_column(default=time.time)
    """When to send it, or once it is sent, when to ask for commitment."""
    sent_at: Mapped[float | None]
    detail: Mapped[str] = mapped_column(default="")
    commitment: Mapped[str | None]
    """None unless the peer was set to commit when the object was sent."""
    transaction_root: Mapped[str | None] = mapped_column(index=True)
    """Starts the transaction UID of each request for this sending, so that a late report counts."""
    failed_commitments: Mapped[int] = mapped_column(default=0)

    object: Mapped[ResultObject] = relationship(back_populates="deliveries")


class Subscription(Base):
    """The state of the webhook. There is one row while it is switched on."""

    __tablename__ = "subscriptions"

    failures: Mapped[int] = mapped_column(default=0)
    """In a row."""
    due_at: Mapped[float] = mapped_column(default=0)
    detail: Mapped[str] = mapped_column(default="")
