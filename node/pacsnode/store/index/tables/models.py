"""Trained models, and which is in use."""

import time
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from pacsnode.store.index.tables.base import Base


class StoredModel(Base):
    __tablename__ = "models"

    digest: Mapped[str] = mapped_column(unique=True)
    """The start of the file's SHA-256, by which people name it."""
    card: Mapped[dict[str, Any]]
    imported_by: Mapped[str]
    imported_at: Mapped[float] = mapped_column(default=time.time)

    @property
    def path(self) -> str:
        return f"models/{self.digest}.zip"


class Activation(Base):
    """Never changed. A profile's latest row names its active model."""

    __tablename__ = "activations"

    profile: Mapped[str] = mapped_column(index=True)
    action: Mapped[str]
    """activate, deactivate or rollback."""
    model_id: Mapped[int | None] = mapped_column(ForeignKey("models.id"))
    by: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)

    model: Mapped[StoredModel | None] = relationship()
