"""DBOS's queues replace the agenda, and verdicts become rows of their own.

Unfinished work needs no copying: a node enqueues it at its start, from the rest of the index.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_NEW_COLUMNS: list[tuple[str, str, Any, Any]] = [
    ("studies", "quiet_until", sa.Double(), None),
    ("studies", "priority", sa.Integer(), "10"),
    ("slots", "last_result_id", sa.Integer(), None),
    ("runs", "sending", sa.Text(), "now"),
    ("runs", "review_facts", sa.JSON(), None),
    ("runs", "is_release_due", sa.Boolean(), sa.false()),
    ("releases", "is_draft", sa.Boolean(), sa.false()),
    ("releases", "approved_by", sa.Text(), None),
    ("releases", "revision", sa.Integer(), "0"),
    ("batches", "sends_on_approval", sa.Boolean(), sa.false()),
]
_LAST_RELEASE = "(SELECT max(id) FROM releases WHERE run_id = runs.id)"
_UPDATES = [
    # A batch that has not started would be turned down for naming the earlier plugin versions.
    "UPDATE batches SET started_at = created_at WHERE started_at IS NULL",
    "UPDATE runs SET sending = 'never' WHERE NOT may_send",
    # What replaced a held result that was to be sent goes once it is approved.
    """UPDATE runs SET sending = 'on_approval'
    WHERE NOT may_send AND coalesce(verdict, '') != 'approved' AND EXISTS (
        SELECT 1 FROM runs AS old JOIN releases ON releases.run_id = old.id
        WHERE old.slot_id = runs.slot_id AND old.may_send AND old.status = 'superseded'
        AND releases.id > (
            SELECT coalesce(max(sent.id), 0)
            FROM releases AS sent JOIN runs AS sender ON sender.id = sent.run_id
            WHERE sender.slot_id = runs.slot_id AND sent.is_published))""",
    """UPDATE slots SET last_result_id = (
        SELECT id FROM runs WHERE slot_id = slots.id AND has_result
        ORDER BY is_current DESC, id DESC LIMIT 1)""",
    f"""UPDATE releases SET is_draft = TRUE WHERE NOT is_published AND id NOT IN (
        SELECT {_LAST_RELEASE} FROM runs WHERE status = 'complete' AND has_result)""",
    """UPDATE releases SET approved_by = (
        SELECT reviewer FROM runs WHERE id = releases.run_id AND verdict = 'approved')
    WHERE NOT is_draft""",
]
_RUNS = sa.table(
    "runs",
    *map(sa.column, ["id", "status", "reason_code", "reason_message", "reason_action"]),
    *map(sa.column, ["verdict", "reviewer", "reviewed_at"]),
    *(sa.column(name, sa.Boolean) for name in ("has_result", "is_current", "is_release_due")),
    *(sa.column(name, sa.JSON) for name in ("job", "review_facts")),
)
_WAS_PUBLISHED = "EXISTS (SELECT 1 FROM releases WHERE run_id = runs.id AND is_published)"


def upgrade() -> None:
    op.drop_table("agenda")
    for table, name, kind, default in _NEW_COLUMNS:
        op.add_column(
            table, sa.Column(name, kind, nullable=default is None, server_default=default)
        )
    for name in ("sending", "is_release_due"):
        op.create_index(op.f(f"ix_runs_{name}"), "runs", [name])
    verdicts = op.create_table(
        "verdicts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("is_approval", sa.Boolean(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("seen", sa.Text(), nullable=False),
        sa.Column("contour_ids", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_verdicts_run_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_verdicts")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_verdicts_run_id"), "verdicts", ["run_id"])
    for statement in _UPDATES:
        op.execute(statement)
    index = op.get_bind()
    results = sa.select(_RUNS.c.id).where(_RUNS.c.has_result)
    for run_id in index.scalars(results.order_by(_RUNS.c.reviewed_at)).all():
        query = sa.select(_RUNS, sa.literal_column(_WAS_PUBLISHED).label("was_published"))
        run = index.execute(query.where(_RUNS.c.id == run_id)).one()
        index.execute(_RUNS.update().where(_RUNS.c.id == run_id).values(_new_values(run)))
        if run.verdict:
            index.execute(verdicts.insert().values(_verdict(run)))
    for name in ("may_send", "verdict", "reviewer", "reviewed_at"):
        op.drop_column("runs", name)


def _contours(run: sa.Row[Any]) -> list[dict[str, Any]]:
    """A contour is known by its file, and an automatic one by the stack that it was made on."""
    binding = run.job["binding"]
    drawings = [d for kind in ("regions", "landmarks") for ds in binding[kind].values() for d in ds]
    named = [(d["label"], f"{d['file']}#{d['number']}") for d in drawings]
    if not binding["regions"]:
        named += [("contour", f"stack#{stack['id']}") for stack in binding["stacks"].values()]
    return [{"label": label, "ids": [key], "is_automatic": False} for label, key in named]


def _new_values(run: sa.Row[Any]) -> dict[str, Any]:
    """Describe a result so that it is held exactly if it was, or may have been."""
    contours, checks, review = _contours(run), [], "always"
    if run.reason_code == "quality_check":
        checks = [run.reason_message]
    elif run.reason_code == "automatic_contour":
        label, review = run.reason_message.partition(" of the ")[2].rstrip("."), "when_automatic"
        contours.append({"label": label, "ids": [], "is_automatic": True})
    is_free = run.status == "complete" or run.was_published or run.verdict == "approved"
    if run.status == "complete" or (run.was_published and not run.verdict):
        review = "when_doubtful"
    facts = {"failed_checks": checks, "contours": contours}
    values: dict[str, Any] = {"review_facts": {"facts": facts, "review": review, "replaces": []}}
    if run.is_current and run.status not in ("held", "complete", "rejected"):
        # It was about to be encoded again, which is now the work of a release.
        values |= {"status": "complete" if is_free else "held", "is_release_due": bool(is_free)}
        values |= dict.fromkeys(("reason_code", "reason_message", "reason_action"))
        if not is_free:
            values |= {"reason_code": "review_required", "reason_message": "It awaits review."}
    return values


def _verdict(run: sa.Row[Any]) -> dict[str, Any]:
    message = run.reason_message if run.reason_code == "rejected" else ""
    return {
        "run_id": run.id,
        "is_approval": run.verdict == "approved",
        "name": run.reviewer,
        "at": run.reviewed_at,
        "reason": message.partition(" rejected it: ")[2].rstrip("."),
        "seen": "",
        "contour_ids": [contour["ids"][0] for contour in _contours(run)],
    }
