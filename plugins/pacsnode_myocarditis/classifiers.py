"""The paper's seven classifiers, their comparison, and the tuning of the best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from pacsnode import sdk
from pacsnode.learning import classification

Name = Literal["knn", "tree", "logistic", "svc", "xgboost", "lightgbm", "forest"]

TITLES: dict[Name, str] = {
    "knn": "k nearest neighbours",
    "tree": "Decision tree",
    "logistic": "Logistic regression",
    "svc": "Support vector classifier",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "forest": "Random forest",
}
EMBED_ROWS = ("knn", "svc")

_GRIDS: dict[Name, dict[str, list[Any]]] = {
    # The comparison uses the first value of each.
    "knn": {"n_neighbors": [5, 9, 15]},
    "tree": {"max_depth": [3, 2, 5], "min_samples_leaf": [3, 8]},
    "logistic": {"C": [1, 0.03, 0.1, 0.3, 3, 10]},
    "svc": {"C": [1, 0.3, 3, 10], "gamma": ["scale", 0.01]},
    "xgboost": {"max_depth": [3, 1], "learning_rate": [0.1, 0.03, 0.3]},
    "lightgbm": {"num_leaves": [8, 3], "learning_rate": [0.1, 0.03, 0.3]},
    "forest": {"max_depth": [None, 3], "min_samples_leaf": [1, 3, 8]},
}


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows of one fold, which were selected, imputed and scaled on its training rows alone."""

    train: sdk.Floats
    train_events: sdk.Mask
    test: sdk.Floats
    test_events: sdk.Mask


@dataclass(frozen=True)
class Trial:
    """A classifier with its options, and its mean results over the folds."""

    name: Name
    options: Mapping[str, Any]
    auc: float
    auc_sd: float
    brier: float
    accuracy: float


def fit(
    name: Name, options: Mapping[str, Any], rows: sdk.Floats, events: sdk.Mask, seed: int
) -> Any:
    """Fit a classifier in single precision, which is what ONNX compares a tree's thresholds in."""
    if name == "knn":
        options = {"n_neighbors": min(options["n_neighbors"], len(rows) - 1)}
    return _build(name, options, seed).fit(rows.astype(np.float32), events.astype(int))


def _build(name: Name, options: Mapping[str, Any], seed: int) -> Any:
    from sklearn import calibration, ensemble, linear_model, neighbors, svm, tree

    match name:
        case "knn":
            return neighbors.KNeighborsClassifier(**options)
        case "tree":
            return tree.DecisionTreeClassifier(random_state=seed, **options)
        case "logistic":
            return linear_model.LogisticRegression(max_iter=1000, **options)
        case "svc":
            return calibration.CalibratedClassifierCV(svm.SVC(**options), cv=3, ensemble=False)
        case "xgboost":
            from xgboost import XGBClassifier

            return XGBClassifier(n_estimators=100, n_jobs=1, random_state=seed, **options)
        case "lightgbm":
            from lightgbm import LGBMClassifier

            fixed: dict[str, Any] = {"min_child_samples": 5, "verbose": -1, **options}
            return LGBMClassifier(n_jobs=1, random_state=seed, **fixed)
        case "forest":
            return ensemble.RandomForestClassifier(random_state=seed, **options)


def _trial(name: Name, options: Mapping[str, Any], folds: Sequence[Fold], seed: int) -> Trial:
    scores = []
    for fold in folds:
        model, events = fit(name, options, fold.train, fold.train_events, seed), fold.test_events
        found = model.predict_proba(fold.test.astype(np.float32))[:, 1]
        right = np.mean((found >= 0.5) == events)
        scores.append(
            (classification.roc_area(events, found), classification.brier(events, found), right)
        )
    auc, brier, accuracy = np.mean(scores, axis=0)
    return Trial(name, options, auc, np.std(scores, axis=0, ddof=1)[0], brier, accuracy)


def _best_first(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: (-round(trial.auc, 9), trial.brier))


def compare(names: Sequence[Name], folds: Sequence[Fold], seed: int) -> list[Trial]:
    """Rank classifiers by mean AUC, and equals by Brier score. The best comes first."""
    usual = {name: {key: values[0] for key, values in _GRIDS[name].items()} for name in names}
    return _best_first([_trial(name, options, folds, seed) for name, options in usual.items()])


def tune(name: Name, folds: Sequence[Fold], seed: int) -> Trial:
    """Find the best options of one classifier by a grid search."""
    grid = _GRIDS[name]
    choices = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return _best_first([_trial(name, options, folds, seed) for options in choices])[0]
