"""Picking regions and landmarks by their labels."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from pacsnode.imaging.regions import Landmark, Region
from pacsnode.problems import Refused
from pacsnode.sdk.inputs import DrawnInput, RegionInput

Drawn = Region | Landmark


@dataclass(frozen=True)
class Picked:
    label: str
    drawn: Drawn
    inner: Drawn | None = None
    is_repeat: bool = False
    carried_from: str = ""
    """The series that it was drawn on, if it is measured on another."""


def is_wanted(spec: DrawnInput, drawn: Drawn) -> bool:
    """Whether something is taken, by itself or as one outline of a wall."""
    if isinstance(spec, RegionInput) != isinstance(drawn, Region):
        return False
    if isinstance(spec, RegionInput) and isinstance(drawn, Region):
        if any(_fits(drawn.label, each.outer + each.inner) for each in spec.walls.values()):
            return True
        if drawn.kind in spec.exclude_kinds:
            return False
    return _is_listed(spec, _label(spec, drawn))


def takes(spec: DrawnInput, label: str) -> bool:
    """Whether something of the input's kind would be taken under this label."""
    return _is_listed(spec, _alias(spec, label) or label)


def pick(
    spec: DrawnInput, available: Sequence[Drawn], rejected: Collection[Drawn] = ()
) -> tuple[list[Picked], list[Drawn]]:
    """What an input takes of those given, oldest first, and the regions that it leaves."""
    available = _latest(spec, available, rejected)
    wanted = [each for each in available if is_wanted(spec, each)]
    picked = [Picked(_label(spec, each), each) for each in wanted]
    if not isinstance(spec, RegionInput):
        return _numbered(picked), []
    for label, wall in spec.walls.items():
        picked = _join_wall(picked, label, wall.outer, wall.inner)
    picked = [each for each in picked if _is_listed(spec, each.label)]
    if spec.prefer_always or len(picked) > spec.max_count:
        picked = [each for each in picked if _fits(each.label, spec.prefer)] or picked
    if len(picked) > spec.max_count:
        raise Refused(
            "too_many_regions",
            f"There are {len(picked)} regions, and the profile takes {spec.max_count} at most: "
            f"{_listing(each.label for each in picked)}.",
            "Choose among them with `labels` in the profile's inputs, or raise `max_count`.",
        )
    used = {part for each in picked for part in (each.drawn, each.inner)}
    left: list[Drawn] = [
        each for each in available if isinstance(each, Region) and each not in used
    ]
    return _numbered(picked), left


def with_carried(own: Sequence[Picked], carried: Sequence[tuple[Picked, str]]) -> list[Picked]:
    """Add what was drawn on other series, each with its modality, after a series' own."""
    taken = {picked.label for picked in own}
    renamed = [
        replace(picked, label=f"{picked.label} (from {modality})")
        if picked.label in taken
        else picked
        for picked, modality in carried
    ]
    return _numbered([*own, *renamed])


def notes_on(picked: Sequence[Picked], left: Sequence[Drawn]) -> list[str]:
    """For the report, from what all of a run's inputs took and left."""
    used = {part for each in picked for part in (each.drawn, each.inner)}
    unused = [each.label for each in dict.fromkeys(left) if each not in used]
    notes = [f"The profile leaves out these regions: {_listing(unused)}."] if unused else []
    for series in dict.fromkeys(filter(None, (one.carried_from for one in picked))):
        labels = _listing(one.label for one in picked if one.carried_from == series)
        notes.append(
            f"Drawn on {series}, and carried to these images by the frame of reference that they "
            f"share, without registration: {labels}. A voxel counts if its centre is in the region."
        )
    return notes + [
        f"{each.label} is a second one of that name, from {each.drawn.source.name}."
        for each in picked
        if each.is_repeat
    ]


def _latest(
    spec: DrawnInput, available: Sequence[Drawn], rejected: Collection[Drawn]
) -> list[Drawn]:
    """Leave out what a later file corrects. A second opinion, which says no such thing, stays."""
    replaced = {uid for each in available for uid in each.source.predecessors}

    def is_corrected(old: Drawn, later: bool, new: Drawn) -> bool:
        if new.source.path == old.source.path or _label(spec, new) != _label(spec, old):
            return False
        if (old in rejected) != (new in rejected):
            return old in rejected
        if old.source.is_copy or new.source.is_copy:  # a copy of a result displaces only a copy
            return old.source.is_copy and (later or not new.source.is_copy)
        return new.source.is_correction and (later or not old.source.is_correction)

    return [
        old
        for at, old in enumerate(available)
        if not (old.source.instance and old.source.instance.uid in replaced)
        and not any(is_corrected(old, index > at, new) for index, new in enumerate(available))
    ]


def _join_wall(
    picked: list[Picked], label: str, outer: Sequence[str], inner: Sequence[str]
) -> list[Picked]:
    for source in dict.fromkeys(each.drawn.source.path for each in picked):
        own = [each for each in picked if each.drawn.source.path == source]
        outers = [each for each in own if _fits(each.drawn.label, outer)]
        inners = [each for each in own if _fits(each.drawn.label, inner)]
        if len(outers) == len(inners) == 1:
            wall = Picked(label, outers[0].drawn, inners[0].drawn)
            picked = [wall if each is outers[0] else each for each in picked]
    return picked


def _numbered(picked: list[Picked]) -> list[Picked]:
    """Results need labels that differ, so a second "GTV" becomes "GTV (2)"."""
    result: dict[str, Picked] = {}
    for each in picked:
        label, count = each.label, 1
        while label in result:
            label = f"{each.label} ({(count := count + 1)})"
        result[label] = replace(each, label=label, is_repeat=each.is_repeat or count > 1)
    return list(result.values())


def _label(spec: DrawnInput, drawn: Drawn) -> str:
    printable = "".join(each if each.isprintable() else " " for each in drawn.label).strip()
    return _alias(spec, drawn.label) or printable or f"Region {drawn.number}"


def _alias(spec: DrawnInput, label: str) -> str | None:
    return next((name for name, patterns in spec.aliases.items() if _fits(label, patterns)), None)


def _is_listed(spec: DrawnInput, label: str) -> bool:
    return _fits(label, spec.labels) and not _fits(label, spec.exclude)


def _fits(label: str, patterns: Iterable[str]) -> bool:
    label = label.casefold()
    return any(label == each or fnmatchcase(label, each) for each in map(str.casefold, patterns))


def _listing(labels: Iterable[str], most: int = 8) -> str:
    names = list(labels)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
