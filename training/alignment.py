"""Removing offsets between the drawn contours and the network's: of position, and of size."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from training.fields import CROP
from training.sunnybrook import Slice
from training.unet import UNet

_LEAST_OVERLAP = 0.7
_TRUST_IN_ONE_SLICE = 0.7
_MOST_FROM_PATIENT_PX = 1.5


def aligned(network: UNet, patient: Sequence[Slice]) -> list[Slice]:
    """Shift each slice's contours towards where the network sees them. Their shapes are kept.

    Sunnybrook's contours lie up to two pixels off their images.
    """
    offsets = np.array([_offset_px(network, each) for each in patient])
    usual = np.nanmedian(offsets, axis=0)
    own = np.nan_to_num(offsets - usual).clip(-_MOST_FROM_PATIENT_PX, _MOST_FROM_PATIENT_PX)
    shifts = usual + _TRUST_IN_ONE_SLICE * own
    return [each.with_contours_moved(shift) for each, shift in zip(patient, shifts, strict=True)]


def calibrate(network: UNet, slices: Sequence[Slice]) -> None:
    """Offset the scores so that cavity and wall have, in sum, the areas that were drawn.

    A Dice loss and partly labelled slices both reward a wall that is a little too thick.
    """
    drawn = [each.cropped(CROP) for each in slices if each.epicardium is not None]
    found = np.array([network.probabilities(each.image) for each in drawn]).swapaxes(0, 1)
    cavity_px = sum((each.endocardium >= 0).sum() for each in drawn)
    outside_px = sum((each.outermost < 0).sum() for each in drawn)

    def offset(shares: NDArray[np.float32], area_px: int) -> float:
        return float(-special.logit(np.quantile(shares, 1 - area_px / shares.size)))

    network.add_to_scores([offset(found[0], outside_px), offset(found[1], cavity_px), 0])


def _offset_px(network: UNet, drawn: Slice) -> NDArray[np.float64]:
    """Measure from the drawn centre to the found one. It is NaN if the two shapes disagree."""
    drawn = drawn.cropped(CROP)
    background, cavity, _ = network.probabilities(drawn.image)
    pairs = [(cavity > 0.5, drawn.endocardium >= 0)]
    if drawn.epicardium is not None:
        pairs.append((background < 0.5, drawn.epicardium >= 0))
    if any((found & true).sum() < _LEAST_OVERLAP * (found | true).sum() for found, true in pairs):
        return np.full(2, np.nan)
    offsets = [np.argwhere(found).mean(0) - np.argwhere(true).mean(0) for found, true in pairs]
    return np.asarray(np.mean(offsets, axis=0))
