"""The right and left blood pools, from the first pass of the bolus.

Late images cannot be trusted to show where the heart is: the stomach may be brighter, and a defect
dark. The bolus fills the chambers whatever the wall takes up, and the right ones first.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.filters import threshold_otsu

from pacsnode import sdk
from pacsnode_mace.flow.scan import Scan

_SMOOTHING_MM = 2.5
_WASHOUT = 0.2
"""Late activity over its peak. Blood is below this, and organs are near 1."""
_PURE_BLOOD_ML = 60
"""More than the vein that brings the bolus undiluted, and less than the cores of the chambers."""
_LONGEST = 1.8
"""The duration of a voxel's first pass, over the usual."""
_LEAST_POOL_ML = 15
_REACH_MM = np.arange(6.0, 50, 3)


@dataclass(frozen=True, eq=False)
class BloodPools:
    """Where the bolus passes through the right and the left heart."""

    right_mm: sdk.Floats
    """The voxels of the right heart, as (voxel, 3)."""
    left_mm: sdk.Floats
    """Those of the left ventricle, with the atrium and the aorta."""
    cavity_mm: sdk.Floats
    """A point deep in the left ventricle."""
    frame: int
    """The bolus peaks at that point in this frame."""
    bolus: sdk.Volume
    """That frame, scaled to 1 in the cavity."""


def find(scan: Scan, wall: sdk.Volume) -> BloodPools:
    """Find both blood pools. `wall` is an image in which the myocardium is bright."""
    late = scan.smooth(scan.uptake, _SMOOTHING_MM)
    early = np.array([scan.smooth(image, _SMOOTHING_MM) for image in scan.frames[~scan.is_late]])
    excess, voxel_ml = np.maximum(early - late, 0), np.prod(scan.grid.spacing_mm) / 1000
    peak = excess.max(axis=0) * (late < _WASHOUT * early.max(axis=0))
    # The area under the first pass is the same in every chamber, though the peak is not.
    area = np.tensordot(scan.durations_s[~scan.is_late], excess, 1)
    area *= peak > 0.3 * _in_pure_blood(peak, voxel_ml)
    blood = area > 0.6 * _in_pure_blood(area, voxel_ml)
    if not blood.any():
        raise _no_bolus()
    # The edge of an organ that has moved also seems to wash out, but after a long plateau.
    blood &= area <= _LONGEST * np.median(area[blood] / peak[blood]) * peak
    arrival_s = np.zeros(area.shape)
    arrival_s[blood] = scan.middles_s[~scan.is_late] @ _shares(excess[:, blood])
    is_left = arrival_s > threshold_otsu(arrival_s[blood])
    right, left = blood & ~is_left, ndimage.binary_opening(is_left)
    if min(right.sum(), left.sum()) * voxel_ml < _LEAST_POOL_ML:
        raise _no_bolus()
    deepest = _most_enclosed(scan, wall, np.argwhere(left))
    labels, _ = ndimage.label(left)
    voxels = np.argwhere(right), np.argwhere(labels == labels[*deepest]), deepest
    right_mm, left_mm, cavity_mm = map(scan.grid.to_patient, voxels)
    frame = int(early[:, *deepest].argmax())
    return BloodPools(right_mm, left_mm, cavity_mm, frame, early[frame] / early[frame, *deepest])


def _in_pure_blood(values: NDArray[Any], voxel_ml: float) -> float:
    return float(np.quantile(values, max(1 - _PURE_BLOOD_ML / voxel_ml / values.size, 0)))


def _shares(excess: sdk.Volume) -> sdk.Floats:
    """Give the weights of the frames around each voxel's peak.

    The tail is noise and recirculation.
    """
    top = np.maximum(excess - 0.3 * excess.max(axis=0), 0)
    return np.asarray(top / top.sum(axis=0))


def _most_enclosed(scan: Scan, wall: sdk.Volume, voxels: NDArray[np.intp]) -> NDArray[np.intp]:
    """Find a voxel deep in the left ventricle.

    Only in the ventricle does blood have uptake in most directions, however hot one is.
    """
    voxels = voxels[:: len(voxels) // 400 + 1]
    directions = np.array([step for step in np.ndindex(3, 3, 3) if step != (1, 1, 1)]) - 1.0
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    rays = scan.grid.to_patient(voxels)[:, None, None] + directions[:, None] * _REACH_MM[:, None]
    enclosure = np.quantile(scan.at(wall, rays).max(axis=2), 0.3, axis=1)
    best = voxels[enclosure >= 0.8 * enclosure.max()] if enclosure.max() > 0 else voxels
    return np.asarray(best[np.linalg.norm(best - np.median(best, axis=0), axis=1).argmin()])


def _no_bolus() -> sdk.Refused:
    return sdk.Refused(
        "no_bolus",
        "No bolus passes through the right and then the left heart.",
        "The scan must cover the heart, start with the infusion, and begin with short frames.",
    )
