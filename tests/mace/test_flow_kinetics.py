"""The kinetic fit against curves from an ODE solver, and against scipy."""

import numpy as np
import pytest
from scipy import optimize

from pacsnode_mace.flow import kinetics
from pacsnode_mace.simulation import circulation

EDGES_S = np.r_[0, np.cumsum(circulation.DURATIONS_S)]
WEIGHTS = circulation.DURATIONS_S * 2 ** (-EDGES_S[:-1] / 75.45)
FLOWS = np.array([0.2, 0.5, 1, 2, 3, 4])
VOLUME = 4


def sectors(bolus, left=0.3, right=0.1):
    k1 = circulation.uptake_rate(FLOWS)
    true = circulation.solve(bolus, k1, k1 / VOLUME)
    curves = left * true.left + right * true.right + (1 - left - right) * true.tissues
    return curves, kinetics.BloodCurves(true.left, true.right, EDGES_S)


@pytest.mark.parametrize("bolus", [circulation.Bolus(), circulation.Bolus(15, 15, 0.8)])
def test_flow_and_spill_over_are_recovered(bolus):
    fit = kinetics.fit(*sectors(bolus), WEIGHTS, VOLUME)
    assert fit.flow == pytest.approx(FLOWS, rel=0.015)
    assert fit.left_fraction == pytest.approx(0.3, abs=0.01)
    assert fit.right_fraction == pytest.approx(0.1, abs=0.01)


def test_the_distribution_volume_is_recovered():
    found = kinetics.distribution_volume(*sectors(circulation.Bolus()), WEIGHTS)
    assert found == pytest.approx(VOLUME, rel=0.02)


def test_noisy_curves_get_the_optimum_that_scipy_finds():
    curves, blood = sectors(circulation.Bolus())
    curves += np.random.default_rng(0).normal(0, 2000, curves.shape)

    def residuals(values, curve):
        k1, left, right = values
        tissue = blood.response(np.array([k1]), VOLUME)[0]
        model = left * blood.left + right * blood.right + (1 - left - right) * tissue
        return (model - curve) * np.sqrt(WEIGHTS)

    theirs = [optimize.least_squares(residuals, (0.7, 0.3, 0), args=(c,)).x[0] for c in curves]
    assert kinetics.fit(curves, blood, WEIGHTS, VOLUME).k1 == pytest.approx(theirs, rel=0.002)


def test_extraction_is_undone():
    # 1 − 0.77·exp(−0.63) and 3·(1 − 0.77·exp(−0.21))
    assert kinetics.flow_from(np.array([0.5899, 1.1275])) == pytest.approx([1, 3], rel=1e-3)


def test_a_sector_without_uptake_keeps_a_flow_above_zero():
    _, blood = sectors(circulation.Bolus())
    assert kinetics.fit(np.zeros((1, 20)), blood, WEIGHTS, VOLUME).flow == pytest.approx(0.02, 0.01)
