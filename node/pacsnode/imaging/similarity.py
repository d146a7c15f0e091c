"""How alike two images of different contrast are."""

import numpy as np
from numpy.typing import NDArray

from pacsnode.imaging.geometry import CUBE_CORNERS, Floats, Mask
from pacsnode.imaging.stack import Volume

__all__ = ["ssim"]


def levels(values: NDArray[np.floating], bins: int) -> Floats:
    """Scale values to lie from 0 to just under `bins`, without letting a few set the range."""
    low, high = np.percentile(values, (0.5, 99.5))
    return np.asarray(np.clip((values - low) / max(high - low, 1e-12), 0, 1 - 1e-9) * bins, float)


def mutual_information(first: NDArray[np.intp], second: Floats, bins: int) -> tuple[float, Floats]:
    """Return Mattes' estimate in nats, and its derivative by each of the second values.

    `first` holds bin numbers. `second` holds `levels`, which a cubic B-spline spreads over bins.
    """
    whole = second.astype(np.intp)
    part = second - whole
    rest, square = 1 - part, part * part
    cube = square * part
    weights = (rest**3, 3 * cube - 6 * square + 4, 3 * (part + square - cube) + 1, cube)
    slopes = (-3 * rest * rest, 9 * square - 12 * part, 3 + 6 * part - 9 * square, 3 * square)
    cells, size, total = first * (bins + 3) + whole, bins * (bins + 3), 6 * len(first)
    counts = np.sum([np.bincount(cells + at, w, size) for at, w in enumerate(weights)], axis=0)
    joint = counts.reshape(bins, -1) / total + 1e-12
    ratio = np.log(joint / (joint.sum(axis=0) * joint.sum(axis=1, keepdims=True))).ravel()
    derivative = np.sum([ratio[cells + at] * slope for at, slope in enumerate(slopes)], axis=0)
    return float(joint.ravel() @ ratio), derivative / total


def trilinear(volume: Floats, indices: Floats) -> tuple[Floats, Floats]:
    """Interpolate values and gradients at indices of shape (n, 3). The edges extend outwards."""
    clipped = np.clip(indices, 0, np.subtract(volume.shape, 1 + 1e-6))
    corner = clipped.astype(np.intp)
    z, y, x = (clipped - corner).T
    steps = np.array([volume[0].size, volume.shape[2], 1])
    offsets = CUBE_CORNERS @ steps
    cube = volume.ravel()[offsets[:, None] + corner @ steps].reshape(2, 2, 2, -1)
    by_z = cube[1] - cube[0]
    plane = cube[0] + z * by_z
    by_y, by_z = plane[1] - plane[0], by_z[0] + y * (by_z[1] - by_z[0])
    line = plane[0] + y * by_y
    by_x = line[1] - line[0]
    gradient = [by_z[0] + x * (by_z[1] - by_z[0]), by_y[0] + x * (by_y[1] - by_y[0]), by_x]
    return line[0] + x * by_x, np.transpose(gradient) * (clipped == indices)


def ssim(first: Volume, second: Volume, where: Mask) -> float:
    """Average the structural similarity in a region, slice by slice, with both scaled to 0 to 1.

    Its sign is dropped, or dark blood against bright would score worse the better it is aligned.
    """
    from skimage.metrics import structural_similarity

    maps = [
        structural_similarity(one, other, data_range=1, full=True)[1]
        for one, other in zip(levels(first, 1), levels(second, 1), strict=True)
    ]
    return float(np.abs(maps)[where].mean())
