"""The one-tissue model with spill-over from both ventricles, fitted to all sectors at once.

    C = fl·Cl + fr·Cr + (1 − fl − fr)·K1·exp(−k2·t) ⊗ Cl

As in FlowQuant, K1/k2 is one number for the whole heart. For a given K1 the model is then linear
in fl and fr, so a table over K1 replaces an optimiser for each sector.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import interpolate, optimize

from pacsnode import sdk
from pacsnode_mace.flow.scan import DECAY_PER_S

K1_RANGE = (0.02, 2.4)
"""K1 is in ml/min/g. The range gives flows from 0.02 to 8.4."""
VOLUME_RANGE = (0.5, 50)
"""This is the range of K1/k2, in ml/g."""

_K1_TABLE = np.geomspace(*K1_RANGE, 120)
_STEP_S = 0.5


@dataclass(frozen=True, eq=False)
class BloodCurves:
    """The frames' means in both ventricles."""

    left: sdk.Floats
    right: sdk.Floats
    edges_s: sdk.Floats

    def response(self, k1: sdk.Floats, volume: float) -> sdk.Floats:
        """Give the curve of pure tissue, of shape (K1, frame)."""
        lags_min, weights = self._convolution
        return np.asarray(k1[:, None] * np.exp(-np.outer(k1 / volume, lags_min)) @ weights)

    @cached_property
    def _convolution(self) -> tuple[sdk.Floats, sdk.Floats]:
        """Give the lags, and by (lag, frame) what a frame holds of blood that came so long ago."""
        steps = round(self.edges_s[-1] / _STEP_S)
        times_s = np.linspace(0, self.edges_s[-1], steps + 1)
        # Interpolating the running integral keeps each frame's area, and so the bolus's.
        area = np.r_[0, np.cumsum(self.left * np.diff(self.edges_s))] / 60
        arrived = np.diff(interpolate.PchipInterpolator(self.edges_s, area)(times_s))
        # A frame is a sum of counts, so its start weighs more than its end.
        within = np.diff(np.exp(-DECAY_PER_S * times_s.clip(*self._spans_s)), axis=1)
        within /= within.sum(axis=1, keepdims=True)
        weights = np.array(
            [np.correlate(frame, arrived, "full")[steps - 1 :] for frame in within]
        ).T
        weights[0] /= 2  # the trapezoid's end
        return times_s[:-1] / 60, weights

    @property
    def _spans_s(self) -> tuple[sdk.Floats, sdk.Floats]:
        return self.edges_s[:-1, None], self.edges_s[1:, None]


@dataclass(frozen=True, eq=False)
class KineticFit:
    """The fitted model of each sector. The arrays have the shape of the fitted curves."""

    k1: sdk.Floats
    left_fraction: sdk.Floats
    right_fraction: sdk.Floats
    curves: sdk.Floats

    @property
    def flow(self) -> sdk.Floats:
        """Give the flow of each sector in ml/min/g."""
        return flow_from(self.k1)


def frame_weights(typical: sdk.Floats, exposures_s: sdk.Floats) -> sdk.Floats:
    """Give the inverse variances of counting. The floor keeps empty frames from ruling the fit."""
    return np.asarray(exposures_s / np.maximum(typical / typical.max(), 0.3))


def distribution_volume(curves: sdk.Floats, blood: BloodCurves, weights: sdk.Floats) -> float:
    """Find the K1/k2 that suits some regional curves best."""

    def misfit(log_volume: float) -> float:
        fitted = fit(curves, blood, weights, np.exp(log_volume)).curves
        return float(np.sum((curves - fitted) ** 2 @ weights))

    best = optimize.minimize_scalar(misfit, bounds=np.log(VOLUME_RANGE), options={"xatol": 0.005})
    return float(np.exp(best.x))


def fit(curves: sdk.Floats, blood: BloodCurves, weights: sdk.Floats, volume: float) -> KineticFit:
    """Fit curves of shape (..., frame) by weighted least squares."""
    roots = np.sqrt(weights)
    rows, table = curves.reshape(-1, len(roots)) * roots, blood.response(_K1_TABLE, volume)
    spill = np.array([blood.left, blood.right])

    def spill_over(tissue: sdk.Floats) -> sdk.Floats:
        return np.asarray(((spill - tissue[:, None]) * roots).transpose(0, 2, 1))

    # |row − tissue|² less its part in the plane of spill-over, for every K1 and row.
    planes, tissues = np.linalg.qr(spill_over(table))[0].transpose(0, 2, 1), table * roots
    explained = planes @ rows.T - planes @ tissues[..., None]
    misfit = np.sum(tissues**2, axis=1)[:, None] - 2 * tissues @ rows.T - np.sum(explained**2, 1)
    place = _lowest(misfit)

    tissue = interpolate.make_interp_spline(np.arange(len(table)), table)(place)
    fractions = (np.linalg.pinv(spill_over(tissue)) @ (rows - tissue * roots)[..., None])[..., 0]
    fitted = fractions @ spill + (1 - fractions.sum(axis=1, keepdims=True)) * tissue
    k1 = _K1_TABLE[0] * (_K1_TABLE[1] / _K1_TABLE[0]) ** place
    k1, left, right = (array.reshape(curves.shape[:-1]) for array in (k1, *fractions.T))
    return KineticFit(k1, left, right, fitted.reshape(curves.shape))


def _lowest(misfit: sdk.Floats) -> sdk.Floats:
    """Give the fractional row of each column's minimum, from a parabola through three."""
    middle = misfit.argmin(axis=0).clip(1, len(misfit) - 2)
    before, at, after = np.take_along_axis(misfit, middle + np.array([[-1], [0], [1]]), axis=0)
    bend = np.maximum(before - 2 * at + after, 1e-12)
    return np.asarray(middle + np.clip((before - after) / (2 * bend), -1, 1))


def flow_from(k1: sdk.Floats) -> sdk.Floats:
    """Undo Rb-82's falling extraction: K1 = F·(1 − 0.77·exp(−0.63/F)) (Lortie et al. 2007)."""
    flows = np.geomspace(0.01, 10, 1000)
    return np.asarray(np.interp(k1, flows * (1 - 0.77 * np.exp(-0.63 / flows)), flows))
