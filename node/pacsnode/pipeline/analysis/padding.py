"""The check that no analysis has taken the padding of an image for tissue."""

import numpy as np
import scipy

from pacsnode.sdk import Case, Check, Findings, Grid, Mask, Stack, bounding_box

_MARGIN_MM = 5
"""Filters and resampling carry a pixel's value about this far."""


def padding_checks(findings: Findings, case: Case) -> list[Check]:
    """Give a failed check for each stack that has padding in or next to a segment.

    An analysis that leaves padding out by itself says so with a check of the same name.
    """
    if any(check.name == "padding" for check in findings.checks):
        return []
    checks = []
    for stack in case.stacks.values():
        if not stack.has_padding:
            continue
        labels = [
            segment.label
            for segment in findings.segments
            if _touches_padding(
                segment.mask, case.stacks.get(segment.on or "", case.primary).grid, stack
            )
        ]
        if labels:
            message = (
                f"{stack.modality} {stack.name} has padding, where nothing was imaged, in or "
                f"within {_MARGIN_MM} mm of {', '.join(labels)}."
            )
            checks.append(Check("padding", False, message))
    return checks


def _touches_padding(mask: Mask, grid: Grid, stack: Stack) -> bool:
    frames = grid.frame_of_reference, stack.grid.frame_of_reference
    if not mask.any() or (all(frames) and frames[0] != frames[1]):
        return False
    around = bounding_box(mask)
    points_mm = grid.crop(around).to_patient(np.argwhere(mask[around]))
    points_mm = points_mm[stack.grid.covers(points_mm)]
    if not len(points_mm):
        return False
    rows, columns = (int(np.ceil(_MARGIN_MM / pixel_mm)) for pixel_mm in stack.grid.pixel_mm)
    box = stack.grid.box_around(points_mm, max(rows, columns))
    padded = np.isnan(stack.read(box, -1, padding=np.nan))
    near = scipy.ndimage.maximum_filter(padded, (1, 2 * rows + 1, 2 * columns + 1))
    voxels, _ = stack.grid.crop(box).nearest(points_mm, np.inf)
    return bool(near[tuple(voxels.T)].any())
