"""The index keeps the hashes of result files, and notes results that a peer sends back."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "stored_files",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "path", sa.Text().with_variant(sa.Text(collation="C"), "postgresql"), nullable=False
        ),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("damaged_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_stored_files")),
        sa.UniqueConstraint("path", name=op.f("uq_stored_files_path")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_stored_files_damaged_at"), "stored_files", ["damaged_at"])
    op.add_column("result_objects", sa.Column("returned_at", sa.Double(), nullable=True))
