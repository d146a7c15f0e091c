"""What a study offers to each input of a profile."""

from dataclasses import dataclass, field

from pacsnode.imaging.stack import Stack
from pacsnode.imaging.study import Study
from pacsnode.matching import placing
from pacsnode.matching.same_day import Lent
from pacsnode.matching.selection import Drawn, is_wanted
from pacsnode.matching.supplied import Supplied
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Needs
from pacsnode.sdk.inputs import DrawnInput, MatrixInput, StackInput
from pacsnode.tables.matrices import Rows


@dataclass(frozen=True)
class Offer:
    profile: Profile
    study: Study
    supplied: Supplied
    lent: Lent = field(default_factory=Lent)
    """The part of `study` that is from the day's other studies."""

    def candidates(self, name: str) -> list[Stack]:
        """The stacks that fit an input. A person's choice counts whatever its traits are."""
        stacks = placing.fitting(self.stack_input(name), self._open_to(name))
        return stacks + [each for each in self._chosen(name) if each not in stacks]

    def doubtful(self, name: str) -> list[Stack]:
        """The stacks that may be meant for an input without fitting it."""
        return placing.doubtful(self.stack_input(name), self._open_to(name))

    def near_misses(self, name: str) -> list[str]:
        spec = self.stack_input(name)
        return [
            f"{each.name[0].upper()}{each.name[1:]} does not fit: {cause}."
            for each in self._open_to(name)
            if each.role in spec.roles and (cause := placing.mismatch(spec, each.traits))
        ] + [*(self.lent.notes if spec.same_day else ())]

    @property
    def matrices(self) -> dict[str, Rows]:
        return {
            name: self.supplied.matrices[name]
            for name, spec in self.profile.inputs.items()
            if isinstance(spec, MatrixInput) and name in self.supplied.matrices
        }

    @property
    def filed_elsewhere(self) -> list[Stack]:
        """The first input's stacks if all are in another study of the day, which has the run."""
        first = next(iter(self.profile.inputs))
        stacks = self._chosen(first) or self.candidates(first)
        return stacks if set(stacks) <= set(self.lent.stacks) and not self.matrices else []

    def homes(self, drawn: Drawn, name: str) -> list[Stack]:
        """The stacks that a region belongs to. Nothing is guessed: a tie gives none."""
        if stacks := placing.referenced(drawn, self.study.stacks):
            return stacks
        possible = placing.possible_homes(drawn, self.candidates(name))
        if chosen := [each for each in self._chosen(name) if placing.possible_homes(drawn, [each])]:
            return chosen if len(possible) > 1 or drawn.source.series_uids else possible
        return possible if len(possible) == 1 and not drawn.source.series_uids else []

    def drawn_for(self, spec: DrawnInput, stack: Stack) -> list[Drawn]:
        """The regions and landmarks that an input on this stack can pick from."""

        def may_travel(drawn: Drawn) -> bool:
            """With one stack to a study, what names no series can only be meant for it."""
            if not drawn.source.series_uids:
                return spec.any_series or not self.stack_input(spec.on).each
            homes = self.homes(drawn, spec.on)
            return spec.any_series and placing.carried_to(
                drawn, homes, stack.grid.frame_of_reference
            )

        return [
            each
            for each in self.study.drawings
            if stack in self.homes(each, spec.on)
            or (may_travel(each) and placing.possible_homes(each, [stack]))
        ]

    def stack_input(self, name: str) -> StackInput:
        spec = self.profile.inputs[name]
        assert isinstance(spec, StackInput)
        return spec

    def replaced(self) -> dict[str, str]:
        """The matrices that take the place of stacks in this study, by the stacks' inputs."""
        return {
            spec.instead_of: name
            for name, spec in self.profile.inputs.items()
            if isinstance(spec, MatrixInput) and spec.instead_of and self.matrices
        }

    def any_series(self) -> Stack:
        """What the results of a run without images are filed with."""
        roles = self.stack_input(next(iter(self.profile.inputs))).roles
        own = [each for each in self.study.stacks if each.role and each not in self.lent.stacks]
        if not own:
            message = "It waits for a PET, CT or MR series to file its results with."
            raise Needs("missing_input", message, "Send any series of the study.")
        return min(own, key=lambda each: (each.modality != roles[0].modality, each.series_numbers))

    def only(self, name: str) -> Stack | None:
        """The one stack for an input, if there is any. Raises if that is open to doubt."""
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
        for skipped in placing.unusable(self.stack_input(name), self.study):
            if skipped.may_complete or not stacks:  # it may turn out to be as good as the other
                raise placing.problem_of(skipped)
        taken = set(self.supplied.uses.values())
        if not stacks and (
            doubtful := [e for e in self.doubtful(name) if taken.isdisjoint(e.parts)]
        ):
            raise placing.doubt(name, self.stack_input(name), doubtful)
        return stacks[0] if stacks else None

    def _open_to(self, name: str) -> list[Stack]:
        lent = () if self.stack_input(name).same_day else self.lent.stacks
        return [each for each in self.study.stacks if each not in lent]

    def _chosen(self, name: str) -> list[Stack]:
        part = self.supplied.uses.get(f"{self.profile.name}.{name}")
        roles = self.stack_input(name).roles
        return [each for each in self._open_to(name) if part in each.parts and each.role in roles]
