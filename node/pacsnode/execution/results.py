"""A run's findings on disk, from where they are encoded again, scored again or trained on."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom.sr.coding import Code

from pacsnode.imaging.geometry import Mask, bounding_box
from pacsnode.matching.job import Job
from pacsnode.sdk import (
    Case,
    Check,
    Findings,
    Measurement,
    Origin,
    Page,
    ParametricMap,
    Segment,
)

FORMAT = 1

_SCANNER = ("Manufacturer", "ManufacturerModelName")


def summarise(findings: Findings, case: Case, job: Job, model: str | None) -> dict[str, Any]:
    """A result as `runs --json` and `findings.json` show it."""
    modality = case.primary.modality if case.stacks else ""
    return {
        "analysis": {"name": job.analysis, "version": job.version, "parameters": job.parameters},
        "inputs": {
            name: {
                "role": stack.role,
                "modality": stack.modality,
                "series_uids": stack.series_uids,
                "unit": stack.unit,
                "tracer": stack.traits.tracer,
                "scanner": " ".join(stack.tags.text(each) for each in _SCANNER).strip(),
                "conversion": asdict(stack.conversion) if stack.conversion else None,
            }
            for name, stack in case.stacks.items()
        },
        "model": model,
        "phantom": case.is_phantom,
        "summary": list(findings.summary),
        "checks": [asdict(each) for each in findings.checks],
        "warnings": list(findings.warnings),
        "automatic": list(findings.automatic),
        "measurements": [
            {
                "name": each.name,
                "value": each.value,
                "unit": each.unit,
                "region": each.region,
                "modality": case.stacks[each.on].modality if each.on else modality,
                "headline": each.shown == "headline",
            }
            for each in findings.measurements
        ],
    }


def save(findings: Findings, case: Case, job: Job, folder: Path, model: str | None = None) -> None:
    folder.mkdir(exist_ok=True)
    arrays: dict[str, Any] = {f"data-{name}": each for name, each in findings.data.items()}
    for index, segment in enumerate(findings.segments):
        box = bounding_box(segment.mask)
        arrays[f"segment-{index}"] = segment.mask[box]
        arrays[f"corner-{index}"] = [each.start for each in box]
    arrays |= {f"map-{index}": each.values for index, each in enumerate(findings.maps)}
    np.savez_compressed(folder / "arrays.npz", allow_pickle=False, **arrays)
    for index, page in enumerate(findings.pages):
        (folder / f"figure-{index}.png").write_bytes(page.png)
    kept = {
        "format": FORMAT,
        "measurements": [_plain(each) for each in findings.measurements],
        "segments": [_plain(each) | {"origin": asdict(each.origin)} for each in findings.segments],
        "maps": [_plain(each) for each in findings.maps],
        "pages": [_plain(each) for each in findings.pages],
    }
    (folder / "findings.json").write_text(json.dumps(kept))
    (folder / "result.json").write_text(json.dumps(summarise(findings, case, job, model)))


def _plain(finding: Any) -> dict[str, Any]:
    """A finding's fields, less its arrays."""
    values = {field.name: getattr(finding, field.name) for field in fields(finding) if field.repr}
    return {
        key: value.item() if isinstance(value, np.generic) else value
        for key, value in values.items()
    }


def load(folder: Path, case: Case) -> Findings:
    kept = json.loads((folder / "findings.json").read_bytes())
    result = summary_in(folder)
    segments = []
    for each, part, (z, y, x) in cropped_segments(folder):
        mask = np.zeros((case.stacks.get(each["on"]) or case.primary).grid.shape, bool)
        mask[z:, y:, x:][tuple(map(slice, part.shape))] = part
        segment = Segment(mask=mask, **_coded(each, "kind", "category"))
        colour = each["colour"] and tuple(each["colour"])
        segments.append(replace(segment, origin=Origin(**each["origin"]), colour=colour))
    with np.load(folder / "arrays.npz") as arrays:
        maps = [
            ParametricMap(values=arrays[f"map-{index}"], **each)
            for index, each in enumerate(kept["maps"])
        ]
    return Findings(
        [Measurement(**_coded(each, "code", "derivation")) for each in kept["measurements"]],
        segments,
        maps,
        [
            Page(pixels=np.asarray(Image.open(folder / f"figure-{index}.png")), **each)
            for index, each in enumerate(kept["pages"])
        ],
        [Check(**each) for each in result["checks"]],
        result["summary"],
        result["warnings"],
        result["automatic"],
        load_data(folder),
    )


def cropped_segments(folder: Path) -> list[tuple[dict[str, Any], Mask, list[int]]]:
    """Each segment's fields, its mask within its bounding box, and that box's first voxel."""
    kept = json.loads((folder / "findings.json").read_bytes())["segments"]
    with np.load(folder / "arrays.npz") as arrays:
        return [
            (each, arrays[f"segment-{index}"], arrays[f"corner-{index}"].tolist())
            for index, each in enumerate(kept)
        ]


def summary_in(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "result.json").read_bytes()))


def measured_in(folder: Path) -> Path:
    """Where a run keeps its findings as they were before scoring."""
    return folder / "measured"


def load_data(folder: Path) -> dict[str, NDArray[Any]]:
    with np.load(folder / "arrays.npz") as arrays:
        return {n.removeprefix("data-"): arrays[n] for n in arrays if n.startswith("data-")}


def _coded(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return values | {key: Code(*values[key]) for key in keys if values[key]}


def by_name(measurements: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """A summary's values. Of several regions, the first headline one stands for the case."""
    values: dict[str, float] = {}
    for each in sorted(measurements, key=lambda each: not each["headline"]):
        values.setdefault(each["name"], each["value"])
    return values
