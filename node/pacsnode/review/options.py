"""What a person can choose, draw or enter for a profile in one study."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from pacsnode.imaging.stack import Traits
from pacsnode.matching.placing import mismatch
from pacsnode.matching.selection import takes
from pacsnode.plugins.profiles import Profile
from pacsnode.sdk.inputs import (
    ClinicalInput,
    DrawnInput,
    MatrixInput,
    RegionInput,
    StackInput,
)
from pacsnode.store.index.tables import Study


def of_profile(profile: Profile, study: Study) -> dict[str, Any]:
    inputs, own = profile.inputs, study.overview.get("stacks", [])
    stack_inputs = {name: each for name, each in inputs.items() if isinstance(each, StackInput)}

    def in_role(spec: StackInput) -> list[dict[str, Any]]:
        lent = study.overview.get("same_day_stacks", []) if spec.same_day else []
        return [each for each in own + lent if each["role"] in spec.roles]

    def in_use(name: str) -> list[dict[str, Any]]:
        spec, part = stack_inputs[name], study.choices.get("uses", {}).get(f"{profile.name}.{name}")
        chosen = [each for each in in_role(spec) if part in each["parts"]]
        fitting = [each for each in in_role(spec) if not mismatch(spec, _traits(each))]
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


def _traits(stack: Mapping[str, Any]) -> Traits:
    traits: dict[str, Any] = {each.name: stack.get(each.name) for each in fields(Traits)}
    return Traits(**traits)


def _labels_for(name: str, spec: DrawnInput) -> list[str]:
    """The input's own name, if it takes that; or its plain labels; or its patterns' words."""
    if takes(spec, name):
        return [name]
    plain = [each for each in spec.labels if not re.search(r"[*?]", each)]
    words = plain or [re.sub(r"[*?]", "", each) for each in spec.labels]
    return [each for each in dict.fromkeys(words) if each and takes(spec, each)]
