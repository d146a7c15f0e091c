"""What a person can add to a stored study, and taking it in once it has been checked."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pacsnode.config import NodeSettings
from pacsnode.imaging.assembly import Skipped
from pacsnode.imaging.regions import RegionFile, marks
from pacsnode.imaging.sources import File
from pacsnode.imaging.study import read_region_file
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.pipeline.analysis.cases import open_stack
from pacsnode.pipeline.analysis.work import Site
from pacsnode.pipeline.child import isolated
from pacsnode.pipeline.context import Context
from pacsnode.pipeline.job import BoundStack
from pacsnode.pipeline.matching.selection import takes
from pacsnode.pipeline.offline.analysing import read_file
from pacsnode.pipeline.profiles import Profile
from pacsnode.pipeline.review import viewing
from pacsnode.pipeline.runs import releases
from pacsnode.problems import Refused
from pacsnode.sdk.inputs import (
    ClinicalInput,
    DrawnInput,
    MatrixInput,
    RegionInput,
    StackInput,
)
from pacsnode.store import Store, queries, supplied
from pacsnode.store.intake import Intake
from pacsnode.store.tables import Study


@dataclass
class Imported:
    outcomes: Counter[str] = field(default_factory=Counter)
    study_uids: set[str] = field(default_factory=set)
    skipped: list[Skipped] = field(default_factory=list)

    def __str__(self) -> str:
        detail = ", ".join(f"{number:,} {outcome}" for outcome, number in self.outcomes.items())
        files, studies = self.outcomes.total(), len(self.study_uids)
        of = "1 study" if studies == 1 else f"{studies:,} studies"
        return f"Imported {files:,} file{'s' * (files != 1)} of {of}: {detail}."


def add_files(store: Store, settings: NodeSettings, files: Iterable[File], by: str) -> Imported:
    intake, imported = Intake(store, settings), Imported()
    for file in files:
        try:
            read_file(file)
        except Refused as refusal:
            imported.skipped.append(Skipped(file.name, refusal.reason, (file.path,)))
            if refusal.reason.code not in ("truncated", "unreadable", "no_identity"):
                continue  # a damaged instance is set aside, so that `why` shows it
        receipt = intake.add(file.path.read_bytes(), by)
        imported.outcomes[receipt.outcome] += 1
        imported.study_uids |= {receipt.study_uid} - {""}
    return imported


def add_region(store: Store, study_id: int, file: RegionFile, by: str) -> list[str]:
    """Returns the labels that the file holds."""
    if file.name.endswith(marks.SUFFIX):  # it would name whomever it liked as its author
        raise Refused("bad_region", f"{file.name} is a mark.", "Place it on the series' page.")
    with store.reading() as session:
        patient_id = queries.get_study(session, study_id).patient_id
    labels = isolated(partial(_labels, file, patient_id), viewing.LIMITS)
    supplied.add_region_file(store, study_id, file.path, by, file.name)
    return labels


def _labels(file: RegionFile, patient_id: str) -> list[str]:
    drawn = read_region_file(file)
    for instance in filter(None, (each.source.instance for each in drawn)):
        # Matching would notice too, but by stopping every run of the study.
        if (found := instance.tags.text("PatientID")) != patient_id:
            message = f"{file.name} is of patient {found!r}, and the study of {patient_id!r}."
            raise Refused("other_patient", message, "Nothing was attached.")
    return [each.label for each in drawn]


def add_mark(
    context: Context,
    study_id: int,
    stack_id: str,
    voxels: list[marks.Voxel],
    label: str,
    person: tuple[str, str],
) -> None:
    """Place a point or box, in place of any of that label. `person` is a login and a name."""
    with context.store.reading() as session:
        study = queries.get_study(session, study_id)
        stack = viewing.stack_of_study(session, study, stack_id)
        offers = [m for each in context.profiles.values() for m in options(each, study)["marks"]]
    is_box = len(voxels) > 1
    takers = [
        each
        for each in offers
        if (each["stack"]["id"], each["is_box"]) == (stack_id, is_box)
        and each["label"] == (re.sub(r" \d+$", "", label) if each["is_numbered"] else label)
    ]
    if not takers:  # under another label, a box would be measured as if it were an outline
        kind = "box" if is_box else "point"
        raise Refused("bad_mark", f"No profile takes a {kind} named {label} on that series.")
    # What is taken from any series must replace its like there too, or there would be two.
    name = label if all(each["is_shared"] for each in takers) else f"{label} on {stack_id}"
    placing = partial(_mark, releases.site_of(context.config), stack, voxels, label, person[1])
    with context.store.workspace() as folder:
        (path := Path(folder, "mark")).write_text(isolated(placing, viewing.LIMITS), "utf-8")
        supplied.add_region_file(context.store, study_id, path, person[0], name + marks.SUFFIX)


def _mark(site: Site, bound: BoundStack, voxels: list[marks.Voxel], label: str, name: str) -> str:
    stack = open_stack(bound, site.root, VendorProfiles(site.vendor_profiles))
    return marks.Mark.on(stack, voxels, label, name).model_dump_json()


def options(profile: Profile, study: Study) -> dict[str, Any]:
    """What a person can choose, draw or enter for a profile in one study."""
    inputs, own = profile.inputs, study.overview.get("stacks", [])
    stack_inputs = {name: each for name, each in inputs.items() if isinstance(each, StackInput)}

    def in_role(spec: StackInput) -> list[dict[str, Any]]:
        lent = study.overview.get("same_day_stacks", []) if spec.same_day else []
        return [each for each in own + lent if each["role"] in spec.roles]

    def in_use(name: str) -> list[dict[str, Any]]:
        spec, part = stack_inputs[name], study.choices.get("uses", {}).get(f"{profile.name}.{name}")
        chosen = [each for each in in_role(spec) if part in each["parts"]]
        fitting = [each for each in in_role(spec) if _fits(spec, each)]
        preferred = [each for each in fitting if spec.variant and each["variant"] == spec.variant]
        return [each for each in chosen or preferred or fitting if each in own]

    def named(stack: Mapping[str, Any]) -> dict[str, str]:
        name = stack["name"] + ("" if stack in own else ", other study")
        return {"id": stack["id"], "name": name}

    return {
        "stacks": {name: list(map(named, in_role(spec))) for name, spec in stack_inputs.items()},
        "marks": [
            {
                "input": name,
                "label": label,
                "stack": named(stack),
                "is_box": isinstance(spec, RegionInput),
                "is_numbered": not spec.optional and takes(spec, f"{label} 2"),
                "is_shared": spec.any_series,
            }
            for name, spec in inputs.items()
            if isinstance(spec, DrawnInput) and getattr(spec, "is_box", True)
            for stack in in_use(spec.on)
            for label in _labels_for(name, spec)
        ],
        "takes_regions": any(isinstance(e, RegionInput) and in_use(e.on) for e in inputs.values()),
        "matrices": [name for name, each in inputs.items() if isinstance(each, MatrixInput)],
        "clinical": [name for name, each in inputs.items() if isinstance(each, ClinicalInput)],
    }


def _fits(spec: StackInput, stack: Mapping[str, Any]) -> bool:
    """`placing.mismatch`, for a stack of an overview."""
    wanted = {name: getattr(spec, name) for name in ("plane", "tracer", "condition")}
    return stack["attenuation_corrected"] is not False and all(
        str(stack[name]).casefold() == each.casefold() for name, each in wanted.items() if each
    )


def _labels_for(name: str, spec: DrawnInput) -> list[str]:
    """The input's own name, if it takes that; or else the words of its patterns."""
    words = [name] if takes(spec, name) else [re.sub(r"[*?]", "", each) for each in spec.labels]
    return [each for each in dict.fromkeys(words) if each and takes(spec, each)]
