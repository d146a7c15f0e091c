"""Measured findings as training takes them, which needs none of the images."""

from pathlib import Path
from typing import Any

from pacsnode.execution import results
from pacsnode.sdk import Sample


def load_sample(folder: Path, **known: Any) -> tuple[Sample, dict[str, float]]:
    """Read measured findings as a sample, with its headline values for the model's card."""
    result = results.summary_in(folder)
    values: dict[str, dict[str, float]] = {}
    for row in result["measurements"]:
        values.setdefault(row["region"], {})[row["name"]] = row["value"]
    inputs = list(result["inputs"].values())
    sample = Sample(
        measurements=values,
        data=results.load_data(folder),
        scanner=inputs[0]["scanner"] if inputs else "none (imported matrices)",
        tracer=next((stack["tracer"] for stack in inputs if stack["tracer"]), None),
        is_phantom=result["phantom"],
        **known,
    )
    return sample, results.by_name(row for row in result["measurements"] if row["headline"])
