"""What registration optimises: mutual information under a transform, with its gradient.

A transform is one array of millimetres: a shift, a turn, a strain, then each slice's own shift.
"""

import numpy as np
import scipy

from pacsnode.imaging.geometry import Floats, Grid, Mask
from pacsnode.imaging.similarity import levels, mutual_information, trilinear
from pacsnode.imaging.stack import Volume

_BINS = 32
_STEP_MM = 2.0
RADIUS_MM = 40
"""Rotation and strain are optimised as the millimetres that they move a point this far out."""
SHIFT, TURN, STRAIN, SLICES = slice(0, 3), slice(3, 6), slice(6, 12), slice(12, None)
_TURN_COST, _STRAIN_COST, _SLICE_COST = 1e-3, 5e-3, 1e-3
"""In nats per mm². What the images leave open, such as the turn of a ring, then stays put."""
_LEAST_PEAK, _LEAST_NATS = 1.25, 0.05


class Metric:
    """Works in millimetres along the fixed grid's axes, from the centre of the organ."""

    def __init__(
        self,
        fixed: Volume,
        fixed_grid: Grid,
        moving: Volume,
        moving_grid: Grid,
        organ: Mask,
        margin_mm: float,
        reach_mm: float,
    ) -> None:
        self.grid, self.margin_mm = moving_grid, margin_mm
        self.axes = np.array([fixed_grid.normal, fixed_grid.down, fixed_grid.across])
        own = fixed_grid.to_patient(np.argwhere(organ)) @ self.axes.T
        self.centre_mm = (own.min(axis=0) + own.max(axis=0)) / 2 @ self.axes
        size_mm = np.ptp(own, axis=0) + 2 * (margin_mm + np.array([0, 10, 10]))
        slices, rows, columns = (size_mm // _STEP_MM + 1).astype(int).tolist()
        fine = Grid.regular(
            (slices, rows, columns), (_STEP_MM,) * 3, self.centre_mm, *self.axes[:0:-1]
        )
        points = fine.all_points_mm()
        at = np.moveaxis(fixed_grid.to_index(points), -1, 0)
        # Cubic, since straight lines between thick slices would draw slices onto slices.
        smooth = _smoothed(fixed, fixed_grid)
        self.image = levels(scipy.ndimage.map_coordinates(smooth, at, mode="nearest"), _BINS)
        inside = scipy.ndimage.map_coordinates(organ, at, order=0, mode="grid-constant")
        self.distance_mm = scipy.ndimage.distance_transform_edt(~inside, _STEP_MM)
        self.distance_mm[~fixed_grid.covers(points)] = 1e3
        self.middle = (np.array(fine.shape) - 1) / 2

        corners = (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * (size_mm + reach_mm)
        box = moving_grid.box_around(self.centre_mm + corners @ self.axes)
        strides = [max(1, round(_STEP_MM / each)) for each in moving_grid.spacing_mm]
        parts = [slice(part.start, part.stop, by) for part, by in zip(box, strides, strict=True)]
        voxels = np.mgrid[tuple(parts)].reshape(3, -1)
        self.all_slices = voxels[0]
        self.all_values = _smoothed(moving, moving_grid)[tuple(voxels)]
        self.all_points = (moving_grid.to_patient(voxels.T) - self.centre_mm) @ self.axes.T
        self.in_plane = np.array([moving_grid.down, moving_grid.across]) @ self.axes.T

    def sample(self, values: Floats, most: int) -> int:
        """Choose the moving voxels that lie about the organ under a shift."""
        at = (self.all_points + values[SHIFT]) / _STEP_MM + self.middle
        distance_mm = scipy.ndimage.map_coordinates(self.distance_mm, at.T, order=0, cval=1e3)
        near = np.flatnonzero((distance_mm <= self.margin_mm) & np.isfinite(self.all_values))
        if len(near):
            near = np.sort(np.random.default_rng(0).permutation(near)[:most])
            self.points, self.slices = self.all_points[near], self.all_slices[near]
            self.bins = levels(self.all_values[near], _BINS).astype(np.intp)
        return len(near)

    def information(self, values: Floats) -> tuple[float, Floats]:
        """Mutual information, and its gradient."""
        linear = linear_of(values)
        points = self.points + (values[SLICES].reshape(-1, 2) @ self.in_plane)[self.slices]
        at = (points @ linear.T + values[SHIFT]) / _STEP_MM + self.middle
        sampled, slopes = trilinear(self.image, at)
        nats, by_value = mutual_information(self.bins, sampled, _BINS)
        pull = slopes * by_value[:, None] / _STEP_MM
        by_linear = pull.T @ points
        nudged = np.array([linear_of(each) for each in values[:12] + 1e-5 * np.eye(12)[3:]])
        count = self.grid.shape[0]
        by_slice = [np.bincount(self.slices, e, count) for e in self.in_plane @ (pull @ linear).T]
        by_form = ((nudged - linear) / 1e-5 * by_linear).sum(axis=(1, 2))
        return nats, np.concatenate([pull.sum(axis=0), by_form, np.transpose(by_slice).ravel()])

    def optimise(self, start: Floats, free: Mask) -> Floats:
        costs, values = np.zeros(len(start)), start.copy()
        costs[TURN], costs[STRAIN] = _TURN_COST, _STRAIN_COST
        costs[SLICES] = _SLICE_COST / len(np.unique(self.slices))

        def cost(trial: Floats) -> tuple[float, Floats]:
            values[free] = trial
            nats, gradient = self.information(values)
            return float(costs @ values**2) - nats, (2 * costs * values - gradient)[free]

        options = {"maxiter": 60, "ftol": 1e-5}
        found = scipy.optimize.minimize(
            cost, start[free], method="L-BFGS-B", jac=True, options=options
        )
        values[free] = found.x
        return values

    def vague(self, values: Floats) -> str | None:
        """A real match is lost a centimetre away. That of noise or of a blank organ is not."""
        steps = 10 * np.eye(len(values))[1:3]
        beside = np.mean([self.information(values + step)[0] for step in (*steps, *-steps)])
        if self.information(values)[0] < max(_LEAST_PEAK * beside, beside + _LEAST_NATS):
            return "no position matches clearly better than those around it"
        return None


def linear_of(values: Floats) -> Floats:
    """A rotation after a symmetric strain."""
    a, b, c = values[TURN] / RADIUS_MM / 2
    skew = np.array([[0, -c, b], [c, 0, -a], [-b, a, 0]])
    strain = values[STRAIN][[[0, 3, 4], [3, 1, 5], [4, 5, 2]]] / RADIUS_MM
    rotation = np.eye(3) + 2 * (skew + skew @ skew) / (1 + a * a + b * b + c * c)  # Cayley's form
    return np.asarray(rotation @ (np.eye(3) + strain))


def _smoothed(values: Volume, grid: Grid) -> Volume:
    sigmas = (0, *(_STEP_MM / 2 / each for each in grid.pixel_mm))
    return np.asarray(scipy.ndimage.gaussian_filter(values, sigmas, output=np.float32))
