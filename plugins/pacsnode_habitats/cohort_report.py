"""The sections of an atlas's report."""

import numpy as np
from matplotlib.figure import Figure

from pacsnode import sdk
from pacsnode.learning import formatting
from pacsnode_habitats import cross_validation
from pacsnode_habitats.atlas import Atlas
from pacsnode_habitats.settings import TITLES, Training

_DECIMALS = (0, 1, 2, 2)

NO_AGREEMENT = sdk.Section(
    "Agreement with readers",
    ["No readers' assessments were given, so nothing here says how right the atlas is."],
)


def agreement(found: cross_validation.NestedValidation, figure: str, best: Training) -> sdk.Section:
    """Report how well held-out patients agreed with the readers' assessments."""
    text = [
        f"Balanced accuracy over each patient's segments and modalities: {figure} in "
        f"{len(found.by_patient)} patients, with an SD of {np.std(found.by_fold):.2f} between "
        f"folds. It comes from {best.repeats} repeats of 3 outer folds, each with a 2-fold search "
        "of the grid.",
        "The stored atlas has the same search's choice on all of them: "
        f"{cross_validation.title_of(best)}.",
    ]
    rows = [(choice, str(count)) for choice, count in found.chosen.most_common()]
    return sdk.Section(NO_AGREEMENT.title, text, [("Chosen settings", "Folds"), *rows])


def atlas_section(atlas: Atlas) -> sdk.Section:
    """Report each habitat's size, mean values and abnormality scores."""
    habitats = atlas.habitats
    order = [habitat for habitat in np.argsort(habitats.means[:, 2]) if habitats.sizes[habitat]]
    names = [
        f"{habitat + 1}{' (reference)' if habitat == habitats.reference else ''}"
        for habitat in order
    ]

    def paint(figure: Figure) -> None:
        axes = figure.add_axes((0.05, 0.14, 0.86, 0.83))
        image = axes.imshow(habitats.scores[order].T, "RdBu_r", aspect="auto", vmin=-1, vmax=1)
        axes.set_xticks(range(len(order)), [name.replace(" (reference)", "*") for name in names])
        axes.set_yticks(range(len(TITLES)), TITLES)
        figure.colorbar(image, figure.add_axes((0.925, 0.14, 0.012, 0.83)), label="Score")

    tests = ", ".join(
        f"{title} {formatting.p_value(p)}"
        for title, p in zip(TITLES, habitats.anova_p, strict=True)
    )
    rows = [
        (
            name,
            f"{habitats.sizes[habitat] / habitats.sizes.sum():.1%}",
            *map(
                "{:.{}f} ({:+.2f})".format,
                habitats.means[habitat],
                _DECIMALS,
                habitats.scores[habitat],
            ),
        )
        for name, habitat in zip(names, order, strict=True)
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
