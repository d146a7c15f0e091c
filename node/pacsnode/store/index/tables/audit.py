"""The audit trail."""

import time
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from pacsnode.store.index.tables.base import Base


class AuditEntry(Base):
    """Triggers refuse any change. It names things by the node's own numbers, and so no patient."""

    __tablename__ = "audit"

    at: Mapped[float] = mapped_column(default=time.time, index=True)
    action: Mapped[str] = mapped_column(index=True)
    actor: Mapped[str]
    """A person, a peer or "node"."""
    study_id: Mapped[int | None] = mapped_column(index=True)
    run_id: Mapped[int | None]
    detail: Mapped[dict[str, Any]]
