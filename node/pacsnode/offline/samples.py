"""Measured findings as training takes them, which needs none of the images."""

from pathlib import Path
from typing import Any

from pacsnode.execution import results
from pacsnode.sdk import Sample


def load_sample(folder: Path, **known: Any) -> tuple[Sample, dict[str, float]]:
    """The sample, and its headline values for the model's card."""
    result = results.summary_in(folder)
    values: dict[str, dict[str, float]] = {}
    for each in result["measurements"]:
        values.setdefault(each["region"], {})[each["name"]] = each["value"]
    inputs = list(result["inputs"].values())
    sample = Sample(
        measurements=values,
        data=results.load_data(folder),
        scanner=inputs[0]["scanner"] if inputs else "none (imported matrices)",
        tracer=next((each["tracer"] for each in inputs if each["tracer"]), None),
        is_phantom=result["phantom"],
        **known,
    )
    return sample, results.by_name(each for each in result["measurements"] if each["headline"])
