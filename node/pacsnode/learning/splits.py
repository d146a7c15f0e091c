"""Folds and repeated random splits of a cohort, and what can be concluded from a figure of each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from pacsnode.learning import formatting
from pacsnode.sdk import Floats, Mask

__all__ = ["RESAMPLES", "Indices", "SplitScores", "folds", "stratified_splits"]

Indices = NDArray[np.intp]

TEST_SHARE = 0.25
RESAMPLES = 1000


def folds(events: Mask, count: int, rng: np.random.Generator) -> Iterator[tuple[Indices, Indices]]:
    """Yield the training and test rows of one cross-validation, with the events spread evenly."""
    order = rng.permutation(len(events))
    order = order[np.argsort(events[order], kind="stable")]
    for fold in range(count):
        test = np.sort(order[fold::count])
        yield np.setdiff1d(order, test), test


def stratified_splits(events: Mask, count: int, seed: int) -> list[tuple[Indices, Indices]]:
    """Give the training and test rows of random splits that hold out a quarter of each class."""
    rng, rows = np.random.default_rng(seed), np.arange(len(events))
    classes = [(group, round(TEST_SHARE * len(group))) for group in (rows[events], rows[~events])]
    tests = [
        np.concatenate([rng.choice(group, size, replace=False) for group, size in classes])
        for _ in range(count)
    ]
    return [(np.setdiff1d(rows, test), np.sort(test)) for test in tests]


@dataclass(frozen=True, eq=False)
class SplitScores:
    """A model's score, such as its AUC, in each split. Subtract two for a paired comparison.

    The splits share their patients, so a bootstrap over them tells only how well their mean is
    known for this cohort: it narrows without end as splits are added. `interval` and `p` allow
    for the overlap (Nadeau and Bengio 2003), and are the ones that speak of other patients.
    """

    values: Floats

    def __sub__(self, other: "SplitScores") -> "SplitScores":
        return SplitScores(self.values - other.values)

    def __str__(self) -> str:
        return formatting.interval(self.mean, *self.interval.clip(0, 1))

    @property
    def mean(self) -> float:
        """Give the mean over the splits."""
        return float(self.values.mean())

    @property
    def interval(self) -> Floats:
        """Give the 95% interval of the mean, corrected for the overlap of the splits."""
        reach = scipy.stats.t.ppf(0.975, len(self.values) - 1) * self._error
        return np.array([self.mean - reach, self.mean + reach])

    @property
    def p(self) -> float:
        """Give the corrected two-sided p-value for a mean of zero."""
        statistic = abs(self.mean) / max(self._error, 1e-12)
        return float(2 * scipy.stats.t.sf(statistic, len(self.values) - 1))

    @property
    def bootstrap_interval(self) -> Floats:
        """Give the 95% interval from a bootstrap over the splits."""
        return np.asarray(np.percentile(self._resampled, (2.5, 97.5)))

    @property
    def bootstrap_p(self) -> float:
        """Give the two-sided p-value for a mean of zero, from a bootstrap over the splits."""
        as_extreme = np.sum(np.abs(self._resampled - self.mean) >= abs(self.mean))
        return float((1 + as_extreme) / (1 + RESAMPLES))

    @property
    def _error(self) -> float:
        overlap = TEST_SHARE / (1 - TEST_SHARE)
        return float(np.sqrt(self.values.var(ddof=1) * (1 / len(self.values) + overlap)))

    @property
    def _resampled(self) -> Floats:
        drawn = np.random.default_rng(0).choice(self.values, (RESAMPLES, len(self.values)))
        return np.asarray(drawn.mean(axis=1))
