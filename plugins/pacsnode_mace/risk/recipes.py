"""The rows of the paper's table: a signal, a kind of model and a regression."""

from typing import Literal, NamedTuple, get_args

from pacsnode_mace.polar import Signal
from pacsnode_mace.risk.features import Handcrafted

Architecture = Literal["cnn1", "cnn2"]
Kind = Literal[Handcrafted, Architecture]
Regression = Literal["logistic", "cox"]

NETWORKS: tuple[Architecture, ...] = get_args(Architecture)
SIGNALS = {"mbf_stress": "stress flow", "mfr": "flow reserve", "mfc_radius": "capacity radius"}
REST = {True: "corrected", False: "uncorrected"}
KINDS = {
    "global": "Global",
    "segments": "17 segments",
    "intensity": "Intensity radiomics",
    "radiomics": "All radiomics",
    "cnn1": "CNN 1",
    "cnn2": "CNN 2",
}


class Recipe(NamedTuple):
    """One row of the paper's table."""

    signal: Signal
    kind: Kind | None
    """This is None for the model of the clinical values alone, whose signal means nothing."""
    regression: Regression
    with_clinical: bool = False

    @property
    def name(self) -> str:
        """Name the kind of model."""
        if self.kind is None:
            return "Clinical"
        return KINDS[self.kind] + (" + clinical" if self.with_clinical else "")

    @property
    def title(self) -> str:
        """Name the model with its signal and its regression."""
        signal = f", {SIGNALS[self.signal]}" if self.kind else ""
        return self.name + signal + (", Cox" if self.regression == "cox" else "")

    @property
    def image_only(self) -> "Recipe":
        """Give the same model without clinical values."""
        return self._replace(with_clinical=False)

    @property
    def baseline(self) -> "Recipe":
        """Give the model of the global mean that this one is compared with."""
        return Recipe(self.signal, "global", self.regression)
