"""Volume, thickness and thickening of the wall in each AHA segment that the slices cover."""

import numpy as np

from pacsnode.cardiac import Function, LeftVentricle, aha

_DEPTHS = (np.arange(12) + 0.5) / 12 - 0.5


def volumes_ml(ventricle: LeftVentricle) -> dict[int, float]:
    """Give each segment's volume.

    A slice that straddles two rings is shared between them, if both have slices of their own.
    """
    grid, axes, wall = ventricle.grid, ventricle.orientation.axes, ventricle.myocardium
    voxels = np.argwhere(wall)
    points = grid.to_patient(voxels)
    angles, own = axes.angle_deg(points), aha.segments_at(points, axes)
    alone = np.eye(len(wall), dtype=bool)[..., None, None]  # one voxel, on each slice in turn
    voxel_ml = np.array([grid.volume_ml(voxel) for voxel in alone])[voxels[:, 0]]
    volumes = np.zeros(18)
    for depth in _DEPTHS:
        levels = axes.level(points + depth * grid.spacing_mm[0] * grid.normal)
        numbers = aha.segment_at(levels, angles)
        volumes += np.bincount(np.where(np.isin(numbers, own), numbers, own), voxel_ml, 18)
    return {int(number): float(volumes[number]) / len(_DEPTHS) for number in np.unique(own)}


def thicknesses_mm(ventricle: LeftVentricle, axes: aha.Axes | None = None) -> dict[int, float]:
    """Give each segment's mean thickness along rays. The apex lies in the slices, so has none."""
    rings = [ring for ring in ventricle.rings if ring.has_cavity]
    if not rings:
        return {}
    thickness = np.concatenate([ring.thickness_mm for ring in rings])
    points = np.concatenate([ring.points_mm(ring.outer_mm) for ring in rings])[thickness > 0]
    numbers = aha.segments_at(points, axes or ventricle.orientation.axes)
    return aha.means(thickness[thickness > 0], numbers)


def thickening_percent(function: Function) -> dict[int, float]:
    """Give the thickness that each segment gains in systole, if it has one in both phases."""
    axes = function.systolic_axes
    if function.systole is None or axes is None:
        return {}
    before, after = thicknesses_mm(function.diastole), thicknesses_mm(function.systole, axes)
    return {
        number: 100 * (after[number] / before[number] - 1) for number in before if number in after
    }
