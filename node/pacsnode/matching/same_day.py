"""Lending a study the series of another that the same patient had on the same day."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from pacsnode.imaging.stack import Role, Stack
from pacsnode.imaging.study import Study
from pacsnode.matching.candidates import Lent, referenced
from pacsnode.matching.inputs.stack import StackKind
from pacsnode.plugins.profiles import Profile
from pacsnode.problems import Reason

OTHER_STUDY = "other_study"
"""The reason code of a study whose run is filed under its partner."""

_IDENTITY = "PatientID", "StudyDate", "IssuerOfPatientID", "PatientName", "PatientBirthDate"


def roles_of(profiles: Iterable[Profile]) -> set[Role]:
    """Give the roles that may come from another study."""
    specs = (kind.spec for kind in StackKind.of(*profiles))
    return {role for spec in specs if spec.same_day for role in spec.roles}


def has_any(study: Study, roles: Collection[Role]) -> bool:
    return any(each.role in roles for kind in (study.stacks, study.skipped) for each in kind)


def disagreements(one: Study, other: Study) -> list[str]:
    """The attributes that keep two studies from being one patient's on one day."""
    stacks = (*one.stacks, *other.stacks)
    if one.conflict or other.conflict or not (one.stacks and other.stacks):
        return list(_IDENTITY)
    values = {
        keyword: {each.tags.text(keyword).rstrip("^= ") for each in stacks} for keyword in _IDENTITY
    }
    return [
        keyword
        for keyword, found in values.items()
        if len(found) > 1 or (found == {""} and keyword in _IDENTITY[:2])
    ]


def widened(study: Study, others: Sequence[Study], roles: Collection[Role]) -> tuple[Study, Lent]:
    """The study with what its partners have in `roles`, and with what was drawn on that."""
    if not has_any(study, roles):
        return study, Lent()
    wide, stacks, notes = study, list[Stack](), []
    for other in (each for each in others if has_any(each, roles)):
        if differing := disagreements(study, other):
            if set(differing).isdisjoint(_IDENTITY[:2]):
                notes.append(f"Another study of that ID and day has a different {differing[0]}.")
            continue
        stacks += (lent := [each for each in other.stacks if each.role in roles])
        wide = replace(
            wide,
            stacks=wide.stacks + lent,
            regions=wide.regions + [r for r in other.regions if referenced(r, lent)],
            landmarks=wide.landmarks + [p for p in other.landmarks if referenced(p, lent)],
            skipped=wide.skipped + [each for each in other.skipped if each.role in roles],
        )
    return wide, Lent(stacks, notes)


def filed_under(lent: Sequence[Stack], study: Study) -> Reason:
    """Names the study that lent these stacks: by its UID, if no accession number tells it apart."""
    unclear = {"", *(each.tags.text("AccessionNumber") for each in study.stacks)}
    names = {
        each.tags.text("StudyInstanceUID") if accession in unclear else accession
        for each in lent
        for accession in [each.tags.text("AccessionNumber")]
    }
    where = " or ".join(sorted(names))
    return Reason(OTHER_STUDY, f"The run and its result are under study {where}, of the same day.")
