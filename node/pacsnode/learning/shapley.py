"""SHAP values of any model, with numpy alone, so that scoring needs no training library."""

from collections.abc import Callable

import numpy as np

from pacsnode.sdk import Floats

__all__ = ["shapley_values", "synthetic_background"]


def synthetic_background(rows: Floats, count: int = 64) -> Floats:
    """Give a background with a cohort's means and covariance, and none of its patients' rows."""
    covariance = np.atleast_2d(np.cov(rows.T))
    zero = np.zeros(len(covariance))
    half = np.random.default_rng(0).multivariate_normal(zero, covariance, count // 2, method="eigh")
    return np.asarray(rows.mean(axis=0) + np.vstack([half, -half]))


def shapley_values(
    predict: Callable[[Floats], Floats], row: Floats, background: Floats, orders: int = 8
) -> Floats:
    """Give each input's share in the step from the background's mean prediction to the row's.

    Each background row is turned into the row an input at a time, in `orders` random orders and
    their reverses (Štrumbelj and Kononenko 2014). The shares add up to that step exactly.
    """
    starts, width = np.repeat(background, orders, axis=0), len(row)
    turns = np.random.default_rng(0).random((len(starts), width)).argsort(axis=1)
    starts, turns = np.vstack([starts, starts]), np.vstack([turns, width - 1 - turns])
    paths = np.where(turns[:, None] < np.arange(width + 1)[:, None], row, starts[:, None])
    steps = np.diff(predict(paths.reshape(-1, width)).reshape(len(starts), -1))
    return np.asarray(np.take_along_axis(steps, turns, axis=1).mean(axis=0))
