"""Clinical rows are ordered by ID, and the audit trail has the time of each import."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.drop_column("clinical_rows", "imported_at")
