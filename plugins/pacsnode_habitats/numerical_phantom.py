"""The numerical phantom of the paper's Appendix C, as arrays."""

from dataclasses import dataclass

import numpy as np
import scipy

from pacsnode import sdk
from pacsnode.cardiac import aha

SPACING_MM = (8.0, 1.5, 1.5)

_SIDE, _DELTA = 100, 5
_CENTRAL = np.array([[1000, 130, 2222, 2000], [1250, 43, 2075, 3000], [1800, 70, 2222, 2500]])
"""Outside, myocardium and cavity; T1, T2, LGE and PET (Table C.2)."""
_ADDED = (100, 6, 200, 750, 750)
_CHANCES = (0.4, 0.2, 0.7, 0.4, 0.5)
"""They are for T1, T2, LGE, PET and large PET (Table C.3 and Appendix C.2)."""
_BLUR_MM = (2, 2, 2, 4)


@dataclass(frozen=True, eq=False)
class NumericalPhantom:
    """The four images of one phantom, with its segments and its true lesions."""

    images: sdk.Floats
    segments: aha.Numbers
    """They are 0 outside the wall."""
    lesions: sdk.Mask
    """There is one mask for each modality."""


def simulate(seed: int, noise: float, *, healthy: bool = False) -> NumericalPhantom:
    """Draw a phantom. A healthy one has no lesions, and baselines at the normal central values."""
    rng = np.random.default_rng(seed)
    slices = int(rng.integers(3, 11))
    rows, columns = np.indices((_SIDE, _SIDE))
    outer = _SIDE / 2 + rng.uniform(-_DELTA, _DELTA, 2)
    inner = outer + rng.uniform(-_DELTA / 2, _DELTA / 2, 2)
    radius, from_inner = (np.hypot(rows - y, columns - x) for y, x in (outer, inner))
    scaling = rng.uniform(0.9, 1.2) - rng.uniform(0.35, 0.45) * np.linspace(0, 1, slices)  # C.6
    first = (scaling * rng.uniform(4.6 * _DELTA, 5.2 * _DELTA, slices))[:, None, None]
    second = first - rng.uniform(4 * _DELTA / 3, 2 * _DELTA, (slices, 1, 1))
    tissues = np.where(radius <= first, 1 + (from_inner <= second), 0)
    wall = tissues == 1

    zones, voxels = np.zeros((5, *wall.shape), bool), np.argwhere(wall)
    for _ in range(0 if healthy else rng.integers(0, 31)):
        z, y, x = rng.choice(voxels)
        ring = wall[z] & (np.abs(radius - radius[y, x]) <= rng.uniform(0, 5) / 2)
        reach, distance = rng.uniform(_DELTA, 2.5 * _DELTA), np.hypot(rows - y, columns - x)
        for kind in np.flatnonzero(rng.random(5) < _CHANCES).tolist():
            zones[kind, z] |= ring & (distance <= reach * (2.5 if kind == 4 else 1))

    central = np.moveaxis(_CENTRAL[tissues], -1, 0)
    baselines = rng.uniform(-noise, noise, _CENTRAL.shape) * (not healthy)
    own = np.moveaxis(baselines[tissues], -1, 0)
    images = central * (1 + own + rng.uniform(-noise, noise, central.shape))
    for kind, (zone, added) in enumerate(zip(zones, _ADDED, strict=True)):
        images[min(kind, 3)][zone] += added * rng.uniform(1 - noise, 1 + noise, zone.sum())
    for image, width_mm in zip(images, _BLUR_MM, strict=True):
        image[:] = scipy.ndimage.gaussian_filter(image, width_mm / 2.355 / np.array(SPACING_MM))

    levels = ((np.arange(slices) + 0.5) / slices)[:, None, None]
    angles = np.degrees(np.arctan2(rows - outer[0], columns - outer[1])) % 360
    lesions = np.concatenate([zones[:3], [zones[3] | zones[4]]])
    return NumericalPhantom(images, aha.segment_at(levels, angles) * wall, lesions)
