"""Patients whose events come from regional defects, with their true risks.

Flow differs between patients for reasons that carry no risk, which is what hides a defect from
the global mean. The maps are drawn directly: no images are made.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from pacsnode import sdk
from pacsnode_mace.polar import ANGLES, RINGS, FlowMaps

_ARTERIES_DEG = (345, 130, 235)
"""The middle of the LAD's, the RCA's and the LCX's territory."""
_DEFECT_SHARES = (0.3, 0.15, 0.1)
_DAILY_HAZARD = 1.1e-4
_LOG_HAZARD_PER_DEPTH = 4.0


@dataclass(frozen=True, eq=False)
class Patient:
    """A simulated patient's flows, clinical values and true hazard."""

    flows: FlowMaps
    clinical: dict[str, float | str]
    daily_hazard: float

    def risk(self, months: float) -> float:
        """Give the true probability of an event within this time."""
        return float(-np.expm1(-self.daily_hazard * months * 365.25 / 12))


def patient(rng: np.random.Generator) -> Patient:
    """Draw a patient whose hazard rises with the depth of their defects."""
    depths = rng.uniform(0.2, 0.6, 3) * (rng.random(3) < _DEFECT_SHARES)
    spared = np.prod(
        [1 - depth * _territory(at, rng) for depth, at in zip(depths, _ARTERIES_DEG, strict=True)],
        axis=0,
    )
    rest = 0.9 * rng.lognormal(0, 0.2)
    stress = rest * 2.7 * rng.lognormal(0, 0.22)
    age, has_diabetes = round(rng.normal(68, 10)), rng.random() < 0.3
    log_hazard = _LOG_HAZARD_PER_DEPTH * np.linalg.norm(depths)
    log_hazard += 0.02 * (age - 68) + 0.4 * (has_diabetes - 0.3)
    return Patient(
        FlowMaps(stress * spared * _mottle(rng), rest * spared**0.2 * _mottle(rng), True),
        {"age": float(age), "sex": str(rng.choice(["F", "M"])), "diabetes": float(has_diabetes)},
        _DAILY_HAZARD * float(np.exp(log_hazard)),
    )


def _territory(middle_deg: float, rng: np.random.Generator) -> sdk.Floats:
    """Give an artery's share in each sector. It supplies a wedge from its narrowing to the apex."""
    angles = (np.arange(ANGLES) + 0.5) * 360 / ANGLES - rng.normal(middle_deg, 12)
    across = np.exp(-((((angles + 180) % 360 - 180) / rng.uniform(35, 60)) ** 4))
    along = scipy.special.expit(rng.uniform(9, RINGS) - np.arange(RINGS))
    return np.outer(along, across)


def _mottle(rng: np.random.Generator) -> sdk.Floats:
    noise = scipy.ndimage.gaussian_filter(
        rng.normal(size=(RINGS, ANGLES)), 1.5, mode=("reflect", "wrap")
    )
    return np.asarray(np.exp(0.08 * noise / noise.std()))


def cohort(seed: int, count: int = 234, events: int = 47) -> list[sdk.Sample]:
    """Draw a cohort of the paper's size and follow-up, with exactly its number of events."""
    rng = np.random.default_rng(seed)
    patients = [patient(rng) for _ in range(count)]
    hazards = np.array([person.daily_hazard for person in patients])
    followed = rng.normal(680, 140, count).clip(30)
    for _ in range(100_000):
        onsets = rng.exponential(1 / hazards)
        if (onsets < followed).sum() == events:
            break
    else:
        raise ValueError(f"about a fifth of these patients have an event, not {events} of {count}")
    return [
        sdk.Sample(
            patient=str(number),
            measurements={},
            data=person.flows.to_data(),
            clinical=person.clinical,
            outcomes={"event": float(onset < end), "time_days": float(np.ceil(min(onset, end)))},
            is_phantom=True,
        )
        for number, (person, onset, end) in enumerate(zip(patients, onsets, followed, strict=True))
    ]


def shuffled(samples: list[sdk.Sample], seed: int) -> list[sdk.Sample]:
    """Give the same patients with each other's outcomes."""
    order = np.random.default_rng([seed, 1]).permutation(len(samples))
    return [
        replace(sample, outcomes=samples[at].outcomes)
        for sample, at in zip(samples, order, strict=True)
    ]
