"""How little the features depend on who drew the contour."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from pacsnode import sdk
from pacsnode.learning import progress
from pacsnode_myocarditis.extraction import Patch, extract

LEAST_PAIRS = 10

_WOBBLE_MM, _WOBBLE_WIDTH_MM, _BIAS_MM = 0.8, 6, 0.3


@dataclass(frozen=True, eq=False)
class RepeatedFeatures:
    """Some patients' features under a second contour."""

    rows: list[int]
    """Their places in the cohort."""
    features: sdk.Floats
    is_perturbed: bool


def icc(first: sdk.Floats, second: sdk.Floats) -> sdk.Floats:
    """Give ICC(2,1) of each column: two-way, absolute agreement. It is NaN for a constant one."""
    count, difference = len(first), first - second
    patients = (first + second).var(axis=0, ddof=1) / 2
    error = difference.var(axis=0, ddof=1) / 2
    readers = count * difference.mean(axis=0) ** 2 / 2
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray((patients - error) / (patients + error + 2 * (readers - error) / count))


def perturbed(wall: sdk.Mask, pixel_mm: Sequence[float], rng: np.random.Generator) -> sdk.Mask:
    """Move both borders by a smooth random distance, and all a little inwards or outwards."""
    result, bias_mm = np.zeros_like(wall), rng.normal(0, _BIAS_MM)
    for index in np.flatnonzero(wall.any(axis=(1, 2))):
        plane = wall[index]
        depth_mm = scipy.ndimage.distance_transform_edt(plane, pixel_mm)
        depth_mm -= scipy.ndimage.distance_transform_edt(~plane, pixel_mm)
        depth_mm -= np.sign(depth_mm) * min(pixel_mm) / 2  # the border lies between two pixels
        noise = rng.normal(size=plane.shape)
        wobble = scipy.ndimage.gaussian_filter(noise, np.divide(_WOBBLE_WIDTH_MM, pixel_mm))
        result[index] = depth_mm + bias_mm + _WOBBLE_MM * wobble / wobble.std() > 0
    return result


def repeat(
    samples: Sequence[sdk.Sample], rows: Sequence[int], names: Sequence[str], most: int, seed: int
) -> RepeatedFeatures:
    """Measure up to `most` of `rows` again, under second contours if enough have one."""
    from joblib import Parallel, delayed

    shuffled = np.random.default_rng(seed).permutation(rows).tolist()
    drawn = [row for row in shuffled if "second_mask" in samples[row].data]
    is_perturbed = len(drawn) < LEAST_PAIRS
    chosen = (shuffled if is_perturbed else drawn)[:most]
    found = Parallel(n_jobs=-1, max_nbytes=None)(
        delayed(_again)(Patch.from_data(samples[row].data), is_perturbed, [seed, row])
        for row in progress.track(chosen, "Second contours")
    )
    features = np.array([[values.get(name, np.nan) for name in names] for values in found])
    return RepeatedFeatures(chosen, features, is_perturbed)


def _again(patch: Patch, is_perturbed: bool, seed: list[int]) -> dict[str, float]:
    wall = patch.second
    if is_perturbed or wall is None:
        wall = perturbed(patch.masks["cine"], patch.spacing_mm[1:], np.random.default_rng(seed))
    return extract(patch.with_wall(wall))
