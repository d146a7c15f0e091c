"""MACE from inputs to findings."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from pacsnode import sdk
from pacsnode_mace.flow import imported_matrices, perfusion, quality, rate_pressure, scan, supplied
from pacsnode_mace.flow.imported_matrices import MatrixLayout
from pacsnode_mace.flow.ventricle import SuppliedAnatomy
from pacsnode_mace.modelling import training
from pacsnode_mace.modelling.settings import Training
from pacsnode_mace.polar import FlowMaps
from pacsnode_mace.report import pet_findings, polar_page, quantities
from pacsnode_mace.risk import scoring
from pacsnode_mace.simulation import flow_validation, phantom, risk_validation

_STATES: tuple[Literal["stress", "rest"], ...] = ("stress", "rest")


class Parameters(sdk.Parameters):
    """The parameters of a run."""

    imported: MatrixLayout | None = None
    """How to read flow matrices from another program."""


def measure(case: sdk.Case, parameters: Parameters) -> sdk.Findings:
    """Give flow and reserve from a stress and a rest scan, or from imported matrices."""
    product = rate_pressure.product(case)
    if case.matrices:
        return _from_matrices(case, imported_matrices.flow_maps(case, parameters.imported), product)

    for state in _STATES:
        scan.check(case.stacks[state])
    if case.stacks["stress"].id == case.stacks["rest"].id:
        raise sdk.Refused("same_series", "The stress and the rest series are the same.")
    drawn: dict[str, SuppliedAnatomy] = {state: supplied.read(case, state) for state in _STATES}
    scans = _quantify(case, drawn)
    measured = FlowMaps(scans["stress"].flow, scans["rest"].flow, is_corrected=False)
    maps, correction = rate_pressure.correct(measured, product)
    shown = quantities.quantities_of(maps)
    on_images = pet_findings.describe(case, scans, drawn, shown)
    polar = sdk.Findings(pages=[polar_page.page(shown)], checks=[quality.not_swapped(measured)])
    flows = _flow_findings(maps, correction, *on_images.summary)
    return flows + polar + replace(on_images, summary=[])


def _from_matrices(case: sdk.Case, given: FlowMaps, product: float | None) -> sdk.Findings:
    maps, correction = rate_pressure.correct(given, product)
    # Matrices without a study are only trained on, and drawing would take most of their time.
    pages = [polar_page.page(quantities.quantities_of(maps))] if case.filed_with else []
    checks = [quality.not_swapped(given), imported_matrices.reserve_check(given)]
    findings = _flow_findings(maps, f"Flows were imported from {maps.program}.", correction)
    return findings + sdk.Findings(pages=pages, checks=checks)


def _quantify(case: sdk.Case, drawn: dict[str, SuppliedAnatomy]) -> dict[str, perfusion.Perfusion]:
    """Read the scans in turn, and quantify them side by side."""
    jobs, scans = {}, {}
    with ThreadPoolExecutor(len(drawn)) as pool:
        for state, anatomy in drawn.items():
            pet = case.stacks[state]
            with _naming(pet):
                jobs[state] = pool.submit(perfusion.quantify, scan.read(pet), anatomy)
        for state, job in jobs.items():
            with _naming(case.stacks[state]):
                scans[state] = job.result()
    return scans


@contextmanager
def _naming(pet: sdk.Stack) -> Iterator[None]:
    try:
        yield
    except sdk.Refused as problem:
        reason = problem.reason
        message = f"Cannot use {pet.name}. {reason.message}"
        raise sdk.Refused(reason.code, message, reason.action) from None


def _flow_findings(maps: FlowMaps, *notes: str) -> sdk.Findings:
    """Give the flows with one paragraph, which leaves page 1 room for a score and warnings."""
    measurements = quantities.measurements(quantities.quantities_of(maps))
    paragraph = " ".join([quantities.reserve_sentence(maps), *notes])
    return sdk.Findings(measurements, summary=[paragraph], data=maps.to_data())


def validate(seed: int) -> Iterator[sdk.Section]:
    """Validate the flows on phantoms, and then the risk models on simulated cohorts."""
    yield from flow_validation.sections(seed)
    yield from risk_validation.sections(seed)


MACE = sdk.Analysis(
    name="mace",
    version="1.1.0",
    title="Myocardial blood flow and cardiac risk (Rb-82 PET)",
    inputs={
        **{
            state: sdk.StackInput(
                roles=(sdk.Role.DYNAMIC_PET,), tracer=scan.TRACER, condition=state, same_day=True
            )
            for state in _STATES
        },
        **imported_matrices.INPUTS,
        **supplied.inputs("stress"),
        **supplied.inputs("rest"),
        **rate_pressure.INPUTS,
    },
    parameters=Parameters,
    measure=measure,
    score=scoring.score,
    train=training.train,
    training=Training,
    phantom=phantom.fill,
    validate=validate,
)
