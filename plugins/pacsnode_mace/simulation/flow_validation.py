"""Axis, flow and reserve on phantoms whose truth is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode.learning import progress
from pacsnode_mace import polar
from pacsnode_mace.flow import perfusion, quality
from pacsnode_mace.simulation import anatomy, phantom

HEARTS = 30
_GRID = sdk.Grid.regular((44, 56, 56), (3.3, 3.3, 3.3))
"""The paper's 1.65 mm voxels as they are read, cropped to the heart."""
_MOST_AXIS_DEG, _MOST_MEAN_PERCENT, _MOST_WORST_PERCENT = 5, 10, 20
_CONDITIONS: dict[str, dict[str, float]] = {
    "Flow with a 10 mm wall and 7 mm blur": {},
    "Flow with a 7 mm wall": {"wall_mm": 7},
    "Flow with 12 mm blur": {"blur_mm": 12},
}
_QUANTITIES = ("Global stress flow", "Global rest flow", "Global reserve")


@dataclass(frozen=True, eq=False)
class Errors:
    """Of one heart."""

    axis_deg: float
    """The worse of its two scans."""
    percent: sdk.Floats
    """Signed, in the order of `_QUANTITIES`."""
    segments_percent: float
    """The root mean square over the 17 segments of both scans."""
    found_defect: bool
    is_held: bool


def sections(seed: int) -> Iterator[sdk.Section]:
    seeds = range(seed, seed + HEARTS)
    for title, changes in _CONDITIONS.items():
        hearts = [errors(each, **changes) for each in progress.track(seeds, title)]
        yield _section(title, hearts, has_target=not changes)


def errors(seed: int, wall_mm: float = 10, blur_mm: float = 7) -> Errors | None:
    """None if the heart was refused."""
    patient = phantom.Patient.random(rng := np.random.default_rng(seed))
    exams = [
        replace(each, heart=replace(each.heart, wall_mm=wall_mm), blur_mm=blur_mm)
        for each in (patient.stress, patient.rest)
    ]
    try:
        stress, rest = (perfusion.quantify(phantom.scan(each, _GRID, rng)) for each in exams)
    except sdk.Refused:
        return None
    true_stress, true_rest = (each.heart.polar_map(each.flow) for each in exams)
    truths = true_stress, true_rest, true_stress / true_rest
    found = stress.flow, rest.flow, stress.flow / rest.flow
    ratios = np.array([each.mean() for each in found]) / [each.mean() for each in truths]
    segments = polar.by_segment(np.array(found[:2]))
    true_segments = np.array([anatomy.segment_means(each) for each in truths[:2]])
    direction = patient.stress.heart.direction
    checks = [*quality.checks("stress", stress), *quality.checks("rest", rest)]
    return Errors(
        max(quality.angle_deg(each.surface.axes.direction, direction) for each in (stress, rest)),
        100 * (ratios - 1),
        100 * float(np.sqrt(np.mean((segments / true_segments - 1) ** 2))),
        polar.by_segment(stress.flow).argmin() + 1 in aha.TERRITORIES[patient.territory],
        not all(each.passed for each in (*checks, quality.same_axis(stress, rest))),
    )


def _section(title: str, hearts: Sequence[Errors | None], has_target: bool) -> sdk.Section:
    done = [each for each in hearts if each]
    if not done:
        return sdk.Section(
            title, ["Every heart was refused."], passed=False if has_target else None
        )
    axes_deg = np.array([each.axis_deg for each in done])
    percent = np.array([each.percent for each in done])
    means, worst = np.abs(percent).mean(axis=0), np.abs(percent).max(axis=0)
    segments = np.array([each.segments_percent for each in done])
    defects = sum(each.found_defect for each in done)
    table = [
        ["Error", "Bias", "Mean size", "Worst"],
        ["Long axis", "", f"{axes_deg.mean():.1f}°", f"{axes_deg.max():.1f}°"],
        *(
            [name, f"{bias:+.1f}%", f"{mean:.1f}%", f"{most:.1f}%"]
            for name, bias, mean, most in zip(
                _QUANTITIES, percent.mean(0), means, worst, strict=True
            )
        ),
        ["Segments' flows (RMS)", "", f"{segments.mean():.1f}%", f"{segments.max():.1f}%"],
    ]
    text = [
        f"Of {len(hearts)} hearts, {len(hearts) - len(done)} were refused and "
        f"{sum(each.is_held for each in done)} failed a check. The lowest segment at stress lay in "
        f"the defect's territory in {defects}."
    ]
    if not has_target:
        return sdk.Section(title, text, table)
    text.append(
        f"Targets: every axis within {_MOST_AXIS_DEG}°, global values within "
        f"{_MOST_MEAN_PERCENT}% on average and {_MOST_WORST_PERCENT}% at worst, every defect found."
    )
    flows_met = means.max() <= _MOST_MEAN_PERCENT and worst.max() <= _MOST_WORST_PERCENT
    passed = flows_met and axes_deg.max() <= _MOST_AXIS_DEG and defects == len(hearts)
    return sdk.Section(title, text, table, passed=bool(passed))
