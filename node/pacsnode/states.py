"""The states of a run. docs/operations.md says what each means."""

from enum import StrEnum


class Status(StrEnum):
    """This enum lists the states of a run."""

    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    HELD = "held"
    COMPLETE = "complete"
    REJECTED = "rejected"
    SUPERSEDED = "superseded"
    CANCELLED = "cancelled"
    REFUSED = "refused"
    FAILED = "failed"
