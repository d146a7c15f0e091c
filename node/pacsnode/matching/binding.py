"""Filling one slot's inputs from what a study offers."""

from dataclasses import replace
from pathlib import Path

from pacsnode.imaging.pet import weight_that_counts
from pacsnode.imaging.stack import Stack
from pacsnode.learning.modelfile import check_fits
from pacsnode.matching import placing
from pacsnode.matching.checks import check_complete, check_distinct
from pacsnode.matching.job import Binding, BoundDrawing, BoundStack, Job, drawing_id
from pacsnode.matching.offer import Offer
from pacsnode.matching.selection import Drawn, Picked, notes_on, pick, with_carried
from pacsnode.matching.supplied import Supplied
from pacsnode.matching.targets import subject_of
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Refused
from pacsnode.sdk import Case
from pacsnode.sdk.inputs import ClinicalInput, DrawnInput, RegionInput, StackInput

_UNKNOWN_SERIES = "another series", "another series"


def bind(offer: Offer, root: Path, target: str, primary: Stack | None) -> tuple[Job, Stack]:
    """The job for a slot and its first stack. Raises `Needs` or `Refused` if there is none."""
    profile, supplied = offer.profile, offer.supplied
    binding, stacks = Binding(matrices=offer.matrices), dict[str, Stack]()
    picked, left = list[Picked](), list[Drawn]()
    for name, spec in profile.inputs.items():
        if isinstance(spec, StackInput) and name not in offer.replaced():
            if stack := primary if spec.each else offer.only(name):
                stacks[name], binding.stacks[name] = stack, _stack(stack, spec.suv, supplied, root)
        elif isinstance(spec, ClinicalInput) and name in supplied.clinical:
            binding.clinical[name] = supplied.clinical[name]
    for name, spec in profile.inputs.items():
        if isinstance(spec, DrawnInput) and spec.on in stacks:
            taken, others = _pick(offer, spec, stacks[spec.on], root)
            picked, left = picked + taken, left + others
            if taken:
                kind = binding.regions if isinstance(spec, RegionInput) else binding.landmarks
                kind[name] = [_drawing(root, each.drawn, each.label, each.inner) for each in taken]
    check_complete(offer, binding)
    check_distinct(offer, stacks)
    case = Case(stacks, filed_with=None if stacks else offer.any_series())
    if case.filed_with:
        binding = replace(binding, filed_with=_stack(case.filed_with, False, supplied, root))
    notes = notes_on(picked, left) + _notes_on_skipped(offer, case, picked)
    job = replace(job_for(profile, binding), target=target, notes=notes)
    return _with_model(job, case, offer, root), case.primary


def _notes_on_skipped(offer: Offer, case: Case, picked: list[Picked]) -> list[str]:
    """Name what could not be read of the region files and the series that a run uses."""
    files = {taken.drawn.source.path for taken in picked}
    series = {uid for stack in case.stacks.values() for uid in stack.series_uids}
    notes = []
    for skipped in offer.study.skipped:
        if files.intersection(skipped.files):
            notes.append(f"{skipped.name} is left out. {skipped.reason}")
        elif series.intersection(skipped.series_uids) and skipped.reason.code != "not_an_input":
            notes.append(f"Some images of {skipped.name} are left out. {skipped.reason}")
    return notes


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


def _with_model(job: Job, case: Case, offer: Offer, root: Path) -> Job:
    if offer.profile.model is None:
        return job
    path, card = offer.profile.model
    check_fits(card, job.analysis, job.version, job.parameters)
    if card.phantom and not case.is_phantom:
        raise Refused(
            "phantom_model",
            "The model was trained on phantoms, and this study is not one.",
            "Use a model that was trained on patients, or none.",
        )
    known = offer.supplied.clinical
    covariates = {name: known[name] for name in card.covariates if name in known}
    return replace(job, model=_name(path, root), covariates=covariates)


def _stack(stack: Stack, suv: bool, supplied: Supplied, root: Path) -> BoundStack:
    suv = suv and stack.modality == "PT"
    weight_kg = weight_that_counts(stack, supplied.weight_kg) if suv else None
    return BoundStack(
        stack.id,
        sorted(_name(path, root) for path in stack.files),
        stack.role,
        {part: supplied.roles[part] for part in stack.parts if part in supplied.roles},
        suv,
        weight_kg,
        f"{stack.slopes[0, 0]:.6g} {stack.unit}",
    )


def _pick(
    offer: Offer, spec: DrawnInput, stack: Stack, root: Path
) -> tuple[list[Picked], list[Drawn]]:
    available, turned_down = offer.drawn_for(spec, stack), offer.supplied.rejected
    rejected = [
        e for e in available if drawing_id(_name(e.source.path, root), e.number) in turned_down
    ]
    if spec.any_series and offer.stack_input(spec.on).each:
        picked, left = _pick_by_series(offer, spec, stack, available, rejected)
    else:
        picked, left = pick(spec, available, rejected)
    for taken in picked:
        placing.check_drawn_on(taken.drawn, stack)
    if not picked and isinstance(spec, RegionInput):
        for skipped in offer.study.skipped:
            if skipped.is_region:  # someone meant to supply one
                raise placing.problem_of(skipped)
    return picked, left


def _pick_by_series(
    offer: Offer, spec: DrawnInput, stack: Stack, available: list[Drawn], rejected: list[Drawn]
) -> tuple[list[Picked], list[Drawn]]:
    """Pick from each series' drawings apart, so that none corrects or crowds out another's."""
    own, others = [], dict[tuple[str, str], list[Drawn]]()
    for drawn in available:
        homes = offer.homes(drawn, spec.on)
        if stack in homes:
            own.append(drawn)
        elif placing.carried_to(drawn, homes, stack.grid.frame_of_reference):
            origin = (homes[0].modality, subject_of(homes[0])) if homes else _UNKNOWN_SERIES
            others.setdefault(origin, []).append(drawn)
    picked, left = pick(spec, own, rejected)
    carried = []
    for (modality, series), drawings in others.items():
        taken, unused = pick(spec, drawings, rejected)
        carried += [(replace(one, carried_from=series), modality) for one in taken]
        left += unused
    return with_carried(picked, carried), left


def _drawing(root: Path, drawn: Drawn, label: str, inner: Drawn | None = None) -> BoundDrawing:
    source = drawn.source
    file_name = source.name if source.instance is None else ""
    hole = _drawing(root, inner, inner.label) if inner else None
    return BoundDrawing(_name(source.path, root), file_name, drawn.number, label, hole)


def _name(path: Path, root: Path) -> str:
    return str(path.absolute().relative_to(root))
