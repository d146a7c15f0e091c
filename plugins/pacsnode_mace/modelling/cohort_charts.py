"""The pictures of a trained model's report."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import scipy
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pacsnode import sdk
from pacsnode.learning import charts, survival
from pacsnode.learning.classification import Calibration
from pacsnode.learning.outcomes import Followed
from pacsnode.learning.splits import Figures
from pacsnode.sdk.drawing import MUTED, PALETTE
from pacsnode_mace.modelling.comparison import Validated

_MOST_FEATURES = 25


def forest(metric: str, figures: Mapping[str, Figures]) -> sdk.Page:
    estimates = {
        title: charts.Estimate(each.mean, each.interval, each.bootstrap_interval)
        for title, each in figures.items()
    }
    caption = "Thin: the 95% interval. Thick: the bootstrap over splits."
    return charts.forest(metric, estimates, caption)


def risk_groups(followed: Followed, validated: Validated) -> charts.RiskGroups:
    tested = validated.was_tested
    groups = followed.times[tested], followed.events[tested], validated.high_risk[tested]
    p = 2 * scipy.stats.norm.sf(abs(survival.log_rank(*groups)))
    return charts.RiskGroups(*groups, float(p))


def calibration(check: Calibration, title: str, months: float) -> sdk.Page:
    def paint(figure: Figure) -> None:
        axes, top = figure.add_axes((0.33, 0.13, 0.34, 0.84)), 1.05 * check.high.max()
        top = max(top, 1.05 * check.predicted.max())
        axes.plot((0, top), (0, top), ":", color=MUTED, linewidth=1.5)
        axes.plot(check.predicted, check.observed, "o", color=PALETTE[1], markersize=11)
        axes.vlines(check.predicted, check.low, check.high, PALETTE[1], linewidth=2)
        axes.set(xlabel=f"Predicted within {months:g} months", ylabel="Observed (Kaplan-Meier)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(PercentFormatter(1, decimals=0))

    return sdk.Page.draw(title, paint, "Quartiles of the held-out score, with 95% intervals.", 540)


def selection(title: str, counts: Counter[str], splits: int) -> sdk.Page:
    names, heights = zip(*counts.most_common(_MOST_FEATURES), strict=True)

    def paint(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot()
        axes.bar_label(axes.barh(np.arange(len(names)), heights, color=PALETTE[1]), padding=6)
        axes.set_yticks(range(len(names)), names)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel=f"Splits of {splits}", xlim=(0, 1.05 * splits))
        axes.set_ylim(len(names) - 0.4, -0.6)

    caption = f"The {len(names)} commonest of {len(counts)}." if len(names) < len(counts) else ""
    return sdk.Page.draw(title, paint, caption, 90 + 26 * len(names))
