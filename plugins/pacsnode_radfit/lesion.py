"""Lesions as masks: taken as they were drawn, or cut from the background in a box or at a seed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pacsnode import sdk
from pacsnode_radfit.fpca import fpca
from pacsnode_radfit.mrf import kmeans

_SEED_REACHES_MM = (30, 50, 80)
"""The box round a seed grows through these half-widths until the lesion lies within it."""
_SEED_MISS_MM = 10
_LEAST_CONTRAST = 1.3
_RIVAL = 0.5


@dataclass(frozen=True, eq=False)
class Lesion:
    """A lesion's mask on the PET's grid, and where it came from."""

    label: str
    mask: sdk.Mask
    source: str
    """How it came about, for the report."""
    origin: sdk.Origin
    """Who or what made its outline, box or seed."""
    doubt: str | None = None
    is_cut: bool = True


def from_mask(pet: sdk.Stack, region: sdk.Region) -> Lesion:
    """Take a lesion as it was outlined."""
    origin = region.origin
    return Lesion(region.label, region.on(pet.grid), origin.sentence, origin, is_cut=False)


def from_box(pet: sdk.Stack, region: sdk.Region) -> Lesion:
    """Cut the largest hot object out of a box."""
    allowed = region.on(pet.grid, partly=True)
    if not allowed.any():
        raise sdk.Refused("no_lesion", f"{region.label} lies outside the PET.", "Draw it again.")
    box = sdk.bounding_box(allowed)
    parts = sorted(_hot_parts(pet, box, allowed[box], region.label), key=np.count_nonzero)
    doubt = None
    if len(parts) > 1 and parts[-2].sum() > _RIVAL * parts[-1].sum():
        doubt = f"{region.label} holds several hot objects; the largest was taken."
    elif (
        parts[-1] & ~ndimage.binary_erosion(allowed, np.ones((3, 3, 3)), border_value=1)[box]
    ).any():
        doubt = f"The uptake reaches the side of {region.label}, so the lesion may be cut short."
    source = f"cut automatically from a box ({region.origin.sentence})"
    return Lesion(region.label, _whole(pet, box, parts[-1]), source, region.origin, doubt)


def from_seed(pet: sdk.Stack, seed: sdk.Landmark) -> Lesion:
    """Cut out the hot object that lies nearest to a seed point."""
    grid = pet.grid
    if not grid.covers(seed.point_mm):
        raise sdk.Refused("no_lesion", f"{seed.label} lies outside the PET.", "Place it again.")
    axes = np.array([grid.normal, grid.down, grid.across])
    for reach_mm in _SEED_REACHES_MM:
        box = grid.box_around(seed.point_mm + reach_mm * np.vstack([axes, -axes]), margin=0)
        near = grid.crop(box)
        parts = list(_hot_parts(pet, box, np.ones(near.shape, bool), seed.label))
        misses_mm = [
            np.linalg.norm(near.to_patient(np.argwhere(part)) - seed.point_mm, axis=1).min()
            for part in parts
        ]
        if min(misses_mm) > _SEED_MISS_MM:
            raise _nothing_at(seed.label)
        mask = _whole(pet, box, parts[int(np.argmin(misses_mm))])
        source = f"cut automatically round a seed point ({seed.origin.sentence})"
        if sdk.bounding_box(mask, 1) == tuple(map(_overlap, sdk.bounding_box(mask, 1), box)):
            return Lesion(seed.label, mask, source, seed.origin)
    doubt = f"The uptake at {seed.label} runs on for over {reach_mm} mm, perhaps into an organ."
    return Lesion(seed.label, mask, source, seed.origin, doubt)


def _overlap(first: slice, second: slice) -> slice:
    return slice(max(first.start, second.start), min(first.stop, second.stop))


def _hot_parts(pet: sdk.Stack, box: sdk.Box, allowed: sdk.Mask, label: str) -> Iterator[sdk.Mask]:
    """Cluster the curves in two, and give the connected parts of the class with more uptake."""
    assert pet.timeline is not None
    durations_s = pet.timeline.durations_s
    curves = pet.read(box)[:, allowed].T.astype(float)
    if not np.ptp(curves, axis=0).any():
        raise _nothing_at(label)
    # On square roots, the split falls between background and tumour, not within the tumour.
    labels = kmeans(fpca(np.sqrt(curves.clip(0)), durations_s).scores, 2)
    late = pet.timeline.middles_s >= pet.timeline.middles_s[-1] / 2
    uptake = np.bincount(labels, curves[:, late] @ durations_s[late], 2)
    uptake = uptake / np.bincount(labels, minlength=2).clip(1)
    if uptake.max() < _LEAST_CONTRAST * uptake.min() or len(set(labels)) < 2:
        raise _nothing_at(label)
    hot = np.zeros(allowed.shape, bool)
    hot[allowed] = labels == uptake.argmax()
    numbered, count = ndimage.label(hot)
    # Noise can make thousands of specks; a lesion is among the larger parts.
    for number in np.argsort(-np.bincount(numbered.ravel())[1:], kind="stable")[: min(count, 20)]:
        yield ndimage.binary_fill_holes(numbered == number + 1)  # a cold core is tumour too


def _nothing_at(label: str) -> sdk.Refused:
    return sdk.Refused(
        "no_lesion",
        f"No uptake stands out from the background at {label}.",
        "Mark the lesion again, or supply its outline.",
    )


def _whole(pet: sdk.Stack, box: sdk.Box, part: sdk.Mask) -> sdk.Mask:
    mask = np.zeros(pet.grid.shape, bool)
    mask[box] = part
    return mask
