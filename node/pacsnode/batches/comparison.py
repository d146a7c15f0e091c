"""Which values moved between two runs."""

import math
from dataclasses import dataclass
from typing import Any

from pacsnode.store import Store
from pacsnode.store.index.tables import Run
from pacsnode.store.queries import result_of

_ROUNDING = 1e-9
"""Sums in another order differ by less, and that is no change."""


@dataclass(frozen=True)
class Change:
    name: str
    region: str
    modality: str
    unit: str
    old: float | None
    new: float | None
    """Either is None if that run has no such value, or has it in another unit."""
    is_headline: bool

    @property
    def percent(self) -> float | None:
        if not self.old or self.new is None:
            return None
        return 100 * (self.new - self.old) / abs(self.old)


def changes(store: Store, old_run: Run, new_run: Run) -> list[Change]:
    """Headline values first, then in the order of the new run."""
    old, new = _measurements(store, old_run), _measurements(store, new_run)
    found = []
    for key, each in (new | {key: each for key, each in old.items() if key not in new}).items():
        before, after = (side[key]["value"] if key in side else None for side in (old, new))
        if before is None or after is None or not math.isclose(before, after, rel_tol=_ROUNDING):
            found.append(Change(*key, before, after, each["headline"]))
    return sorted(found, key=lambda change: not change.is_headline)


def _measurements(store: Store, run: Run) -> dict[tuple[str, str, str, str], dict[str, Any]]:
    if not run.has_result:
        return {}
    result = result_of(store, run)
    return {(e["name"], e["region"], e["modality"], e["unit"]): e for e in result["measurements"]}
