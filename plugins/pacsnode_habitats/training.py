"""An atlas from a cohort. It needs no labels; readers' assessments tune and test it."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from pacsnode import sdk
from pacsnode.learning import wording
from pacsnode.learning.novelty import Novelty
from pacsnode_habitats import readers
from pacsnode_habitats.atlas import Atlas
from pacsnode_habitats.patient import Patient
from pacsnode_habitats.settings import TITLES, Limits, Training

LEAST_PATIENTS = 12


def train(samples: Sequence[sdk.Sample], settings: Training) -> sdk.Trained:
    used = one_for_each_patient(samples)
    patients = [Patient.from_data(each.data) for each in used]
    if len(used) < LEAST_PATIENTS:
        message = f"The cohort has {len(used)} patients, and an atlas needs {LEAST_PATIENTS}."
        raise sdk.Refused("too_few_patients", message, "Add studies.")
    if len({each.limits for each in patients}) > 1:
        raise sdk.Refused(
            "mixed_field_strengths", "The cohort mixes field strengths.", "Train on one."
        )
    limits = patients[0].limits
    cohort = [
        readers.Read(
            p.values,
            np.concatenate([p.values, p.augmented]),
            p.counts,
            readers.assessments(s.outcomes),
        )
        for p, s in zip(patients, used, strict=True)
    ]
    settings, figure, sections = _against_readers(
        [e for e in cohort if e.known.any()], limits, settings
    )
    atlas = Atlas.fit([each.with_augmented for each in cohort], limits, settings)
    values, arrays = atlas.stored()
    novelty = Novelty.fit(np.array([each.position for each in patients]))
    return sdk.Trained(
        values=values | {"novelty": novelty.model_dump()},
        arrays=arrays,
        used=used,
        population=f"{len(used)} patients",
        validation={"Balanced accuracy against readers": figure},
        sections=[*sections, _habitats(atlas)],
        embeds_patient_rows=True,  # the landmarks are single supervoxels' values
    )


def one_for_each_patient(samples: Sequence[sdk.Sample]) -> list[sdk.Sample]:
    """The first study that readers assessed, or else the first."""
    assessed = [each for each in samples if np.isfinite(readers.assessments(each.outcomes)).any()]
    if not assessed and any(each.outcomes for each in samples):
        raise sdk.Refused(
            "no_such_column",
            "The outcomes hold no assessment of a segment.",
            "Name the columns like aha_5_lge, for t1, t2, lge and pet, or train without them.",
        )
    chosen = {each.patient: each for each in [*reversed(samples), *reversed(assessed)]}
    return [each for each in samples if chosen[each.patient] is each]


def _against_readers(
    read: list[readers.Read], limits: Limits, settings: Training
) -> tuple[Training, str, list[sdk.Section]]:
    if not read:
        none = "No readers' assessments were given, so nothing here says how right the atlas is."
        return settings, "not measured", [sdk.Section("Agreement with readers", [none])]
    if len(read) < LEAST_PATIENTS:
        message = f"{len(read)} patients have assessments, and testing needs {LEAST_PATIENTS}."
        raise sdk.Refused("too_few_patients", message, "Add some, or train without them.")
    found, rng = readers.nested(read, limits, settings), np.random.default_rng(settings.seed)
    best = readers.search(read, limits, settings, rng)
    resampled = rng.choice(found.by_patient, (1000, len(read))).mean(axis=1)
    figure = wording.with_interval(float(found.by_patient.mean()), resampled)
    text = [
        f"Balanced accuracy over each patient's segments and modalities: {figure} in {len(read)} "
        f"patients, with an SD of {np.std(found.by_fold):.2f} between folds. It comes from "
        f"{settings.repeats} repeats of 3 outer folds, each with a 2-fold search of the grid.",
        f"The stored atlas has the same search's choice on all of them: {readers.title_of(best)}.",
    ]
    table = [("Chosen settings", "Folds"), *((k, str(n)) for k, n in found.chosen.most_common())]
    return best, figure, [sdk.Section("Agreement with readers", text, table)]


def _habitats(atlas: Atlas) -> sdk.Section:
    habitats = atlas.habitats
    order = [each for each in np.argsort(habitats.means[:, 2]) if habitats.sizes[each]]
    names = [f"{each + 1}{' (reference)' if each == habitats.reference else ''}" for each in order]

    def paint(figure: Figure) -> None:
        axes = figure.add_axes((0.05, 0.14, 0.86, 0.83))
        image = axes.imshow(habitats.scores[order].T, "RdBu_r", aspect="auto", vmin=-1, vmax=1)
        axes.set_xticks(range(len(order)), [each.replace(" (reference)", "*") for each in names])
        axes.set_yticks(range(len(TITLES)), TITLES)
        figure.colorbar(image, figure.add_axes((0.925, 0.14, 0.012, 0.83)), label="Score")

    tests = ", ".join(
        f"{t} {wording.p_value(p)}" for t, p in zip(TITLES, habitats.anova_p, strict=True)
    )
    rows = [
        (
            name,
            f"{habitats.sizes[each] / habitats.sizes.sum():.1%}",
            *(
                f"{m:.{2 if at > 1 else at}f} ({s:+.2f})"
                for at, (m, s) in enumerate(
                    zip(habitats.means[each], habitats.scores[each], strict=True)
                )
            ),
        )
        for name, each in zip(names, order, strict=True)
    ]
    return sdk.Section(
        "The atlas",
        [
            f"{habitats.sizes.sum():,} supervoxels, augmented copies included, in {len(order)} "
            f"habitats. ANOVA p: {tests}. A score is 0 where Tukey's test does not part a habitat "
            "from the reference. The table has means, and scores in brackets."
        ],
        [("Habitat", "Share", "T1 in ms", "T2 in ms", "LGE z-score", "PET z-score"), *rows],
        [sdk.Page.draw("Abnormality scores", paint, "By rising LGE; * is the reference.", 300)],
    )
