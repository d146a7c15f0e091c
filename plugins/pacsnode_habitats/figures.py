"""The paper's two kinds of bullseye, and the high regions on all four images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pacsnode import cardiac, sdk
from pacsnode.sdk import drawing
from pacsnode_habitats import accuracy
from pacsnode_habitats.patient import Patient
from pacsnode_habitats.settings import TITLES

COLOURS = ("#ff6b57", "#4cc2ff", "#ffd43b", "#d98cff")
EXCLUDED = "#9aa7b6"

_SLICES_PER_PAGE = 3
_HATCHED = "Hatched segments were not measured by all four modalities."


def fractions_page(fractions: Sequence[Mapping[int, float]]) -> sdk.Page:
    """Draw a bullseye for each modality, with each segment's share of high signal."""

    def paint(figure: Figure) -> None:
        rows = len(fractions) // 2
        cells = figure.add_gridspec(rows, 2, left=0, right=0.9, top=1, bottom=0, hspace=0, wspace=0)
        for index, shares in enumerate(fractions):
            axes = figure.add_subplot(cells[index])
            percent = {number: 100 * share for number, share in shares.items()}
            scale = cardiac.bullseye(
                axes, percent, (0, 100), "magma", text="{:.0f}", size=20 - 3 * rows
            )
            axes.text(-1.1, 0.95, TITLES[index], size=26, weight="bold", color=COLOURS[index])
        figure.colorbar(scale, figure.add_axes((0.92, 0.25, 0.012, 0.5)), label="% of the segment")

    return sdk.Page.draw("The share of each segment with high signal", paint, _HATCHED)


def combinations_page(high: sdk.Mask, counts: sdk.Floats) -> sdk.Page:
    """Draw a bullseye with each segment's commonest combination of high modalities."""
    judged = TITLES[: high.shape[1]]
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
        return joint.join(titles) or "none"

    def paint(figure: Figure) -> None:
        cardiac.bullseye(
            figure.add_axes((0, 0, 0.7, 1)),
            {number: present.index(combination) for number, combination in main.items()},
            (-0.5, len(present) - 0.5),
            ListedColormap(colours),
            text={
                number: f"{name(combination, ' ')}\n{shares[number][combination]:.0%}"
                for number, combination in main.items()
            },
            size=14,
        )
        patches = [
            Patch(color=colour, label=name(combination, " + "))
            for colour, combination in zip(colours, present, strict=True)
        ]
        figure.legend(
            handles=patches,
            loc="center left",
            bbox_to_anchor=(0.72, 0.5),
            title="High signal in",
            alignment="left",
        )

    return sdk.Page.draw(
        "The main combination in each segment",
        paint,
        f"Of {', '.join(judged)}: the commonest combination, and its share. {_HATCHED}",
    )


def overlay_pages(patient: Patient, grid: sdk.Grid, high: sdk.Mask) -> Iterator[sdk.Page]:
    """Draw the high regions on every slice of the four images."""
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
            drawing.outline(axes, wall[index] & (patient.labels[index] < 0), EXCLUDED, 1.5)
            if column < high.shape[1]:
                drawing.outline(
                    axes, patient.painted(high[:, column], False)[index], COLOURS[column]
                )
            if row == 0:
                axes.set_title(TITLES[column], color=COLOURS[column], weight="bold")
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
