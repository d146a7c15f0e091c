"""Aligning one stack with another around an organ, by mutual information.

The metric is sampled in the moving stack's own slices. They can therefore be few, unevenly spaced
and shifted one by one, as breath-holds leave them, none of which an ITK transform can express.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import scipy

from pacsnode.imaging.geometry import Floats, Grid, Mask
from pacsnode.imaging.registration_metric import (
    RADIUS_MM,
    SHIFT,
    SLICES,
    STRAIN,
    TURN,
    Metric,
    linear_of,
)
from pacsnode.imaging.stack import Volume

Stage = Literal["scanner", "rigid", "affine"]

_SEARCH_POINTS, _MOST_POINTS, _LEAST_POINTS = 1200, 10_000, 200


@dataclass(frozen=True)
class Limits:
    """What a patient can plausibly do between two scans."""

    shift_mm: float = 25
    rotation_degrees: float = 12
    strain: float = 0.2
    slice_shift_mm: float = 10


@dataclass(frozen=True, eq=False)
class Registration:
    """Where a moving stack's voxels belong in the fixed stack's space."""

    grid: Grid
    """The moving stack's, with each slice's own shift in its origin."""
    stage: Stage = "scanner"
    linear: Floats = field(default_factory=lambda: np.eye(3))
    offset_mm: Floats = field(default_factory=lambda: np.zeros(3))
    shift_mm: float = 0
    """How far the organ's centre moved."""
    rotation_degrees: float = 0
    strain: float = 0
    slice_shift_mm: float = 0
    """The largest that one slice has besides."""
    doubt: str | None = None
    """Why no transform could be trusted, so that the scanner's geometry was kept."""

    def points_mm(self) -> Floats:
        """Where the voxels belong, of shape (slices, rows, columns, 3)."""
        return self.grid.all_points_mm() @ self.linear.T + self.offset_mm

    def resample(self, values: Volume, onto: Grid, order: int = 3) -> tuple[Volume, Mask]:
        """The moving stack on a grid of the fixed space, and where it was measured.

        A spline of `order` interpolates in the slices, and a straight line between them.
        """
        grid, fixed_mm = self.grid, onto.all_points_mm()
        points = (fixed_mm - self.offset_mm) @ np.linalg.inv(self.linear).T
        between = np.interp(points @ grid.normal, grid.offsets_mm, np.arange(len(values)))
        axes = np.array([grid.down, grid.across]).T / grid.pixel_mm
        result = np.zeros(onto.shape, np.float32)
        for index, plane in enumerate(values):
            weights = 1 - np.abs(between - index)
            if (near := weights > 1e-6).any():
                at = ((points[near] - grid.origins_mm[index]) @ axes).T
                sampled = scipy.ndimage.map_coordinates(plane, at, order=order, mode="nearest")
                result[near] += weights[near] * sampled
        reach_mm = 0.55 * max(grid.thickness_mm, onto.spacing_mm[0])
        return result, grid.nearest(points, reach_mm)[1]

    def carry(self, mask: Mask, fixed_grid: Grid) -> Mask:
        """A mask of the fixed stack on the moving stack's own voxels."""
        points = self.points_mm()
        at = np.moveaxis(fixed_grid.to_index(points), -1, 0)
        share = scipy.ndimage.map_coordinates(mask.astype(np.float32), at, order=1, mode="nearest")
        return np.asarray((share >= 0.5) & fixed_grid.covers(points))


def register(
    fixed: Volume,
    fixed_grid: Grid,
    moving: Volume,
    moving_grid: Grid,
    organ: Mask,
    *,
    affine: bool = True,
    by_slice: bool = True,
    margin_mm: float = 15,
    limits: Limits | None = None,
) -> Registration:
    """Rigid, then affine, starting from the scanner's geometry. `organ` is on the fixed grid.

    Only what lies within `margin_mm` of the organ counts, since the chest moves differently.
    Turn `by_slice` off for a stack that was acquired at once, such as PET. An implausible affine
    step is dropped; an implausible rigid one leaves the scanner's geometry, with a `doubt`.
    """
    limits = limits or Limits()
    metric = Metric(fixed, fixed_grid, moving, moving_grid, organ, margin_mm, limits.shift_mm)
    values = np.zeros(12 + 2 * len(moving))
    if metric.sample(values, _SEARCH_POINTS) < _LEAST_POINTS:
        return Registration(moving_grid, doubt="its slices miss the organ")
    # Gradients lead only a few millimetres, so the start is the best of a coarse search.
    reach = np.arange(-(limits.shift_mm // 5), limits.shift_mm // 5 + 1) * 5
    starts = [np.r_[0, y, x, values[3:]] for y in reach for x in reach]
    values = max(starts, key=lambda start: metric.information(start)[0])
    free = np.zeros(len(values), bool)
    free[SHIFT] = True
    values = metric.optimise(values, free)
    if metric.sample(values, _MOST_POINTS) < _LEAST_POINTS:
        return Registration(moving_grid, doubt="the best match lies outside its slices")
    free[TURN], free[SLICES] = True, by_slice
    values = metric.optimise(values, free)
    rigid = _result(metric, values, "rigid")
    if doubt := _implausible(rigid, limits) or metric.vague(values):
        return Registration(moving_grid, doubt=doubt)
    if not affine:
        return rigid
    free[STRAIN] = True
    refined = _result(metric, metric.optimise(values, free), "affine")
    return rigid if _implausible(refined, limits) else refined


def _result(metric: Metric, values: Floats, stage: Stage) -> Registration:
    linear = metric.axes.T @ linear_of(values) @ metric.axes
    shifts_mm = values[SLICES].reshape(-1, 2) @ metric.in_plane @ metric.axes
    return Registration(
        replace(metric.grid, origins_mm=metric.grid.origins_mm + shifts_mm),
        stage,
        linear,
        metric.centre_mm - linear @ metric.centre_mm + values[SHIFT] @ metric.axes,
        shift_mm=float(np.linalg.norm(values[SHIFT])),
        rotation_degrees=float(np.degrees(np.linalg.norm(values[TURN]) / RADIUS_MM)),
        strain=float(np.abs(np.linalg.svd(linear, compute_uv=False) - 1).max()),
        slice_shift_mm=float(np.linalg.norm(shifts_mm, axis=1).max()),
    )


def _implausible(found: Registration, limits: Limits) -> str | None:
    for what, value, limit, unit in (
        ("a shift", found.shift_mm, limits.shift_mm, " mm"),
        ("a rotation", found.rotation_degrees, limits.rotation_degrees, "°"),
        ("a change of size", 100 * found.strain, 100 * limits.strain, "%"),
        ("a shift of one slice", found.slice_shift_mm, limits.slice_shift_mm, " mm"),
    ):
        if value > limit:
            return f"the best match needs {what} of {value:.0f}{unit} (limit {limit:g}{unit})"
    return None
