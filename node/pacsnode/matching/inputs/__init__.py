"""The kinds of input. Each module here is loaded, and its `InputKind` registers itself."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.matching.inputs.base import KINDS, InputOptions, JobFiles, inputs_of
from pacsnode.matching.job import Job
from pacsnode.plugins.profiles import Profile
from pacsnode.sdk import Case

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")


def open_case(job: Job, root: Path, vendors: VendorProfiles) -> Case:
    """Read the headers of a job's inputs, and of nothing else in the study."""
    files, opened = JobFiles(root, vendors), dict[str, Any]()
    for kind in sorted(KINDS.values(), key=lambda kind: not kind.comes_first):
        opened |= kind.open(job.binding, files)
    return Case(**opened)


def options_for(
    profile: Profile, overview: Mapping[str, Any], choices: Mapping[str, Any]
) -> dict[str, Any]:
    """List what a person can choose, draw or enter for a profile in one stored study."""
    options = InputOptions()
    for kind in inputs_of(profile):
        kind.add_options(options, overview, choices)
    return asdict(options)
