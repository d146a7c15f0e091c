"""Whether a model's score may be given as a risk."""

from dataclasses import dataclass

from pacsnode.learning import horizon, wording
from pacsnode.learning.classification import Calibration
from pacsnode.learning.outcomes import LEAST_EVENTS, Followed
from pacsnode_mace.modelling.comparison import Validated


@dataclass(frozen=True, eq=False)
class Calibrated:
    curve: horizon.RiskCurve | str
    """Or the reason why there is none."""
    check: Calibration | None = None


def calibrate(followed: Followed, validated: Validated, months: float) -> Calibrated:
    if not len(followed.times):
        return Calibrated("the outcomes had no times")
    if (unit := horizon.months_per_unit(followed.columns[1])) is None:
        return Calibrated("the time column's name stated no unit, as time_days does")
    everyone = horizon.HeldOut(validated.scores, followed.times * unit, followed.events)
    tested = everyone.of(validated.was_tested)
    events = (tested.events & (tested.months <= months)).sum()
    spared = ((tested.months > months) | ((tested.months == months) & ~tested.events)).sum()
    if min(events, spared) < 2 * LEAST_EVENTS:
        return Calibrated(
            f"{events} patients had an event within {months:g} months and {spared} were followed "
            f"that long without one, where {2 * LEAST_EVENTS} of each are needed"
        )
    curve = horizon.RiskCurve.fit(tested, months)
    if not validated.beats_chance or curve.slope <= 0:
        return Calibrated("the model was not shown to be better than chance")
    check = horizon.check(tested, months)
    if check.p < 0.05:
        reason = f"predicted and observed risks disagreed (p {wording.p_equals(check.p)})"
        return Calibrated(reason, check)
    return Calibrated(curve, check)
