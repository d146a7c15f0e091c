"""A model that a site trained, as scoring gets it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field


class Card(BaseModel):
    """What a model was trained on and how well it did. It holds no patient's data."""

    model_config = ConfigDict(frozen=True)

    format: int = 1
    analysis: str
    version: str
    preprocessing: dict[str, Any]
    """The profile's parameters, which a run must share."""
    imaging_revision: int
    training: dict[str, Any]
    covariates: list[str]
    population: str
    patients: int
    scanners: dict[str, int]
    tracers: list[str]
    phantom: bool
    """Whether any of the cohort was a phantom."""
    embeds_patient_rows: bool
    validation: dict[str, str]
    cohort: dict[str, tuple[float, float, float, float, float]] = Field(default_factory=dict)
    """The 5th, 25th, 50th, 75th and 95th centile of its headline measurements and scores."""
    cohort_cases: dict[str, int] = Field(default_factory=dict)
    """How many cases the centiles of each are from."""
    created: str
    pacsnode_version: str


@dataclass(frozen=True, eq=False)
class Model:
    """A model that a site has trained, as `score` gets it."""

    id: str
    """The start of the file's SHA-256."""
    card: Card
    values: Mapping[str, Any] = field(repr=False)
    arrays: Mapping[str, NDArray[Any]] = field(repr=False)
