"""The page that shows which segments drove a score."""

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pacsnode import cardiac, sdk
from pacsnode.cardiac import aha
from pacsnode.sdk.drawing import PALETTE, RULE
from pacsnode_mace.risk.drivers import Drivers
from pacsnode_mace.risk.recipes import SIGNALS, Recipe

_COLOURS = LinearSegmentedColormap.from_list("drivers", (PALETTE[1], RULE, PALETTE[0]))


def signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−") if round(value, 2) else "0"


def _largest(found: Drivers) -> str:
    parts = {"the overall level": found.level} | dict(
        zip(aha.NAMES.values(), found.segments, strict=True)
    )
    largest = sorted(parts.items(), key=lambda part: -abs(part[1]))[:3]
    named = [f"{name} ({signed(share)})" for name, share in largest if round(share, 2)]
    return f"What moved the score most: {', '.join(named)}." if named else ""


def page(recipe: Recipe, found: Drivers, score: float) -> sdk.Page:
    def paint(figure: Figure) -> None:
        figure.text(0, 0.96, _largest(found), size=19)
        reach = max(1.0, float(np.abs(found.segments).max()))
        panels = (
            (100 * found.ratios, (40, 160), _COLOURS.reversed(), "{:.0f}".format),
            (found.segments, (-reach, reach), _COLOURS, signed),
        )
        titles = (
            f"{SIGNALS[recipe.signal].capitalize()}, % of the cohort's mean",
            "What each segment adds to the score",
        )
        for left, title, panel in zip((0.02, 0.52), titles, panels, strict=True):
            numbers, limits, colours, write = panel
            by_segment = dict(zip(aha.NAMES, numbers, strict=True))
            text = {number: write(value) for number, value in by_segment.items()}
            axes = figure.add_axes((left, 0.12, 0.46, 0.74), title=title)
            scale = cardiac.bullseye(axes, by_segment, limits, colours, text=text)
            bar = figure.add_axes((left + 0.08, 0.06, 0.3, 0.025))
            figure.colorbar(scale, bar, orientation="horizontal", ticks=MaxNLocator(6))

    regional = float(found.segments.sum())
    rest = score - found.level - regional
    caption = (
        f"The score is {signed(score)}: {signed(found.level)} from the heart's overall level, "
        f"{signed(regional)} from how its segments depart from that level"
        + (f", and {signed(rest)} from all else. " if round(rest, 2) else ". ")
        + "Neighbours vary together, and a model may let one stand for several."
    )
    return sdk.Page.draw(f"What drove the risk score ({recipe.title})", paint, caption)
