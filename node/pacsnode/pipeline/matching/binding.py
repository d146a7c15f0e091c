"""Filling one slot's inputs from a study."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pacsnode.imaging.pet import in_suv
from pacsnode.imaging.stack import Role, Stack
from pacsnode.imaging.study import Study
from pacsnode.learning.matrices import Rows
from pacsnode.learning.modelfile import check_fits
from pacsnode.pipeline.job import Binding, BoundDrawing, BoundStack, DrawingId, Job
from pacsnode.pipeline.matching import placing
from pacsnode.pipeline.matching.same_day import Lent
from pacsnode.pipeline.matching.selection import Drawn, Picked, is_wanted, notes_on, pick
from pacsnode.pipeline.profiles import Profile
from pacsnode.problems import Needs, Refused
from pacsnode.sdk import Case
from pacsnode.sdk.inputs import ClinicalInput, DrawnInput, MatrixInput, RegionInput, StackInput


@dataclass(frozen=True)
class Supplied:
    """What people have told the node about a study."""

    clinical: Mapping[str, float | str] = field(default_factory=dict)
    roles: Mapping[str, Role | None] = field(default_factory=dict)
    """By stack ID."""
    uses: Mapping[str, str] = field(default_factory=dict)
    """The ID of the stack to use, by "profile.input"."""
    rejected: frozenset[DrawingId] = frozenset()
    matrices: Mapping[str, Rows] = field(default_factory=dict)

    def over(self, other: "Supplied") -> "Supplied":
        """With what was said of another study of the day, where nothing was said of this one."""
        return replace(
            self,
            clinical={**other.clinical, **self.clinical},
            roles={**other.roles, **self.roles},
            uses={**other.uses, **self.uses},
        )


@dataclass(frozen=True)
class Binder:
    profile: Profile
    study: Study
    supplied: Supplied
    root: Path
    lent: Lent = field(default_factory=Lent)
    """The part of `study` that is from the day's other studies."""

    def candidates(self, name: str) -> list[Stack]:
        """The stacks that fit an input. A person's choice counts whatever its traits are."""
        stacks = placing.fitting(self._stack_input(name), self._open_to(name))
        return stacks + [each for each in self._chosen(name) if each not in stacks]

    def doubtful(self, name: str) -> list[Stack]:
        """The stacks that may be meant for an input without fitting it."""
        return placing.doubtful(self._stack_input(name), self._open_to(name))

    def near_misses(self, name: str) -> list[str]:
        spec = self._stack_input(name)
        return [
            f"{each.name[0].upper()}{each.name[1:]} does not fit: {cause}."
            for each in self._open_to(name)
            if each.role in spec.roles and (cause := placing.mismatch(spec, each))
        ] + [*(self.lent.notes if spec.same_day else ())]

    @property
    def matrices(self) -> dict[str, Rows]:
        return {
            name: self.supplied.matrices[name]
            for name, spec in self.profile.inputs.items()
            if isinstance(spec, MatrixInput) and name in self.supplied.matrices
        }

    @property
    def is_filed_elsewhere(self) -> bool:
        """Whether the first input is in another study of the day, which then has the run."""
        first = next(iter(self.profile.inputs))
        stacks = self._chosen(first) or self.candidates(first)
        return bool(stacks) and set(stacks) <= set(self.lent.stacks) and not self.matrices

    def homes(self, drawn: Drawn, name: str) -> list[Stack]:
        """The stacks that a region belongs to. Nothing is guessed: a tie gives none."""
        if stacks := placing.referenced(drawn, self.study.stacks):
            return stacks
        possible = placing.possible_homes(drawn, self.candidates(name))
        if chosen := [each for each in self._chosen(name) if placing.possible_homes(drawn, [each])]:
            return chosen if len(possible) > 1 or drawn.source.series_uids else possible
        return possible if len(possible) == 1 and not drawn.source.series_uids else []

    def bind(self, target: str, primary: Stack | None) -> tuple[Job, Stack]:
        """The job for a slot and its first stack. Raises `Needs` or `Refused` if there is none."""
        profile, binding = self.profile, Binding(matrices=self.matrices)
        stacks: dict[str, Stack] = {}
        picked, left = list[Picked](), list[Drawn]()
        for name, spec in profile.inputs.items():
            if isinstance(spec, StackInput) and name not in self._replaced():
                if stack := primary if spec.each else self._only(name):
                    stacks[name], binding.stacks[name] = stack, self._bound(stack, spec.suv)
            elif isinstance(spec, ClinicalInput) and name in self.supplied.clinical:
                binding.clinical[name] = self.supplied.clinical[name]
        for name, spec in profile.inputs.items():
            if isinstance(spec, DrawnInput) and spec.on in stacks:
                taken, others = self._bind_drawings(binding, name, spec, stacks[spec.on])
                picked, left = picked + taken, left + others
        self._check_complete(binding)
        self._check_distinct(stacks)
        case = Case(stacks, filed_with=None if stacks else self._any_series())
        if case.filed_with:
            binding = replace(binding, filed_with=self._bound(case.filed_with, suv=False))
        job = replace(job_for(profile, binding), target=target, notes=notes_on(picked, left))
        return self._with_model(job, case), case.primary

    def _with_model(self, job: Job, case: Case) -> Job:
        if self.profile.model is None:
            return job
        path, card = self.profile.model
        check_fits(card, job.analysis, job.version, job.parameters)
        if card.phantom and not case.is_phantom:
            raise Refused(
                "phantom_model",
                "The model was trained on phantoms, and this study is not one.",
                "Use a model that was trained on patients, or none.",
            )
        known = self.supplied.clinical
        covariates = {name: known[name] for name in card.covariates if name in known}
        return replace(job, model=self._name(path), covariates=covariates)

    def _stack_input(self, name: str) -> StackInput:
        spec = self.profile.inputs[name]
        assert isinstance(spec, StackInput)
        return spec

    def _open_to(self, name: str) -> list[Stack]:
        lent = () if self._stack_input(name).same_day else self.lent.stacks
        return [each for each in self.study.stacks if each not in lent]

    def _replaced(self) -> dict[str, str]:
        """The matrices that take the place of stacks in this study, by the stacks' inputs."""
        return {
            spec.instead_of: name
            for name, spec in self.profile.inputs.items()
            if isinstance(spec, MatrixInput) and spec.instead_of and self.matrices
        }

    def _any_series(self) -> Stack:
        roles = self._stack_input(next(iter(self.profile.inputs))).roles
        own = [each for each in self.study.stacks if each.role and each not in self.lent.stacks]
        if not own:
            message = "It waits for a PET, CT or MR series to file its results with."
            raise Needs("missing_input", message, "Send any series of the study.")
        return min(own, key=lambda each: (each.modality != roles[0].modality, each.series_numbers))

    def _chosen(self, name: str) -> list[Stack]:
        part = self.supplied.uses.get(f"{self.profile.name}.{name}")
        roles = self._stack_input(name).roles
        return [each for each in self._open_to(name) if part in each.parts and each.role in roles]

    def _only(self, name: str) -> Stack | None:
        if chosen := self._chosen(name):
            return chosen[0]
        stacks = self.candidates(name)
        # Drawing on one of two series is as good as choosing it.
        drawn_on = {
            stack
            for spec in self.profile.inputs.values()
            if isinstance(spec, DrawnInput) and spec.on == name and len(stacks) > 1
            for drawn in self.study.drawings
            if is_wanted(spec, drawn)
            for stack in placing.referenced(drawn, stacks)
        }
        if len(drawn_on) == 1:
            return drawn_on.pop()
        if len(stacks) > 1:
            raise placing.tie(name, f"the input {name}", stacks)
        for skipped in placing.unusable(self._stack_input(name), self.study):
            if skipped.may_complete or not stacks:  # it may turn out to be as good as the other
                raise placing.problem_of(skipped)
        taken = set(self.supplied.uses.values())
        if not stacks and (
            doubtful := [e for e in self.doubtful(name) if taken.isdisjoint(e.parts)]
        ):
            raise placing.doubt(name, self._stack_input(name), doubtful)
        return stacks[0] if stacks else None

    def _bound(self, stack: Stack, suv: bool) -> BoundStack:
        suv, weight_kg = suv and stack.modality == "PT", None
        if suv:
            try:
                in_suv(stack)
            except Needs:
                given = self.supplied.clinical.get("weight_kg")
                weight_kg = given if isinstance(given, float) else None
                in_suv(stack, weight_kg)
        return BoundStack(
            stack.id,
            sorted(self._name(path) for path in stack.files),
            stack.role,
            {
                part: self.supplied.roles[part]
                for part in stack.parts
                if part in self.supplied.roles
            },
            suv,
            weight_kg,
            f"{stack.slopes[0, 0]:.6g} {stack.unit}",
        )

    def _bind_drawings(
        self, binding: Binding, name: str, spec: DrawnInput, stack: Stack
    ) -> tuple[list[Picked], list[Drawn]]:
        available = [
            each
            for each in self.study.drawings
            if stack in self.homes(each, spec.on)
            or (self._may_travel(spec, each) and placing.possible_homes(each, [stack]))
        ]
        rejected = [
            d for d in available if (self._name(d.source.path), d.number) in self.supplied.rejected
        ]
        picked, left = pick(spec, available, rejected)
        if picked:
            (binding.regions if isinstance(spec, RegionInput) else binding.landmarks)[name] = [
                self._drawing(each.drawn, each.label, each.inner) for each in picked
            ]
        elif isinstance(spec, RegionInput):
            for skipped in self.study.skipped:
                if skipped.is_region:  # someone meant to supply one
                    raise placing.problem_of(skipped)
        return picked, left

    def _may_travel(self, spec: DrawnInput, drawn: Drawn) -> bool:
        """With one stack to a study, a region that names no series can only be meant for it."""
        names_none = not drawn.source.series_uids and not self._stack_input(spec.on).each
        return spec.any_series or names_none

    def _drawing(self, drawn: Drawn, label: str, inner: Drawn | None = None) -> BoundDrawing:
        source = drawn.source
        file_name = source.name if source.instance is None else ""
        hole = self._drawing(inner, inner.label) if inner else None
        return BoundDrawing(self._name(source.path), file_name, drawn.number, label, hole)

    def _name(self, path: Path) -> str:
        return str(path.absolute().relative_to(self.root))

    def _check_distinct(self, stacks: Mapping[str, Stack]) -> None:
        """A person's choice can put the rest scan in the place of the stress scan."""
        marked = {name: each for name, each in stacks.items() if self._stack_input(name).condition}
        if len({self._stack_input(name).condition for name in marked}) > len(set(marked.values())):
            message = f"One series is taken for both {' and '.join(marked)}."
            raise Needs("one_series_twice", message, "Name each with --use.")

    def _check_complete(self, binding: Binding) -> None:
        inputs, lacking, hints = self.profile.inputs, [], []
        for name, spec in inputs.items():
            others = [other for other, each in inputs.items() if each.instead_of == name]
            if spec.optional or spec.instead_of or any(each in binding for each in (name, *others)):
                continue
            if isinstance(spec, MatrixInput) or name in self._replaced():
                lacking.append(f"the matrix {self._replaced().get(name, name)}")
            elif isinstance(spec, StackInput):
                lacking.append(f"a {placing.describe(spec)}")
                hints += self.near_misses(name)
            elif isinstance(spec, DrawnInput):
                kind = "region" if isinstance(spec, RegionInput) else "landmark"
                named = "" if spec.labels == ("*",) else f" named {' or '.join(spec.labels)}"
                lacking.append(f"a {kind}{named} ({' or '.join([name, *others])})")
            else:
                lacking.append(f"the clinical value {name}")
        if lacking:
            raise Needs(
                "missing_input",
                " ".join([f"It waits for {' and '.join(lacking)}.", *hints]),
                "Send or import what is missing.",
            )
        for name, rows in binding.matrices.items():  # it may have been imported for another profile
            spec, shape = inputs[name], (len(rows), len(rows[0]))
            if isinstance(spec, MatrixInput) and shape not in spec.shapes:
                raise Refused("bad_matrix", f"The matrix {name} is {shape[0]} × {shape[1]}.")


def job_for(profile: Profile, binding: Binding) -> Job:
    assert profile.analysis is not None
    return Job(
        profile=profile.name,
        target="",
        plugin=profile.settings.plugin,
        analysis=profile.analysis.name,
        version=profile.analysis.version,
        title=profile.analysis.title,
        parameters=profile.parameters,
        binding=binding,
    )
