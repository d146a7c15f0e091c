"""Moving drawn contours onto their images: Sunnybrook's lie up to two pixels off."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from training.fields import CROP
from training.sunnybrook import Slice
from training.unet import UNet

_LEAST_OVERLAP = 0.7
_TRUST_IN_ONE_SLICE = 0.7
_MOST_FROM_PATIENT_PX = 1.5


def aligned(network: UNet, patient: Sequence[Slice]) -> list[Slice]:
    """Shift each slice's contours towards where the network sees them. Their shapes are kept."""
    offsets = np.array([_offset_px(network, each) for each in patient])
    usual = np.nanmedian(offsets, axis=0)
    own = np.nan_to_num(offsets - usual).clip(-_MOST_FROM_PATIENT_PX, _MOST_FROM_PATIENT_PX)
    shifts = usual + _TRUST_IN_ONE_SLICE * own
    return [each.with_contours_moved(shift) for each, shift in zip(patient, shifts, strict=True)]


@torch.no_grad()
def _offset_px(network: UNet, drawn: Slice) -> NDArray[np.float64]:
    """Measure from the drawn centre to the found one. It is NaN if the two shapes disagree."""
    centre = np.argwhere(drawn.endocardium >= 0).mean(axis=0).round().astype(int)
    box = tuple(slice(at, at + CROP) for at in (centre - CROP // 2).clip(0, len(drawn.image) - CROP))
    image = torch.tensor(drawn.image[box] / np.percentile(drawn.image[box], 99)).float()
    image = image.clamp(max=1.5)[None, None]
    # The mean over flips has no preferred direction, whatever offset the network has learnt.
    views = [network(image.flip(axes)).softmax(1).flip(axes) for axes in ([], [2], [3], [2, 3])]
    background, cavity, _ = torch.cat(views).mean(0).numpy()
    pairs = [(cavity > 0.5, drawn.endocardium[box] >= 0)]
    if drawn.epicardium is not None:
        pairs.append((background < 0.5, drawn.epicardium[box] >= 0))
    if any((found & true).sum() < _LEAST_OVERLAP * (found | true).sum() for found, true in pairs):
        return np.full(2, np.nan)
    offsets = [np.argwhere(found).mean(0) - np.argwhere(true).mean(0) for found, true in pairs]
    return np.asarray(np.mean(offsets, axis=0))
