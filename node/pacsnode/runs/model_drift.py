"""The values of a model's latest runs, beside those of its training cohort."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from pacsnode.execution import results
from pacsnode.learning import drift
from pacsnode.sdk import Card
from pacsnode.store import Store
from pacsnode.store.index.tables import Run, StoredModel
from pacsnode.store.lookup import iso, result_of

_RUNS = 100


def series(store: Store, session: Session, model: StoredModel) -> list[dict[str, Any]]:
    """Describe the latest values of each measurement for which the model's card has centiles."""
    query = select(Run).filter_by(model=model.path, has_result=True, is_current=True)
    runs = session.scalars(query.order_by(Run.id.desc()).limit(_RUNS)).all()[::-1]
    found = [(run, results.by_name(result_of(store, run)["measurements"])) for run in runs]
    card, described = Card.model_validate(model.card), []
    for name, centiles in card.cohort.items():
        points: list[dict[str, Any]] = [
            {"run": run.id, "at": iso(run.created_at), "value": values[name]}
            for run, values in found
            if name in values
        ]
        new = [point["value"] for point in points]
        # A patient's second study tells less of the centiles than another patient would.
        cases = min(card.cohort_cases.get(name, card.patients), card.patients)
        described.append(
            {
                "name": name,
                "cohort": list(centiles),
                "points": points,
                "outside": sum(not centiles[0] <= value <= centiles[-1] for value in new),
                "has_drifted": drift.has_drifted(new, centiles, cases, len(card.cohort)),
            }
        )
    return described
