"""How far the middle of the wall is along each of a sheaf of rays, which is (ray, angle)."""

import numpy as np
from scipy import ndimage

from pacsnode import sdk

DISTANCES_MM = np.arange(2.0, 62)
"""Where each ray is sampled."""

_SIGMA_MM = 2.5
_NEAR_MM, _FAR_MM = 3, 5
_BEHIND = 7
"""This many samples behind the ridge lies what is just outside the wall."""
_BLOOD_EDGE, _BLOOD_TO_MIDDLE_MM = 0.6, 5
_BLOOD_WEIGHT = 0.3


def find(
    uptake: sdk.Floats, blood: sdk.Floats | None, directions: sdk.Floats
) -> tuple[sdk.Floats, float]:
    """Give smooth distances to the wall, and the share of them that uptake shows.

    The profiles have the shape (distance, ray, angle).

    The wall is the first peak of curvature. But behind a scar that may be the liver's edge, so
    where uptake does not fall again, the edge of the blood is followed.
    """
    curvature = -ndimage.gaussian_filter1d(uptake, _SIGMA_MM, 0, order=2, mode="nearest")
    is_peak = curvature == ndimage.maximum_filter1d(curvature, 5, axis=0)
    is_peak &= curvature > 0.3 * np.median(curvature.max(axis=0))
    seen, first = is_peak.any(axis=0), is_peak.argmax(axis=0)
    peak_mm = DISTANCES_MM[first]
    found_mm, weights = peak_mm, seen.astype(float)
    if blood is not None:
        places = np.array([first, np.minimum(first + _BEHIND, len(uptake) - 1)])
        on, behind = np.take_along_axis(uptake, places, axis=0)
        is_ridge = seen & (behind < 0.85 * on)
        expected_mm, has_edge = _from_blood(blood, directions, peak_mm, is_ridge)
        is_ridge &= ~has_edge | (peak_mm < expected_mm + _FAR_MM)
        found_mm = np.where(is_ridge, peak_mm, expected_mm)
        weights = np.where(is_ridge, 1, _BLOOD_WEIGHT * has_edge)
    smooth_mm = _smooth(found_mm, weights)
    return smooth_mm, float(np.mean(seen & (np.abs(peak_mm - smooth_mm) <= _NEAR_MM)))


def _from_blood(
    blood: sdk.Floats, directions: sdk.Floats, peak_mm: sdk.Floats, is_ridge: sdk.Mask
) -> tuple[sdk.Floats, sdk.Mask]:
    """Give the blood's edge plus half a wall and the heart's move since, both learnt from the
    ridge.
    """
    has_left = (blood < _BLOOD_EDGE) & (np.maximum.accumulate(blood) >= _BLOOD_EDGE)
    has_edge = np.asarray(has_left.any(axis=0))
    guess_mm = DISTANCES_MM[has_left.argmax(axis=0)] + _BLOOD_TO_MIDDLE_MM
    design = np.column_stack([np.ones(peak_mm.size), directions.reshape(-1, 3)])
    offsets_mm = _robust_fit(design, peak_mm - guess_mm, (is_ridge & has_edge).astype(float))
    return guess_mm + offsets_mm, has_edge


def _smooth(found_mm: sdk.Floats, weights: sdk.Floats) -> sdk.Floats:
    """Fit two harmonics around the axis, each a polynomial along it."""
    rays, columns = found_mm.shape
    along = np.polynomial.legendre.legvander(np.linspace(-1, 1, rays), 6)
    angles = np.linspace(0, 2 * np.pi, columns, endpoint=False)
    waves = np.transpose([wave(order * angles) for order in (1, 2) for wave in (np.cos, np.sin)])
    design = np.hstack([np.kron(along, np.ones((columns, 1))), np.kron(along[:, :4], waves)])
    return _robust_fit(design, found_mm, weights + 1e-3).clip(DISTANCES_MM[0], DISTANCES_MM[-1])


def _robust_fit(design: sdk.Floats, values_mm: sdk.Floats, weights: sdk.Floats) -> sdk.Floats:
    """Fit by least squares with Cauchy's weights, starting from each ring's median."""
    fitted_mm = np.median(values_mm, axis=1, keepdims=True)
    for scale_mm in (8, 4, 2, 2, 1.5):
        weighted = design.T * (weights / (1 + ((values_mm - fitted_mm) / scale_mm) ** 2)).ravel()
        terms = np.linalg.lstsq(weighted @ design, weighted @ values_mm.ravel(), rcond=None)[0]
        fitted_mm = (design @ terms).reshape(values_mm.shape)
    return np.asarray(fitted_mm)
