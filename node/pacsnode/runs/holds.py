"""A rejection is of the contours that a run used, and so outlasts the run."""

from collections.abc import Iterable

from pacsnode.matching.job import DrawingId, Job
from pacsnode.problems import Reason
from pacsnode.store.index.tables import Run, Study

Subject = DrawingId | str
"""A supplied region or landmark; or, by its ID, a stack that was contoured automatically."""


def _subjects(run: Run) -> Iterable[Subject]:
    binding = Job.from_json(run.job).binding
    return [
        *binding.drawings,
        *(each.id for each in binding.stacks.values() if not binding.regions),
    ]


def rejections(study: Study) -> dict[Subject, int]:
    """What stands rejected, with the run that it was rejected in. A later approval lifts it."""
    reviewed = (run for slot in study.slots for run in slot.runs if run.verdict)
    rejected: dict[Subject, int] = {}
    for run in sorted(reviewed, key=lambda run: run.reviewed_at or 0):
        for subject in _subjects(run):
            rejected.pop(subject, None)
            if run.verdict == "rejected":
                rejected[subject] = run.id
    return rejected


def doubt(run: Run) -> Reason | None:
    """Why a result must wait for review, if it rests on something that a person turned down."""
    rejected = rejections(run.slot.study)
    earlier = [rejected[each] for each in _subjects(run) if each in rejected] if rejected else []
    if not earlier:
        return None
    return Reason(
        "rejected_before",
        f"Run {earlier[0]} was rejected, and this one has the same contours.",
        "Send corrected ones, or look at its pages and run `pacsnode approve`.",
    )
