"""The audit trail."""

import time
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from pacsnode.store.index.tables.base import Base


class AuditEntry(Base):
    """An entry records one action, and names no patient. Triggers refuse any change to it."""

    __tablename__ = "audit"

    at: Mapped[float] = mapped_column(default=time.time, index=True)
    action: Mapped[str] = mapped_column(index=True)
    actor: Mapped[str]
    """The actor is a person, a peer or "node"."""
    study_id: Mapped[int | None] = mapped_column(index=True)
    run_id: Mapped[int | None]
    detail: Mapped[dict[str, Any]]
