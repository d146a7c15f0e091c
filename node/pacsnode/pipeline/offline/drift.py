"""Recent values beside those of a model's training cohort."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.pipeline.analysis import results
from pacsnode.store import Store
from pacsnode.store.queries import iso
from pacsnode.store.tables import Run, StoredModel

PERCENTILES = 5, 25, 50, 75, 95
_RECENT = 100
_DRIFTED = 0.25
"""The share of recent cases outside the cohort's middle 90%, of which a tenth would be usual."""
_FEWEST = 10


def cohort_ranges(
    cases: Iterable[Mapping[str, float]], scores: Mapping[str, Sequence[float]]
) -> dict[str, list[float]]:
    """The percentiles of the scores, and of the cases' values."""
    values: dict[str, list[float]] = {name: list(each) for name, each in scores.items()}
    for case in cases:
        for name, value in case.items():
            if name not in scores:
                values.setdefault(name, []).append(value)
    return {name: np.percentile(each, PERCENTILES).tolist() for name, each in values.items()}


def recent(store: Store, session: Session, model: StoredModel) -> list[dict[str, Any]]:
    """For each value that the model's card has ranges of, the latest runs that used the model."""
    query = select(Run).filter_by(model=model.path, has_result=True, is_current=True)
    runs = session.scalars(query.order_by(Run.id.desc()).limit(_RECENT)).all()[::-1]
    found = [(run, _values(store.root / str(run.folder))) for run in runs]
    series = []
    for name, ranges in model.card["cohort"].items():
        points = [
            {"run": run.id, "at": iso(run.created_at), "value": values[name]}
            for run, values in found
            if name in values
        ]
        outside = sum(not ranges[0] <= each["value"] <= ranges[-1] for each in points)
        has_drifted = len(points) >= _FEWEST and outside > _DRIFTED * len(points)
        facts = {"outside": outside, "has_drifted": has_drifted}
        series.append({"name": name, "cohort": ranges, "points": points} | facts)
    return series


def by_name(measurements: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Of several regions, the first headline one stands for the case."""
    values: dict[str, float] = {}
    for each in sorted(measurements, key=lambda each: not each["headline"]):
        values.setdefault(each["name"], each["value"])
    return values


def _values(folder: Path) -> dict[str, float]:
    return by_name(results.summary_in(folder)["measurements"])
