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
    def paint(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot()
        for row, each in enumerate(figures.values()):
            axes.plot(each.interval, (row, row), color=PALETTE[1], linewidth=2)
            axes.plot(each.bootstrap_interval, (row, row), color=PALETTE[1], linewidth=9)
        axes.axvline(0.5, color=MUTED, linestyle=":", linewidth=1.5)
        axes.set_yticks(range(len(figures)), list(figures))
        axes.set(xlabel=metric, xlim=(0.25, 1), ylim=(len(figures) - 0.5, -0.5))

    caption = "Thin: the 95% interval. Thick: the bootstrap over splits. 0.5 is chance."
    return sdk.Page.draw(f"{metric} of each model", paint, caption, 100 + 32 * len(figures))


def kaplan_meier(followed: Followed, models: Mapping[str, Validated]) -> sdk.Page:
    rows, columns = -(-len(models) // 2), min(len(models), 2)

    def paint(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        for index, (title, each) in enumerate(models.items(), start=1):
            tested = each.was_tested
            groups = followed.times[tested], followed.events[tested], each.high_risk[tested]
            p = float(2 * scipy.stats.norm.sf(abs(survival.log_rank(*groups))))
            axes = figure.add_subplot(rows, columns, index, title=title)
            charts.kaplan_meier(axes, *groups, p, followed.columns[1])

    return sdk.Page.draw("Kaplan-Meier curves", paint, "Ticks are censored patients.", 460 * rows)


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
