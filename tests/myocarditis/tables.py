"""Cohorts of made-up feature tables, which train in a moment."""

import numpy as np

from pacsnode import sdk
from pacsnode_myocarditis import reproducibility

NAMES = [f"{s}_original_glcm_F{n}" for s in ("cine", "t2", "lge") for n in range(30)]
TELLING = ["cine_original_glcm_F0", "t2_original_glcm_F0", "lge_original_glcm_F0"]
TWIN, UNSTABLE = "lge_original_glcm_F1", "t2_original_glcm_F1"


def cohort(count=120, effect=1.4, seed=0, names=NAMES):
    rng, samples = np.random.default_rng(seed), []
    for at in range(count):
        is_ill = at % 2
        values = dict(zip(names, rng.normal(size=len(names)).tolist(), strict=True))
        for name in (*TELLING, UNSTABLE):
            values[name] += effect * is_ill
        values[TWIN] = 3 * values[TELLING[2]] + rng.normal(0, 0.3)
        clinical = {
            "mapse_lateral": rng.normal(14 - 2 * effect * is_ill, 2.5),
            "smoker": str(rng.choice(["never", "former", "current"])),
            "site": "B" if at >= 0.8 * count else "A",
        }
        samples.append(
            sdk.Sample(
                patient=str(at),
                measurements={"myocardium": values},
                data={"age_years": np.array(rng.normal(48 - 10 * effect * is_ill, 12))},
                clinical=clinical,
                outcomes={"myocarditis": is_ill},
                is_phantom=True,
            )
        )
    return samples


def repeat(samples, rows, names, most, seed):
    """Stands in for measuring again: all features but one agree."""
    rng, rows = np.random.default_rng(seed), rows[:most]
    first = np.array([[samples[at].measurements["myocardium"][n] for n in names] for at in rows])
    noise = np.where(np.array(names) == UNSTABLE, 3, 0.05) * rng.normal(size=first.shape)
    return reproducibility.RepeatedFeatures(rows, first + noise, is_perturbed=False)
