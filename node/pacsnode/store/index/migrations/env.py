"""Run by Alembic, within the transaction of whoever opens the store."""

from alembic import context

from pacsnode.store.index.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
    # DBOS migrates its own tables.
    include_name=lambda name, kind, _: kind != "table" or name in Base.metadata.tables,
)
context.run_migrations()
