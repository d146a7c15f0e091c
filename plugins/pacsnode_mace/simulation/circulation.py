"""The phantom's curves, from an ODE solver. They share no code with the model that is fitted."""

from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

from pacsnode import sdk

DURATIONS_S = np.repeat([8.0, 12, 30, 60, 120], [12, 5, 1, 1, 1])
"""The paper's frames."""
DECAY_PER_S = np.log(2) / 75.45

_DOSE_BQ_S_ML = 3e6
"""The area under the first pass."""
_TRANSIT_S = np.array([3, 2.5, 3, 3, 2.5, 50, 400])
"""Vein, right heart, two stages of lung, left heart, and the body's fast and slow return."""
_RETURNED = np.array([0.25, 0.3])


@dataclass(frozen=True)
class Bolus:
    """The timing of the infusion and of its way through the body."""

    delay_s: float = 8
    infusion_s: float = 20
    slowness: float = 1
    """It multiplies the transit times."""


@dataclass(frozen=True, eq=False)
class Curves:
    """The activity of blood and tissues in each frame, in Bq/ml, corrected for decay."""

    right: sdk.Floats
    lung: sdk.Floats
    left: sdk.Floats
    tissues: sdk.Floats
    """The shape is (tissue, frame)."""


def uptake_rate(flow: sdk.Floats) -> sdk.Floats:
    """Give K1 for a flow, by Renkin and Crone's extraction with Lortie's constants."""
    return np.asarray(flow * (1 - 0.77 * np.exp(-0.63 / flow)))


def solve(bolus: Bolus, k1_per_min: sdk.Floats, k2_per_min: sdk.Floats) -> Curves:
    """Integrate the circulation and the tissues, and sample them in the paper's frames."""
    transit_s, stages = _TRANSIT_S * bolus.slowness, len(_TRANSIT_S)

    def change(time_s: float, state: sdk.Floats) -> sdk.Floats:
        blood, tissues = state[:stages], state[stages:]
        infused = (0 <= time_s < bolus.infusion_s) * _DOSE_BQ_S_ML / bolus.infusion_s
        inflow = np.r_[infused + _RETURNED @ blood[5:], blood[:5], blood[4]]
        exchange = (k1_per_min * blood[4] - k2_per_min * tissues) / 60
        return np.asarray(np.r_[(inflow - blood) / transit_s, exchange])

    edges_s = np.r_[0, np.cumsum(DURATIONS_S)] - bolus.delay_s
    start = np.zeros(stages + len(k1_per_min))
    solved = solve_ivp(change, (0, edges_s[-1]), start, rtol=1e-6, atol=0.01, dense_output=True)
    # A scanner sums decaying counts over a frame, and then corrects the sum.
    times_s = edges_s[:-1, None] + np.outer(DURATIONS_S, (np.arange(40) + 0.5) / 40)
    states = solved.sol(times_s.clip(0).ravel()).reshape(-1, *times_s.shape).clip(0)
    left = np.exp(-DECAY_PER_S * times_s)
    means = (states * left).sum(axis=-1) / left.sum(axis=-1)
    return Curves(means[1], means[2:4].mean(axis=0), means[4], means[stages:])
