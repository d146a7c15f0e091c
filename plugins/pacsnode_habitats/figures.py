"""The paper's two kinds of bullseye, and the high regions on all four images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pacsnode import cardiac, sdk
from pacsnode.sdk import drawing
from pacsnode_habitats import accuracy
from pacsnode_habitats.patient import Patient
from pacsnode_habitats.settings import TITLES, Limits

COLOURS = ("#ff6b57", "#4cc2ff", "#ffd43b", "#d98cff")
EXCLUDED = "#9aa7b6"

_SLICES_PER_PAGE = 3
_HATCHED = "Hatched: not measured by all four modalities."
_NOT_ASSESSABLE = "n/a: not assessable, since too much has an implausible T1 or T2."
_UNDER = -1
"""This value is below every scale, and so gets the grey of what was left out."""


def fractions_page(
    fractions: Sequence[Mapping[int, float]], not_assessable: Sequence[int], limits: Limits
) -> sdk.Page:
    """Draw a bullseye for each judged modality, with each segment's share of high signal."""
    colours = colormaps["magma"].with_extremes(under=EXCLUDED)
    normal = [
        f"normal {low:g} to {high:g} ms" for low, high in (limits.t1.normal, limits.t2.normal)
    ]

    def paint(figure: Figure) -> None:
        rows = len(fractions) // 2
        cells = figure.add_gridspec(rows, 2, left=0, right=0.9, top=1, bottom=0, hspace=0, wspace=0)
        for index, shares in enumerate(fractions):
            axes = figure.add_subplot(cells[index])
            percent = {number: 100 * share for number, share in shares.items()}
            text = {number: f"{value:.0f}" for number, value in percent.items()}
            scale = cardiac.bullseye(
                axes,
                percent | dict.fromkeys(not_assessable, _UNDER),
                (0, 100),
                colours,
                text=text | dict.fromkeys(not_assessable, "n/a"),
                size=20 - 3 * rows,
            )
            axes.text(-1.1, 0.95, TITLES[index], size=26, weight="bold", color=COLOURS[index])
            if index < len(normal):
                words = normal[index].replace(" ", "\n", 1)
                axes.text(1.15, 0.99, words, size=14, ha="right", color=drawing.MUTED)
        if unjudged := TITLES[len(fractions) :]:
            figure.text(0.45, 0.05, _not_judged(unjudged), size=22, weight="bold", ha="center")
        figure.colorbar(scale, figure.add_axes((0.92, 0.25, 0.012, 0.5)), label="% of the segment")

    return sdk.Page.draw("The share of each segment with high signal", paint, _key(not_assessable))


def _not_judged(titles: Sequence[str]) -> str:
    return f"{' and '.join(titles)}: not judged"


def _key(not_assessable: Sequence[int]) -> str:
    return f"{_HATCHED} {_NOT_ASSESSABLE}" if not_assessable else _HATCHED


def combinations_page(
    high: sdk.Mask, counts: sdk.Floats, not_assessable: Sequence[int]
) -> sdk.Page:
    """Draw a bullseye with each segment's commonest combination of high modalities."""
    judged, unjudged = TITLES[: high.shape[1]], TITLES[high.shape[1] :]
    padded = np.pad(high, ((0, 0), (0, 4 - len(judged))))
    shares = {
        int(index) + 1: accuracy.combination_shares(padded, counts[:, index])
        for index in np.flatnonzero(counts.sum(axis=0))
    }
    main = {number: int(by_combination.argmax()) for number, by_combination in shares.items()}
    present = sorted({0, *main.values()})
    colours = [drawing.RULE, *(2 * drawing.PALETTE)][: len(present)]

    def name(combination: int, joint: str) -> str:
        titles = (title for bit, title in enumerate(judged) if combination >> bit & 1)
        return joint.join(titles) or ("neither" if unjudged else "none")

    def paint(figure: Figure) -> None:
        cardiac.bullseye(
            figure.add_axes((0, 0, 0.7, 1)),
            {number: present.index(combination) for number, combination in main.items()}
            | dict.fromkeys(not_assessable, _UNDER),
            (-0.5, len(present) - 0.5),
            ListedColormap(colours).with_extremes(under=EXCLUDED),
            text={
                number: f"{name(combination, ' ')}\n{shares[number][combination]:.0%}"
                for number, combination in main.items()
            }
            | dict.fromkeys(not_assessable, "n/a"),
            size=14,
        )
        patches = [
            Patch(color=colour, label=name(combination, " + "))
            for colour, combination in zip(colours, present, strict=True)
        ]
        if not_assessable:
            patches.append(Patch(color=EXCLUDED, label="not assessable"))
        if unjudged:
            figure.text(0.73, 0.25, _not_judged(unjudged), weight="bold")
        figure.legend(
            handles=patches,
            loc="center left",
            bbox_to_anchor=(0.72, 0.5),
            title=f"High signal in {' or '.join(judged)}" if unjudged else "High signal in",
            alignment="left",
        )

    return sdk.Page.draw(
        "The main combination in each segment",
        paint,
        f"Of {', '.join(judged)}: the commonest combination, and its share. {_key(not_assessable)}",
    )


def overlay_pages(patient: Patient, grid: sdk.Grid, high: sdk.Mask) -> Iterator[sdk.Page]:
    """Draw the high regions on every slice of the four images. `high` is by modality."""
    slices = np.flatnonzero(patient.segments.any(axis=(1, 2)))
    for part in np.array_split(slices, -(-len(slices) // _SLICES_PER_PAGE)):
        yield sdk.Page.draw(
            "High signal on the four images",
            partial(_paint_overlays, patient, grid, high, part.tolist()),
            "Green: the wall. Colour: high signal. Grey: left out for an implausible T1 or T2. "
            "T1, T2 and PET are registered to the LGE automatically; check that each fits.",
        )


def _paint_overlays(
    patient: Patient, grid: sdk.Grid, high: sdk.Mask, slices: list[int], figure: Figure
) -> None:
    wall, limits = patient.segments > 0, patient.limits
    cells = figure.add_gridspec(
        _SLICES_PER_PAGE, 4, left=0.03, right=1, top=0.965, bottom=0, wspace=0.02, hspace=0.02
    )
    windows = [(0, 1.15 * limits.t1.plausible[1]), (0, 1.5 * limits.t2.plausible[1])]
    windows += [tuple(np.percentile(image[slices], (0.5, 99.8))) for image in patient.images[2:]]
    for column, (image, window) in enumerate(zip(patient.images, windows, strict=True)):
        for row, index in enumerate(slices):
            axes = figure.add_subplot(cells[row, column])
            drawing.show_slice(
                axes, image[index], grid, window, "gray_r" if column == 3 else "gray"
            )
            drawing.outline(axes, wall[index], drawing.GOOD, 1)
            drawing.outline(axes, patient.excluded[index], EXCLUDED, 1.5)
            if column < len(high):
                drawing.outline(axes, high[column, index], COLOURS[column])
            if row == 0:
                title = TITLES[column] if column < len(high) else _not_judged([TITLES[column]])
                axes.set_title(title, color=COLOURS[column], weight="bold")
            if column == 0:
                place = f"{grid.offsets_mm[patient.corner[0] + index]:.0f} mm"
                axes.text(
                    -0.03,
                    0.5,
                    place,
                    transform=axes.transAxes,
                    rotation=90,
                    ha="right",
                    va="center",
                    color=drawing.MUTED,
                )
    drawing.ruler(axes, grid)
