"""Separating the passes of a CT series that goes over the same part of the patient again.

Contrast medium moves and the patient breathes between two passes, so their slices are never mixed.
"""

from datetime import timedelta
from itertools import pairwise

import numpy as np

from pacsnode.imaging.frames import Frame
from pacsnode.imaging.geometry import SAME_PLACE_MM, Floats

_PAUSE = timedelta(seconds=3)
_MOST_PASSES = 5
"""A series with more is a perfusion or 4-D scan, which gives no stack for each time."""


def passes_of(frames: list[Frame], normal: Floats) -> list[list[Frame]]:
    """Divide parallel frames, oldest first, into passes. Most series have one."""
    if frames[0].tags.text("Modality") != "CT":
        return [frames]
    acquisitions = _acquisitions(frames)
    if len(acquisitions) == 1:
        return [frames]
    passes: list[list[Frame]] = []
    covered_mm = np.empty(0)
    for acquisition in acquisitions:
        points = [frame.tags.numbers("ImagePositionPatient") for frame in acquisition]
        offsets_mm = np.array(points) @ normal
        thickness_mm = acquisition[0].tags.number("SliceThickness") or np.inf
        if not passes or _goes_back_over(offsets_mm, covered_mm, thickness_mm):
            passes.append([])
            covered_mm = np.empty(0)
        passes[-1] += acquisition
        covered_mm = np.append(covered_mm, offsets_mm)
    return passes if len(passes) <= _MOST_PASSES else [frames]


def _acquisitions(frames: list[Frame]) -> list[list[Frame]]:
    """Group frames by AcquisitionNumber and by pauses. A sequential scan has many in one pass."""
    pauses = 0
    groups = {(frames[0].tags.count("AcquisitionNumber"), pauses): [frames[0]]}
    for before, frame in pairwise(frames):
        if before.acquired and frame.acquired and frame.acquired - before.acquired > _PAUSE:
            pauses += 1
        groups.setdefault((frame.tags.count("AcquisitionNumber"), pauses), []).append(frame)
    return list(groups.values())


def _goes_back_over(new_mm: Floats, old_mm: Floats, thickness_mm: float) -> bool:
    """Tell whether new slices image again what old ones did, apart from one slice at a seam."""
    within = (new_mm > old_mm.min() - SAME_PLACE_MM) & (new_mm < old_mm.max() + SAME_PLACE_MM)
    again = within & (np.abs(new_mm[:, None] - old_mm).min(axis=1) < 0.9 * thickness_mm)
    is_seam = again.sum() == 1 and not within.all()
    return bool(again.any() and not is_seam)
