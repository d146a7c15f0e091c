"""A lesion's page: its sub-regions on early, middle and late frames, and their curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacsnode import sdk
from pacsnode.sdk import drawing
from pacsnode_radfit.subregions import CLASSES, Subregions

COLOURS = ("#ff6b57", "#4cc2ff", "#5fd3a0")
_MOMENTS = {"Early": 0.06, "Middle": 0.25, "Late": 1.0}
"""These are shares of the scan. The paper shows about 4, 15 and 60 minutes."""


def lesion_page(pet: sdk.Stack, found: Subregions) -> sdk.Page:
    """Draw a lesion's sub-regions on three frames, above their time-activity curves."""
    assert pet.timeline is not None
    timeline, mask = pet.timeline, found.lesion.mask
    subregions = [found.subregion(label) for label in range(CLASSES)]
    slices, rows, columns = drawing.view_around(mask, pet.grid, least_mm=80)
    areas = np.array([subregion[slices].sum(axis=(1, 2)) for subregion in subregions])
    index = slices.start + int(np.sqrt(areas).sum(axis=0).argmax())  # shows all three, if any does
    scale, unit = (1e-3, "kBq/ml") if pet.unit == "Bq/ml" else (1, drawing.unit_name(str(pet.unit)))
    planes = scale * pet.read((slice(index, index + 1), rows, columns))[:, 0]
    minutes = timeline.middles_s / 60
    frames = [int(np.abs(minutes - share * minutes[-1]).argmin()) for share in _MOMENTS.values()]
    window = 0, max(float(planes[frames][:, mask[index, rows, columns]].max()), 1e-6)

    def paint(figure: Figure) -> None:
        cells = figure.add_gridspec(1, 3, left=0, right=0.92, top=0.96, bottom=0.49, wspace=0.03)
        for column, (name, frame) in enumerate(zip(_MOMENTS, frames, strict=True)):
            axes = figure.add_subplot(cells[column])
            image = drawing.show_slice(axes, planes[frame], pet.grid, window, "gray_r")
            for subregion, colour in zip(subregions[::-1], COLOURS[::-1], strict=True):
                drawing.outline(axes, subregion[index, rows, columns], colour)
            start, end = minutes[frame] + np.array([-1, 1]) * timeline.durations_s[frame] / 120
            axes.set_title(f"{name}: {start:.3g} to {end:.3g} min", color=drawing.MUTED)
        drawing.ruler(axes, pet.grid)
        bar = figure.colorbar(image, figure.add_axes((0.937, 0.52, 0.012, 0.38)))
        bar.ax.set_title(unit, fontsize=15, pad=14, loc="left")
        axes = figure.add_axes((0.055, 0.075, 0.865, 0.37))
        _curves(axes, minutes, scale * found.curves, found)
        axes.set(xlabel="Minutes from the start of the scan", ylabel=unit)

    return sdk.Page.draw(
        f"{found.lesion.label}: sub-regions and their time-activity curves",
        paint,
        f"Slice at {pet.grid.offsets_mm[index]:.1f} mm. Sub-regions are automatic and ranked by "
        "their first functional component. Curves are means, with the middle half of the voxels.",
    )


def _curves(axes: Axes, minutes: sdk.Floats, curves: sdk.Floats, found: Subregions) -> None:
    for label, colour in enumerate(COLOURS):
        own = curves[found.labels == label]
        name = f"Sub-region {label + 1} ({len(own):,} voxels)"
        axes.plot(minutes, own.mean(axis=0), "o-", color=colour, markersize=5, label=name)
        low, high = np.percentile(own, (25, 75), axis=0)
        axes.fill_between(minutes, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    axes.legend(loc="upper left", ncols=CLASSES)
