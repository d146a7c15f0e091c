"""What a model file holds."""

import numpy as np
from pydantic import BaseModel

from pacsnode import sdk
from pacsnode.learning.design_matrix import Row
from pacsnode.learning.horizon import RiskCurve
from pacsnode.learning.novelty import Novelty, clinical_position
from pacsnode_mace import polar
from pacsnode_mace.risk.predictors import ClinicalModel, FeatureModel, Scale, fuse
from pacsnode_mace.risk.recipes import Recipe

NETWORK = "network"
"""The name of a CNN's graph among the model's arrays."""


class Scorer(BaseModel):
    recipe: Recipe
    clinical: ClinicalModel | None
    scale: Scale
    curve: RiskCurve | str
    """From a score to a risk, or the reason why there is none."""
    beats_chance: bool
    is_constant: bool
    continuous: list[str]
    """The clinical values that count towards the distance from the cohort."""
    novelty: Novelty

    def lacks(self, row: Row) -> list[str]:
        return self.clinical.design.lacks(row) if self.clinical else []

    def scores(self, from_maps: sdk.Floats, row: Row) -> sdk.Floats:
        if self.clinical is None:
            return self.scale.scores(from_maps)
        fused = fuse(from_maps, self.clinical.predict([row]), self.recipe.regression)
        return self.scale.scores(fused)


class Stored(BaseModel):
    program: str
    is_corrected: bool | None
    """None if the cohort had both kinds of rest flow, which stress flow does not depend on."""
    features: FeatureModel | None
    """None for a CNN."""
    segment_means: list[float]
    scorers: list[Scorer]
    """The first for which a patient has every value is used. The last needs none."""


def position(values: sdk.Floats, row: Row, recipe: Recipe, continuous: list[str]) -> sdk.Floats:
    """A patient's place in the cohort. A model of patterns also depends on how rough a map is."""
    roughness = np.log(np.abs(np.diff(values)).mean() + 1e-6)
    patterns = [] if recipe.kind in ("global", "segments") else [roughness]
    return np.concatenate([polar.by_segment(values), patterns, clinical_position(row, continuous)])
