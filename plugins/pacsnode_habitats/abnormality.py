"""Step F: the reference habitat, and each habitat's abnormality in each modality."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

from pacsnode import sdk
from pacsnode_habitats.settings import Limits, Range

HIGH_RELAXATION = 0.1
"""The score at the upper limit of normal."""

_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Habitats:
    """The size, the mean values and the abnormality scores of each habitat."""

    sizes: NDArray[np.intp]
    means: sdk.Floats
    """They are by habitat and then by modality, as are the scores."""
    reference: int
    anova_p: sdk.Floats
    scores: sdk.Floats


def describe(values: sdk.Floats, labels: NDArray[np.intp], count: int, limits: Limits) -> Habitats:
    """Choose the reference habitat, and score every habitat against it."""
    groups = [values[labels == habitat] for habitat in range(count)]
    sizes = np.bincount(labels, minlength=count)
    means = np.array(
        [group.mean(axis=0) if len(group) else values.mean(axis=0) for group in groups]
    )
    reference = _reference(values, groups, limits)
    anova_p, differs = tukey(groups, means, reference)
    ranges = np.ptp(means[:, 2:], axis=0)
    scores = np.column_stack(
        [
            relaxation_score(means[:, 0], limits.t1, 1000),
            relaxation_score(means[:, 1], limits.t2, 100),
            (means[:, 2:] - np.median(groups[reference][:, 2:], axis=0))
            / ranges.clip(1e-12),  # Eq. 3
        ]
    )
    return Habitats(sizes, means, reference, anova_p, scores * differs)


def above_normal(values: sdk.Floats, limits: Limits) -> sdk.Mask:
    """Mark the supervoxels whose T1 or T2 is above normal. This needs no atlas."""
    return np.asarray(values[:, :2] > (limits.t1.normal[1], limits.t2.normal[1]))


def relaxation_score(ms: sdk.Floats, limits: Range, per_ms: float) -> sdk.Floats:
    """Score relaxation times against their normal range (equations 4 and 5)."""
    low, high = limits.normal
    below, above = (ms - low) / per_ms - HIGH_RELAXATION, (ms - high) / per_ms + HIGH_RELAXATION
    return np.select([ms < low, ms > high], [below, above], 0.0)


def _reference(values: sdk.Floats, groups: list[sdk.Floats], limits: Limits) -> int:
    """Choose the habitat with the least LGE, of the large ones that look normal."""
    # With a little slack, since in noiseless images one value can be both the 5th and the 60th.
    slack = 1e-3 * values.std(axis=0)
    fifth, sixtieth = (
        np.percentile(values, 5, axis=0) - slack,
        np.percentile(values, 60, axis=0) + slack,
    )
    low = np.array([limits.t1.normal[0], limits.t2.normal[0], fifth[2], fifth[3]])
    high = np.array([limits.t1.normal[1], limits.t2.normal[1], np.inf, sixtieth[3]])
    large = [index for index, group in enumerate(groups) if len(group) > len(values) / len(groups)]
    medians = {index: np.median(groups[index], axis=0) for index in large}
    valid = [index for index in large if np.all((low <= medians[index]) & (medians[index] <= high))]
    if not valid:
        t1, t2 = np.median(values[:, :2], axis=0)
        raise sdk.Refused(
            "no_reference",
            "No habitat can serve as the healthy reference: none is larger than average with "
            f"normal T1 and T2 and unremarkable LGE and PET. The cohort's medians are {t1:.0f} ms "
            f"and {t2:.1f} ms.",
            "Check the profile's limits against your scanner, or add less diseased patients.",
        )
    return min(valid, key=lambda index: groups[index][:, 2].mean())


def tukey(
    groups: list[sdk.Floats], means: sdk.Floats, reference: int
) -> tuple[sdk.Floats, sdk.Mask]:
    """Give each modality's ANOVA p-value, and where Tukey's test parts a habitat from the
    reference.
    """
    sizes = np.array([len(group) for group in groups])
    count, freedom = int((sizes > 0).sum()), int(sizes.sum() - (sizes > 0).sum())
    squares = sum(
        ((group - mean) ** 2).sum(axis=0) for group, mean in zip(groups, means, strict=True)
    )
    within = np.maximum(squares / freedom, 1e-24)
    between = sizes @ (means - sizes @ means / sizes.sum()) ** 2 / (count - 1)
    anova_p = scipy.stats.f.sf(between / within, count - 1, freedom)
    errors = np.sqrt(np.outer(1 / sizes.clip(1e-9) + 1 / sizes[reference], within / 2))
    critical = _studentised_range(count, freedom if freedom < 1000 else np.inf)
    return anova_p, (anova_p < _ALPHA) & (np.abs(means - means[reference]) > critical * errors)


@cache
def _studentised_range(groups: int, freedom: float) -> float:
    return float(scipy.stats.studentized_range.ppf(1 - _ALPHA, groups, freedom))
