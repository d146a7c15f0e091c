"""The sections of a trained model's report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster import hierarchy

from pacsnode import sdk
from pacsnode.learning import charts, formatting, survival
from pacsnode.learning.design_matrix import DesignMatrix, Row
from pacsnode.learning.outcomes import Outcomes
from pacsnode.sdk.drawing import MUTED, PALETTE
from pacsnode_radfit.phenotypes import Phenotypes, covariate_test
from pacsnode_radfit.signature import FEATURES


@dataclass(frozen=True, eq=False)
class CoxResults:
    """One candidate Cox model, with its fit to all patients and its validation."""

    design: DesignMatrix
    fitted: survival.CoxFit
    validated: survival.CrossValidated
    p: float | None
    """It is from the likelihood-ratio test against the baseline, or against no covariates."""


def cohort(followed: Outcomes, notes: list[str], main: CoxResults) -> sdk.Section:
    """Report who is in the cohort, and warn if it has few events for each coefficient."""
    text = [f"{followed.population}. Each counts once, with their largest lesion."]
    per_coefficient = followed.events.sum() / len(main.design.columns)
    if per_coefficient < 10:
        text.append(
            f"That is {per_coefficient:.1f} events for each coefficient, where 10 are usually "
            "asked for. Read the intervals, and check the model on later patients."
        )
    return sdk.Section("Cohort", [*text, *followed.notes, *notes])


def discrimination(
    followed: Outcomes, compared: Mapping[str, CoxResults], folds: int, repeats: int
) -> sdk.Section:
    """Report each model's C-statistic and the survival of its risk groups."""
    validated = {name: model.validated for name, model in compared.items()}
    estimates = {
        name: charts.ForestRow(result.c_statistic, np.percentile(result.resampled, (2.5, 97.5)))
        for name, result in validated.items()
    }
    groups = {
        name: charts.RiskGroups(
            followed.times, followed.events, result.high_risk, result.log_rank_p
        )
        for name, result in validated.items()
    }
    return sdk.Section(
        "Prognosis",
        [
            f"Cox models in {folds}-fold cross-validation, repeated {repeats} times. Imputation, "
            "scaling and the cut-off between risk groups are fitted inside each fold. Intervals "
            "come from refitting on bootstrap samples and testing on the patients left out. The "
            "log-rank p-value is one-sided and by permutation, with the whole "
            "cross-validation repeated.",
            "The likelihood-ratio test is on all patients, against the baseline model if the row "
            "adds to it, and otherwise against no covariates.",
        ],
        [
            ("Model", "C-statistic", "Likelihood ratio p", "Log-rank p"),
            *(
                (
                    name,
                    formatting.with_interval(
                        model.validated.c_statistic, model.validated.resampled
                    ),
                    "" if model.p is None else formatting.p_value(model.p),
                    formatting.p_value(model.validated.log_rank_p),
                )
                for name, model in compared.items()
            ),
        ],
        [charts.forest("C-statistic", estimates), charts.kaplan_meier(groups, followed.columns[1])],
    )


def hazards(name: str, compared: CoxResults) -> sdk.Section:
    """Report the hazard ratios of the stored model."""
    rows = [("Covariate", "Per", "Hazard ratio", "95% CI")]
    fitted = compared.fitted
    for column, value, error in zip(
        compared.design.columns, fitted.coefficients, fitted.errors, strict=True
    ):
        is_binary = bool(np.isclose(column.scale**2, column.mean * (1 - column.mean)))
        step = 1 / column.scale if is_binary else 1
        ratio, low, high = np.exp(step * (value + 1.96 * error * np.array([0, -1, 1])))
        per = "yes against no" if is_binary else f"{column.scale:.3g} (1 SD)"
        rows.append((column.title, per, f"{ratio:.2f}", f"{low:.2f} to {high:.2f}"))
    return sdk.Section(f"The stored model: {name.lower()}", ["Fitted on all patients."], rows)


def phenotypes(
    found: Phenotypes, signatures: sdk.Floats, rows: Sequence[Row], covariates: Sequence[str]
) -> sdk.Section:
    """Report the phenotypes as a dendrogram and a heat map, and test covariates across them."""

    def paint(figure: Figure) -> None:
        tree, strip, heat = figure.subplots(3, height_ratios=(4, 0.5, 5))
        figure.subplots_adjust(0.11, 0.03, 0.9, 0.98, hspace=0.04)
        drawn = hierarchy.dendrogram(found.tree, ax=tree, link_color_func=lambda _: MUTED)
        tree.set_axis_off()
        order = drawn["leaves"]
        strip.bar(
            range(len(order)), 1, 1, color=[PALETTE[1 + label] for label in found.labels[order]]
        )
        for label in np.unique(found.labels):
            middle = np.flatnonzero(found.labels[order] == label).mean()
            strip.text(middle, 0.45, str(label + 1), ha="center", va="center", color="black")
        strip.set(xlim=(-0.5, len(order) - 0.5), ylim=(0, 1), xticks=[])
        strip.set_yticks([0.5], ["phenotype"])
        image = heat.imshow(
            signatures[order].T, "RdBu_r", aspect="auto", vmin=-3, vmax=3, interpolation="nearest"
        )
        heat.set_xticks([])
        heat.set_yticks(range(len(FEATURES)), FEATURES)
        figure.colorbar(image, figure.add_axes((0.92, 0.03, 0.012, 0.48)), label="z-score")

    sizes = ", ".join(map(str, np.bincount(found.labels)))
    stability = ", ".join(f"{share:.0%} for {count}" for count, share in found.ambiguity.items())
    tests = {
        name: covariate_test([row.get(name) for row in rows], found.labels) for name in covariates
    }
    table = [(name, test, formatting.p_value(p)) for name, (test, p) in tests.items()]
    return sdk.Section(
        "Phenotypes",
        [
            f"Ward's clustering of the standardised signatures gives phenotypes of {sizes} "
            f"patients. Consensus clustering left undecided this share of pairs: {stability} "
            f"clusters. SigClust p for the first split: {formatting.p_value(found.p)}.",
            "The covariate tests are not corrected for their number.",
        ],
        [("Covariate", "Test", "p"), *table] if table else (),
        [sdk.Page.draw("Signatures by phenotype", paint, "Each column is a patient.", height=600)],
    )
