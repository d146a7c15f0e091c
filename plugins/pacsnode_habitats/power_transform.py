"""Step D: Box-Cox, so that no modality's skew decides the distances."""

import numpy as np
import scipy

from pacsnode import sdk

_POWERS = (-5, 5)
"""Beyond these, the transform flattens all but one tail."""


def fit_box_cox(values: sdk.Floats) -> sdk.Floats:
    """Give the rows that `box_cox` takes, by modality: floor, shift, scale, power, mean and SD."""
    floor = values.min(axis=0)
    shift = np.abs(floor) + 1e-5 + np.where(floor <= 0, 0.05 * values.std(axis=0), 0)
    # Equation 2 on values near 1300 loses them to rounding, so divide by their geometric mean.
    scale = np.exp(np.log(values + shift).mean(axis=0))
    powers = [_best_power(column) for column in ((values + shift) / scale).T]
    fitted = np.array([floor, shift, scale, powers, np.zeros_like(floor), np.ones_like(floor)])
    bent = box_cox(values, fitted)
    fitted[4], fitted[5] = (
        bent.mean(axis=0),
        np.where(np.ptp(bent, axis=0) > 0, bent.std(axis=0), 1),
    )
    return fitted


def _best_power(values: sdk.Floats) -> float:
    if np.ptp(values) < 1e-9:
        return 1
    found = scipy.optimize.minimize_scalar(
        lambda power: -scipy.stats.boxcox_llf(power, values),
        bounds=_POWERS,
        options={"xatol": 1e-3},
    )
    return float(found.x)


def box_cox(values: sdk.Floats, fitted: sdk.Floats) -> sdk.Floats:
    """Transform and standardise values with the rows that `fit_box_cox` gave."""
    floor, shift, scale, powers, mean, deviation = fitted
    bent = scipy.special.boxcox((np.maximum(values, floor) + shift) / scale, powers)
    return np.asarray((bent - mean) / deviation)
