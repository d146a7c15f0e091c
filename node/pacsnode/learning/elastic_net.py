"""Elastic-net logistic and Cox regression, with every fold and penalty of a search solved at once.

A search within each of 100 splits is tens of thousands of tiny fits, and a library's solver
spends longer on being called than on any of them. Here they are the columns of one matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from pacsnode.learning import survival
from pacsnode.learning.splits import folds
from pacsnode.problems import Failed
from pacsnode.sdk import Floats, Mask

__all__ = ["ElasticNet", "Penalty"]

_FOLDS = 5
_MOST_STEPS = 100_000
_ROUGH, _EXACT = 1e-4, 1e-6
"""The slope that may remain, per row: in a search, and in the fit that is kept."""

Slopes = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Penalty:
    """The strength of an elastic net, and the share of it that is L1."""

    strength: float
    """This is scikit-learn's 1 / C: it is set against the sum of the losses, not their mean."""
    l1_ratio: float


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """A logistic or Cox regression that can be solved for many penalties at once."""

    matrix: Floats
    """Its columns are standardised."""
    events: Mask
    times: Floats | None
    """With times it is Cox regression, and without them logistic."""
    copies: Floats
    """Each row counts this often. Copies that are weights cannot fall into different folds."""

    def fit(self, penalty: Penalty) -> tuple[Floats, float]:
        """Give the coefficients and the intercept, which is 0 for Cox regression."""
        solved = self._solve(self.copies[:, None], [penalty], _EXACT)[:, 0]
        return solved[:-1], float(solved[-1])

    def search(
        self, strengths: Sequence[float], l1_ratios: Sequence[float], rng: np.random.Generator
    ) -> Penalty:
        """Give the penalty with the best cross-validated AUC or C-index; of equals, the first."""
        penalties = [Penalty(*pair) for pair in product(strengths, l1_ratios)]
        tests = [test for _, test in folds(self.events, _FOLDS, rng)]
        is_kept = [~np.isin(np.arange(len(self.events)), test) for test in tests]
        weights = np.repeat(self.copies * np.array(is_kept), len(penalties), axis=0).T
        risks = self.matrix @ self._solve(weights, penalties * _FOLDS, _ROUGH)[:-1]
        times = np.zeros(len(self.events)) if self.times is None else self.times
        in_order = np.zeros(len(penalties))
        for test, own in zip(tests, np.hsplit(risks, _FOLDS), strict=True):
            sooner, later = np.nonzero(survival.comparable(times[test], self.events[test]))
            in_order += np.sign(own[test[sooner]] - own[test[later]]).sum(axis=0)
        return penalties[int(in_order.argmax())]

    def _solve(self, weights: Floats, penalties: Sequence[Penalty], tolerance: float) -> Floats:
        """Give a column of coefficients, the intercept last, for each column of weights."""
        if self.times is None:
            matrix = np.column_stack([self.matrix, np.ones(len(weights))])
            slopes = _logistic(self.events, weights)
        else:
            order = np.argsort(self.times)
            matrix = np.column_stack([self.matrix[order], np.zeros(len(weights))])
            slopes = _breslow(self.times[order], self.events[order], weights[order])
        is_penalised = np.arange(matrix.shape[1]) < self.matrix.shape[1]
        strengths = np.outer(is_penalised, [penalty.strength for penalty in penalties])
        lasso = strengths * [penalty.l1_ratio for penalty in penalties]
        steepest = np.linalg.norm(matrix * np.sqrt(self.copies.mean()), 2) ** 2
        return _descend(
            lambda at: matrix.T @ slopes(matrix @ at) + (strengths - lasso) * at,
            lasso,
            max(float(steepest) / 8, 1),
            tolerance * self.copies.sum(),
        )


def _logistic(events: Mask, weights: Floats) -> Slopes:
    """Give the derivative of the loss by each row's linear predictor."""
    halves, signs = weights / 2, np.where(events, 1.0, -1.0)[:, None]
    return lambda predictor: halves * (np.tanh(predictor / 2) - signs)


def _breslow(times: Floats, events: Mask, weights: Floats) -> Slopes:
    """Give the derivative of the partial likelihood by each row's predictor. Times are sorted.

    Breslow's form of it is the one in which a row's weight equals so many copies.
    """
    first, last = np.searchsorted(times, times), np.searchsorted(times, times, "right") - 1
    failures = weights * events[:, None]

    def slopes(predictor: Floats) -> Floats:
        hazards = weights * np.exp(predictor - predictor.max(axis=0))
        at_risk = np.cumsum(hazards[::-1], axis=0)[::-1][first].clip(1e-300)
        return np.asarray(hazards * np.cumsum(failures / at_risk, axis=0)[last] - failures)

    return slopes


def _descend(gradient: Slopes, lasso: Floats, guess: float, tolerance: float) -> Floats:
    """Solve each column by FISTA (Beck and Teboulle 2009) with restarts.

    The restarts are those of O'Donoghue and Candès (2015).

    Cox's loss has no useful bound on its curvature, so steps follow the largest met so far.
    """
    best, ahead = np.zeros_like(lasso), np.zeros_like(lasso)
    curvature, streak = np.full(lasso.shape[1], guess), np.zeros(lasso.shape[1])
    slope = gradient(ahead)
    for _ in range(_MOST_STEPS):
        moved, reach = ahead - slope / curvature, lasso / curvature
        shrunk = moved - moved.clip(-reach, reach)
        if (np.abs(ahead - shrunk) * curvature).max() < tolerance:
            return np.asarray(shrunk)
        streak = np.where(((ahead - shrunk) * (shrunk - best)).sum(axis=0) > 0, 0, streak + 1)
        onward = shrunk + streak / (streak + 3) * (shrunk - best)
        next_slope = gradient(onward)
        distance = np.linalg.norm(onward - ahead, axis=0).clip(1e-9)
        curvature = np.maximum(curvature, np.linalg.norm(next_slope - slope, axis=0) / distance)
        best, ahead, slope = shrunk, onward, next_slope
    raise Failed("no_convergence", "The elastic net did not converge.", "Use a stronger penalty.")
