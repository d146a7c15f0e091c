"""The page that shows which segments drove a score."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pacsnode import cardiac, sdk
from pacsnode.cardiac import aha
from pacsnode.sdk.drawing import PALETTE, RULE
from pacsnode_mace.risk.drivers import Drivers

_COLOURS = LinearSegmentedColormap.from_list("drivers", (PALETTE[1], RULE, PALETTE[0]))


def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−") if round(value, 2) else "0"


def page(signal: str, found: Drivers, score: float) -> sdk.Page:
    def paint(figure: Figure) -> None:
        reach = max(1.0, float(np.abs(found.segments).max()))
        panels = (
            (100 * found.ratios, (40, 160), _COLOURS.reversed(), "{:.0f}".format),
            (found.segments, (-reach, reach), _COLOURS, signed),
        )
        titles = (
            f"{signal.capitalize()}, % of the cohort's mean",
            "What each segment adds to the score",
        )
        for left, title, panel in zip((0.02, 0.52), titles, panels, strict=True):
            numbers, limits, colours, write = panel
            by_segment = dict(zip(aha.NAMES, numbers, strict=True))
            text = {number: write(value) for number, value in by_segment.items()}
            axes = figure.add_axes((left, 0.14, 0.46, 0.78), title=title)
            scale = cardiac.bullseye(axes, by_segment, limits, colours, text=text)
            bar = figure.add_axes((left + 0.08, 0.08, 0.3, 0.025))
            figure.colorbar(scale, bar, orientation="horizontal", ticks=MaxNLocator(6))

    regional = float(found.segments.sum())
    rest = score - found.level - regional
    caption = (
        f"The score is {signed(score)}: {signed(found.level)} from the heart's overall level, "
        f"{signed(regional)} from how its segments depart from that level"
        + (f", and {signed(rest)} from all else. " if round(rest, 2) else ". ")
        + "Neighbours vary together, and a model may let one stand for several."
    )
    return sdk.Page.draw("What drove the risk score", paint, caption)
