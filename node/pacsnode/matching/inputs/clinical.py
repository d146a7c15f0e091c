"""The input that is a value from the clinical table."""

from typing import Any

from pacsnode.matching.candidates import Candidates
from pacsnode.matching.inputs.base import Draft, InputKind, InputOptions, JobFiles, Json
from pacsnode.matching.job import Binding
from pacsnode.sdk import ClinicalInput


class ClinicalKind(InputKind[ClinicalInput], declared_by=ClinicalInput):
    """It takes the value of the column that has the input's name."""

    def is_present(self, candidates: Candidates) -> bool:
        return self.name in candidates.supplied.clinical

    def bind(self, candidates: Candidates, draft: Draft) -> None:
        if self.is_present(candidates):
            draft.binding.clinical[self.name] = candidates.supplied.clinical[self.name]

    @classmethod
    def open(cls, binding: Binding, files: JobFiles) -> dict[str, Any]:
        return {"clinical": binding.clinical}

    def as_missing(self) -> str:
        return f"the clinical value {self.name}"

    def as_absent(self) -> str:
        return f"clinical value {self.name}"

    def add_options(self, options: InputOptions, overview: Json, choices: Json) -> None:
        options.clinical.append(self.name)
