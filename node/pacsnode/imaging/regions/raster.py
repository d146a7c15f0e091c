"""Turning polygons and other grids' voxels into a mask on the grid that is wanted."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pacsnode.imaging.geometry import Floats, Grid, Mask, bounding_box
from pacsnode.problems import Refused

LEAST_COVERAGE = 0.99
SLICE_MISSING = 0.98
"""The most coverage that a region has if one of its slices lies outside the images."""
ADJACENT = 1.6
"""Two planes are neighbours if they are at most this many slab widths apart."""

_MOST_PROBES = 200_000
_TIE_MM = 0.015
"""Positions are rounded to 0.01 mm, so a slice this close to the face of a slab lies on it."""
_TIE_PIXELS = 1e-6
"""A point on the edge between two pixels always goes to the same side."""
_SAME_PLANE_MM = 0.1
_LONGEST_SKIP_MM = 15.5
"""Outlines that are farther apart are separate objects, or the levels of a cardiac study."""
_FEWEST_PIXELS = 50


def fill(polygons: Sequence[Floats], shape: tuple[int, int]) -> Mask:
    """The pixels whose centres lie inside an odd number of (row, column) polygons.

    The even-odd rule makes holes of nested contours and closes the channel of a keyhole.
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    first = np.clip(np.ceil(np.minimum(starts[:, 0], ends[:, 0])), 0, shape[0]).astype(int)
    last = np.clip(np.ceil(np.maximum(starts[:, 0], ends[:, 0])), 0, shape[0]).astype(int)
    counts = last - first
    edge = np.repeat(np.arange(len(starts)), counts)
    rows = first[edge] + np.arange(len(edge)) - np.repeat(np.cumsum(counts) - counts, counts)
    start, step = starts[edge], (ends - starts)[edge]
    crossing = start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
    toggles = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(toggles, (rows, np.clip(np.ceil(crossing), 0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(toggles, axis=1)[:, :-1]


def slab_at(heights_mm: Floats, planes_mm: Floats, slab_mm: float) -> NDArray[np.intp]:
    """Return the index of the plane whose slab holds each height, or -1 if there is none.

    Neighbouring slabs meet halfway, so rounded positions leave no crack. A slab includes its lower
    face and not its upper one, so heights that tie with the faces add no volume.
    """
    gaps_mm = np.diff(planes_mm)
    meet = gaps_mm <= ADJACENT * slab_mm
    joints_mm = np.concatenate([[np.inf], np.where(meet, gaps_mm, np.inf), [np.inf]])
    below, above = joints_mm[:-1], joints_mm[1:]
    lower = planes_mm - np.where(np.isfinite(below), below, np.minimum(above, slab_mm)) / 2
    upper = planes_mm + np.where(np.isfinite(above), above, np.minimum(below, slab_mm)) / 2
    upper[:-1][meet] = lower[1:][meet]
    index = np.searchsorted(lower, heights_mm + _TIE_MM, side="right") - 1
    return np.where(heights_mm + _TIE_MM < upper[index], index, -1)


def is_parallel(source: Grid, target: Grid) -> bool:
    return bool(abs(source.normal @ target.normal) > 0.9999)


def slices_under(source: Grid, target: Grid) -> NDArray[np.intp] | None:
    """Return the target's slice for each of the source's, or None unless each lies on one."""
    distances_mm = np.abs((source.origins_mm @ target.normal)[:, None] - target.offsets_mm)
    if is_parallel(source, target) and distances_mm.min(axis=1).max() < _SAME_PLANE_MM:
        return np.asarray(distances_mm.argmin(axis=1))
    return None


def resample(
    label: str, mask: Mask, source: Grid, slab_mm: float, target: Grid
) -> tuple[Mask, float]:
    """Return a mask on another grid by nearest neighbour, and the share that the grid covers.

    Each of the source's slices stands for a slab of `slab_mm`; nothing fills the space between.
    """
    result = np.zeros(target.shape, bool)
    if not mask.any():
        return result, 1.0
    # An empty slice on each side keeps the direction in which a tilted grid is sheared.
    box = bounding_box(mask, margin=(1, 0, 0))
    mask, source = mask[box], source.crop(box)
    if slices_under(source, target) is None:
        check_no_skipped_slices(label, mask, source.offsets_mm, slab_mm)
    around = target.box_around(_hull_mm(source, slab_mm))
    if result[around].size:
        cropped = target.crop(around)
        for index, plane in enumerate(result[around]):
            points_mm = cropped.points_mm(index)
            slices = slab_at(points_mm @ source.normal, source.offsets_mm, slab_mm)
            pixels = np.floor(source.to_index(points_mm)[..., 1:] + 0.5 + _TIE_PIXELS).astype(int)
            within = (slices >= 0) & ((pixels >= 0) & (pixels < mask.shape[1:])).all(axis=-1)
            plane[within] = mask[slices[within], *pixels[within].T]
    return result, _coverage(mask, source, slab_mm, target)


def _hull_mm(grid: Grid, slab_mm: float) -> Floats:
    """Return points that enclose every slab of a grid, with room for a shear."""
    signs = np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1
    middle = np.subtract(grid.shape[1:], 1) / 2
    reach_mm = np.array([0, *((middle + 0.5) * grid.pixel_mm)]) + slab_mm
    centres = grid.to_patient([(index, *middle) for index in range(grid.shape[0])])
    axes = np.array([grid.normal, grid.down, grid.across])
    return np.asarray(centres[:, None] + (signs * reach_mm) @ axes)


def _coverage(mask: Mask, source: Grid, slab_mm: float, target: Grid) -> float:
    """Return the share of a mask that was imaged. One missing slice of hundreds still counts."""
    voxels = np.flatnonzero(mask)
    probes = np.unravel_index(voxels[:: 1 + len(voxels) // _MOST_PROBES], mask.shape)
    covered = target.covers(source.to_patient(np.stack(probes, axis=-1)))
    has_whole_slices = is_parallel(source, target) and ADJACENT * slab_mm > target.spacing_mm[0]
    if has_whole_slices and not np.bincount(probes[0], covered)[probes[0]].all():
        return min(float(covered.mean()), SLICE_MISSING)
    return float(covered.mean())


def check_no_skipped_slices(
    label: str, mask: Mask, planes_mm: Floats, slab_mm: float = np.inf
) -> None:
    """Refuse a region that was drawn on every few slices only, or that lacks one slice.

    A planning system fills such slices on the screen and may not export them. `slab_mm` is needed
    if `mask` has no planes where nothing was drawn.
    """
    drawn = np.flatnonzero(mask.any(axis=(1, 2)))
    gaps_mm = np.diff(planes_mm[drawn])
    steps = np.maximum(np.diff(drawn), np.floor(gaps_mm / slab_mm + 2 - ADJACENT))
    skips = []
    for at in np.flatnonzero((steps > 1) & (gaps_mm < _LONGEST_SKIP_MM)):
        below, above = mask[drawn[at]], mask[drawn[at + 1]]
        shared, (smaller, larger) = (below & above).sum(), sorted([below.sum(), above.sum()])
        if shared < smaller / 2:
            continue
        is_sparse = at - 1 in skips
        # Separate objects taper towards each other, and the two sides of a cut do not.
        is_cut = shared >= max(0.8 * larger, _FEWEST_PIXELS)
        if is_sparse or (is_cut and steps[at] == 2 and 0 < at < len(steps) - 1):
            raise Refused(
                "skipped_slices",
                f"Region {label} skips slices: it has nothing between two outlines that are "
                f"{gaps_mm[at]:.1f} mm apart.",
                "Fill the slices between them (interpolate) and export it again. If these are "
                "separate objects, make a region of each.",
            )
        skips.append(at)
