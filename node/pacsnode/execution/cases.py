"""Opening a job's inputs as the case that an analysis gets."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from pacsnode.imaging.instances import read_instance
from pacsnode.imaging.pet import in_suv
from pacsnode.imaging.regions import Landmark, Region, RegionFile
from pacsnode.imaging.stack import Stack
from pacsnode.imaging.study import read_region_file, read_study
from pacsnode.imaging.vendors import VendorProfiles
from pacsnode.matching.job import BoundDrawing, BoundStack, Job
from pacsnode.matching.selection import Drawn
from pacsnode.problems import Failed
from pacsnode.sdk import Case


def open_case(job: Job, root: Path, vendors: VendorProfiles) -> Case:
    """Read the headers of a job's inputs, and of nothing else in the study."""

    @cache
    def contents(file: str, name: str) -> list[Drawn]:
        return read_region_file(RegionFile(root / file, name))

    def region(bound: BoundDrawing) -> Region:
        found = (each for each in contents(bound.file, bound.file_name) if isinstance(each, Region))
        outer = next(each for each in found if each.number == bound.number)
        if bound.inner:
            return outer.minus(region(bound.inner), bound.label)
        return replace(outer, label=bound.label)

    def landmark(bound: BoundDrawing) -> Landmark:
        found = (
            each for each in contents(bound.file, bound.file_name) if isinstance(each, Landmark)
        )
        return replace(
            next(each for each in found if each.number == bound.number), label=bound.label
        )

    binding = job.binding
    return Case(
        {name: open_stack(bound, root, vendors) for name, bound in binding.stacks.items()},
        {name: tuple(map(region, each)) for name, each in binding.regions.items()},
        {name: tuple(map(landmark, each)) for name, each in binding.landmarks.items()},
        binding.clinical,
        {name: np.array(rows) for name, rows in binding.matrices.items()},
        open_stack(binding.filed_with, root, vendors) if binding.filed_with else None,
    )


def open_stack(bound: BoundStack, root: Path, vendors: VendorProfiles) -> Stack:
    try:
        instances = [read_instance(root / name) for name in bound.files]
    except FileNotFoundError as error:
        raise Failed(
            "file_missing", f"{error.filename} is gone.", "Send the study again."
        ) from None
    for stack in read_study(instances, vendors, roles=bound.role_was_set).stacks:
        if (stack.id, stack.role) == (bound.id, bound.role):
            return in_suv(stack, bound.weight_kg) if bound.suv else stack
    raise Failed(
        "read_differently", "The vendor profiles have changed since the study was matched."
    )
