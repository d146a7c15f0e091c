"""A synthetic patient: a tumour of three tissues, and an outcome that follows their contrast."""

import numpy as np

from pacsnode import sdk
from pacsnode_radfit import kinetics
from pacsnode_radfit.mrf import Labels

DURATIONS_S = np.repeat([20.0, 40, 60, 180, 300], [4, 4, 4, 4, 9])
_BACKGROUND = (0.10, 0.015)
_BLUR_MM = 5.8
_NOISE = 8
_FOLLOW_UP_MONTHS = (36, 96)


def patient(phantom: sdk.Phantom, shape: tuple[int, int, int] = (14, 40, 40)) -> None:
    rng = phantom.rng
    grid = sdk.Grid.regular(shape, (3, 3, 3))
    # From a smooth gradient of uptake to a core that stands apart from the rest.
    heterogeneity, radius_mm, flow = rng.uniform(0, 1), rng.uniform(14, 18), rng.uniform(0.8, 1.2)
    labels = tissues(grid, radius_mm, rng.uniform(0, 2 * np.pi))
    rates = [(flow * k1, 0.09) for k1 in (0.19, 0.22, 0.25 + 0.35 * heterogeneity)]
    curves = [kinetics.frame_curve(DURATIONS_S, each) for each in (_BACKGROUND, *rates)]
    frames = kinetics.scan(labels, curves, DURATIONS_S, _BLUR_MM / 3, _NOISE, rng)
    series = phantom.dynamic_pet(1000 * frames, grid, DURATIONS_S.tolist())
    phantom.regions(series, {"Tumour": labels > 0})

    nodes, er = bool(rng.random() < 0.5), bool(rng.random() < 0.6)
    phantom.clinical.update(
        er_positive="yes" if er else "no",
        nodes_positive="yes" if nodes else "no",
        tumour_size_mm=round(2 * radius_mm),
        suv=round(7 * flow + rng.normal(0, 1), 1),
        k1=round(0.22 * flow + rng.normal(0, 0.02), 3),
        ki=round(0.07 * flow + rng.normal(0, 0.01), 3),
    )
    months = rng.exponential(80) / np.exp(4 * (heterogeneity - 0.5) + 0.5 * nodes)
    followed = rng.uniform(*_FOLLOW_UP_MONTHS)
    phantom.outcomes.update(
        time_months=round(min(months, followed), 1), event=int(months < followed)
    )


def tissues(grid: sdk.Grid, radius_mm: float, angle: float) -> Labels:
    """A ball in three slabs, numbered 1 to 3 along a direction in the slice; 0 outside it."""
    points = grid.all_points_mm()
    along = points @ (np.cos(angle), np.sin(angle), 0) / radius_mm
    return np.where(
        np.linalg.norm(points, axis=-1) <= radius_mm, 1 + np.digitize(along, (-0.25, 0.25)), 0
    )
