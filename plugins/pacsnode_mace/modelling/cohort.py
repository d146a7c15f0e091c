"""A training cohort whose maps are all of one kind."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pacsnode import sdk
from pacsnode.learning.covariates import Covariates, choose_covariates, columns_of
from pacsnode.learning.design_matrix import Row
from pacsnode.learning.outcomes import LEAST_EVENTS, Outcomes, collect_outcomes
from pacsnode_mace.modelling.settings import Training
from pacsnode_mace.polar import FlowMaps, Signal
from pacsnode_mace.risk import features
from pacsnode_mace.risk.features import Features, Handcrafted
from pacsnode_mace.risk.recipes import REST, SIGNALS, Recipe


@dataclass(frozen=True, eq=False)
class Cohort:
    followed: Outcomes
    maps: dict[Signal, sdk.Floats]
    """(patient, ring, angle)."""
    program: str
    is_corrected: bool | None
    """None for a mixture, which only models of stress flow can take."""
    covariates: Covariates
    _features: dict[tuple[Signal, Handcrafted, float | None], Features] = field(
        default_factory=dict, init=False
    )

    @property
    def events(self) -> sdk.Mask:
        return self.followed.events

    @property
    def times(self) -> sdk.Floats:
        return self.followed.times

    @property
    def clinical(self) -> list[Row]:
        return [each.clinical for each in self.followed.samples]

    def features(self, signal: Signal, kind: Handcrafted, bin_width: float | None) -> Features:
        """A bin width follows from two extreme patients, so 100 splits have only a dozen."""
        if (key := (signal, kind, bin_width)) not in self._features:
            self._features[key] = features.extract(kind, self.maps[signal], bin_width)
        return self._features[key]


def assemble(samples: Sequence[sdk.Sample], settings: Training) -> tuple[Cohort, list[Recipe]]:
    """The cohort, and the models to validate on it."""
    followed = collect_outcomes(samples, settings.event, settings.time)
    if (spared := (~followed.events).sum()) < LEAST_EVENTS:
        raise sdk.Refused(
            "too_few_events",
            f"Only {spared} patients had no event. Training needs {LEAST_EVENTS}.",
            "Add studies or outcomes.",
        )
    covariates = _covariates(followed, settings)
    recipes = settings.recipes(has_clinical=bool(covariates.usable))
    flows = [FlowMaps.from_data(each.data) for each in followed.samples]
    programs = Counter(each.program for each in flows)
    if len(programs) > 1:
        raise sdk.Refused(
            "mixed_programs",
            f"The cohort's maps come from several programs: {_listed(programs)}.",
            "Programs disagree on flow. Train one model for each.",
        )
    rests = Counter(REST[each.is_corrected] for each in flows)
    signals = dict.fromkeys(each.signal for each in recipes)
    if len(rests) > 1 and set(signals) != {"mbf_stress"}:
        raise sdk.Refused(
            "mixed_correction",
            f"Rest flow is corrected for the rate-pressure product in only some: {_listed(rests)}.",
            "Give heart rate and pressure for all or for none, or train on signal=mbf_stress only.",
        )
    maps = {signal: np.array([each.signal(signal) for each in flows]) for signal in signals}
    for signal, values in maps.items():
        if (distinct := len(np.unique(values, axis=0))) < len(values):
            # A map that is on both sides of a split would be tested on itself.
            raise sdk.Refused(
                "repeated_maps",
                f"{len(values)} patients have only {distinct} different maps of {SIGNALS[signal]}.",
                "Look for a study or a file that was given under two patient IDs.",
            )
    is_corrected = flows[0].is_corrected if len(rests) == 1 else None
    return Cohort(followed, maps, flows[0].program, is_corrected, covariates), recipes


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _covariates(followed: Outcomes, settings: Training) -> Covariates:
    if not settings.uses_clinical:
        return Covariates()
    rows = [each.clinical for each in followed.samples]
    found = choose_covariates(rows, columns_of(rows, followed.columns), settings.covariates)
    if settings.with_clinical and not found.usable:
        raise sdk.Refused(
            "no_covariates",
            "with_clinical is set, and the cohort has no usable clinical values.",
            "Give a table with --clinical.",
        )
    return found
