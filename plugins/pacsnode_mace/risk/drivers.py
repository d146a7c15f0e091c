"""Which segments drove a score, for any kind of model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pacsnode import sdk
from pacsnode.learning import shapley
from pacsnode_mace import polar

_LIFTS = np.tensordot(np.linalg.inv(polar.by_segment(polar.SHARES)), polar.SHARES, 1)
"""For each segment, a map that adds 1 to its mean and nothing to its neighbours'."""


@dataclass(frozen=True, eq=False)
class Drivers:
    """Shapley values: each part's share in the step from a typical heart's score to this one's."""

    ratios: sdk.Floats
    """Each segment's mean over the cohort's."""
    level: float
    """The share of the heart's overall level, which is the median of those ratios."""
    segments: sdk.Floats
    """The shares of the segments' departures from that level."""


def explain(
    score: Callable[[sdk.Floats], sdk.Floats], values: sdk.Floats, usual: sdk.Floats
) -> Drivers:
    """`usual` holds the cohort's segment means.

    Models weigh segments against each other, so without the level set apart, an evenly good heart
    would show large shares that cancel. Segments are moved and keep their texture: a patch of the
    cohort's mean map would be smoother than any that a model has seen.
    """
    own = polar.by_segment(values)
    level = np.median(own / usual)

    def scores(parts: sdk.Floats) -> sdk.Floats:
        means = usual * (1 + parts[:, :1] + parts[:, 1:])
        return score(values + np.tensordot(means - own, _LIFTS, 1))

    parts = np.r_[level - 1, own / usual - level]
    shares = shapley.shapley_values(scores, parts, np.zeros((1, len(parts))), orders=4)
    return Drivers(own / usual, float(shares[0]), shares[1:])
