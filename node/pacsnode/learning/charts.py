"""The pictures that reports of prognostic models share."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacsnode.learning import classification, formatting
from pacsnode.learning.survival import censored
from pacsnode.sdk import Floats, Mask, Page
from pacsnode.sdk.drawing import MUTED, PALETTE


@dataclass(frozen=True, eq=False)
class ForestRow:
    value: float
    interval: Floats
    inner: Floats | None = None
    """A narrower interval, drawn as a thick line."""


def forest(metric: str, estimates: Mapping[str, ForestRow], caption: str = "") -> Page:
    """Each model's AUC or C-index, against the line of chance."""

    def paint(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        axes = figure.add_subplot()
        for row, each in enumerate(estimates.values()):
            axes.plot(each.interval, (row, row), color=PALETTE[1], linewidth=2)
            if each.inner is None:
                axes.plot(each.value, row, "o", color=PALETTE[1], markersize=11)
            else:
                axes.plot(each.inner, (row, row), color=PALETTE[1], linewidth=9)
        axes.axvline(0.5, color=MUTED, linestyle=":", linewidth=1.5)
        axes.set_yticks(range(len(estimates)), list(estimates))
        axes.set(xlabel=metric, xlim=(0.25, 1), ylim=(len(estimates) - 0.5, -0.5))

    caption = f"{caption} 0.5 is chance.".strip()
    return Page.draw(f"{metric} of each model", paint, caption, 100 + 32 * len(estimates))


@dataclass(frozen=True, eq=False)
class RiskGroups:
    times: Floats
    events: Mask
    high_risk: Mask
    log_rank_p: float


def kaplan_meier(models: Mapping[str, RiskGroups], unit: str) -> Page:
    """A panel for each model: its two risk groups with 95% bands, and the log-rank test."""
    rows, columns = -(-len(models) // 2), min(len(models), 2)

    def paint(figure: Figure) -> None:
        figure.set_layout_engine("constrained")
        for index, (title, groups) in enumerate(models.items(), start=1):
            _curves(figure.add_subplot(rows, columns, index, title=title), groups, unit)

    caption = "Groups are of held-out patients. Ticks are those who were censored."
    return Page.draw("Kaplan-Meier curves", paint, caption, 460 * rows)


def _curves(axes: Axes, groups: RiskGroups, unit: str) -> None:
    times, events, high_risk = groups.times, groups.events, groups.high_risk
    for name, group, colour in (("Low", ~high_risk, PALETTE[1]), ("High", high_risk, PALETTE[0])):
        if not group.any():
            continue
        curve = scipy.stats.ecdf(censored(times[group], events[group])).sf
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # it has none at 0 and at 1
            band = curve.confidence_interval(method="log-log")
        steps = np.concatenate([[0], curve.quantiles])
        label = f"{name} risk: {events[group].sum()} events in {group.sum()}"
        axes.step(steps, curve.evaluate(steps), where="post", color=colour, label=label)
        low, high = band.low.evaluate(steps), band.high.evaluate(steps)
        axes.fill_between(steps, low, high, step="post", color=colour, alpha=0.15, linewidth=0)
        lost = times[group & ~events]
        axes.plot(lost, curve.evaluate(lost), "|", color=colour, markersize=9)
    axes.set(xlabel=unit, ylabel="Share without an event", ylim=(0, 1.03), xlim=(0, None))
    title = f"Log-rank p {formatting.p_equals(groups.log_rank_p)}"
    axes.legend(loc="lower left", title=title, alignment="left")


def roc_curves(axes: Axes, events: Mask, scores: Mapping[str, Floats]) -> None:
    for name, each in scores.items():
        called = each >= np.r_[np.inf, np.unique(each)[::-1]][:, None]
        axes.plot(called[:, ~events].mean(axis=1), called[:, events].mean(axis=1), label=name)
    _diagonal(axes, "1 − specificity", "Sensitivity")


def calibration_curves(axes: Axes, curves: Mapping[str, classification.Calibration]) -> None:
    for name, each in curves.items():
        (line,) = axes.plot(each.predicted, each.observed, "o-", label=name)
        axes.vlines(each.predicted, each.low, each.high, line.get_color(), alpha=0.45, lw=2)
    _diagonal(axes, "Predicted", "Observed")


def _diagonal(axes: Axes, x: str, y: str) -> None:
    axes.plot((0, 1), (0, 1), ":", color=MUTED, linewidth=1.5)
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def decision_curves(axes: Axes, events: Mask, probabilities: Mapping[str, Floats]) -> None:
    thresholds = np.linspace(0.01, 0.99, 99)
    for name, each in probabilities.items():
        axes.plot(thresholds, classification.net_benefit(events, each, thresholds), label=name)
    everyone = classification.net_benefit(events, np.ones(len(events)), thresholds)
    axes.plot(thresholds, everyone, "--", color=MUTED, linewidth=1.5, label="Treat all")
    axes.axhline(0, color=MUTED, linestyle=":", linewidth=1.5, label="Treat none")
    axes.set(xlabel="Threshold", ylabel="Net benefit", ylim=(-0.1, events.mean() + 0.05))


def shapley_summary(
    bars: Axes, dots: Axes, names: Sequence[str], rows: Floats, shares: Floats
) -> None:
    """Each input's mean effect, and its effect on each patient, coloured by its value's rank."""
    sizes = np.abs(shares).mean(axis=0)
    order, rng = np.argsort(sizes), np.random.default_rng(0)
    bars.barh(range(len(order)), sizes[order], color=PALETTE[1])
    bars.set_yticks(range(len(order)), [names[each] for each in order])
    bars.set_xlabel("Mean |SHAP value|")
    for height, column in enumerate(order):
        ranks = scipy.stats.rankdata(rows[:, column]) / len(rows)
        heights = height + rng.uniform(-0.25, 0.25, len(rows))
        dots.scatter(shares[:, column], heights, 22, ranks, cmap="coolwarm", vmin=0, vmax=1)
    dots.axvline(0, color=MUTED, linewidth=1)
    dots.set(xlabel="SHAP value", ylim=bars.get_ylim(), yticks=[])
