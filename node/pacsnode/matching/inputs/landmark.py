"""The input that is one or more points."""

from dataclasses import replace
from typing import Any

from pacsnode.imaging.stack import Stack
from pacsnode.matching.inputs.base import InputOptions, JobFiles, Json
from pacsnode.matching.inputs.drawn import DrawnKind
from pacsnode.matching.job import Binding, BoundDrawing
from pacsnode.sdk import Landmark, LandmarkInput


class LandmarkKind(DrawnKind[LandmarkInput], declared_by=LandmarkInput):
    """It takes every point that has one of its labels."""

    noun = "landmark"
    drawn_type = Landmark

    @staticmethod
    def bound_in(binding: Binding) -> dict[str, list[BoundDrawing]]:
        return binding.landmarks

    def reaches(self, drawn: Landmark, stack: Stack) -> bool:
        return bool(stack.grid.covers(drawn.point_mm))

    @classmethod
    def open(cls, binding: Binding, files: JobFiles) -> dict[str, Any]:
        landmarks = {
            name: tuple(replace(cls.read(bound, files), label=bound.label) for bound in points)
            for name, points in binding.landmarks.items()
        }
        return {"landmarks": landmarks}

    def add_options(self, options: InputOptions, overview: Json, choices: Json) -> None:
        self.add_marks(options, self.on.in_use(overview, choices), is_box=False)
