"""What all tables share."""

from typing import Any, ClassVar

from sqlalchemy import JSON, Double, MetaData, Table, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    """Every table derives from this class, and gets an ID that is never used again."""

    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON}

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)

    @classmethod
    def __table_cls__(cls, *arguments: Any, **options: Any) -> Table:
        # SQLite would give a purged row's ID, which the audit trail names, to the next row.
        return Table(*arguments, sqlite_autoincrement=True, **options)
