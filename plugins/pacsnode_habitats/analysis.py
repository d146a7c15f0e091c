"""Habitats from inputs to findings, with and without an atlas."""

import numpy as np
import scipy

from pacsnode import cardiac, sdk
from pacsnode.cardiac import aha
from pacsnode.learning.novelty import Novelty
from pacsnode_habitats import (
    abnormality,
    alignment,
    figures,
    map_checks,
    phantom,
    report,
    supervoxels,
    training,
    validation,
)
from pacsnode_habitats.atlas import Atlas
from pacsnode_habitats.patient import Patient
from pacsnode_habitats.settings import MODALITIES, TITLES, Parameters, Training

_LEAST_VOXELS = 100
_MOST_EXCLUDED = 0.3
_DIFFUSE = {
    "lge": "Most of the wall is brighter on LGE than the blood. Enhancement is judged against the "
    "wall itself, so only peaks above this diffuse enhancement can count as high.",
    "pet": "Most of the wall has more FDG than the blood. Uptake is judged against the wall "
    "itself, so only peaks above this diffuse uptake can count as high.",
}


def measure(case: sdk.Case, parameters: Parameters) -> sdk.Findings:
    """Align the images, divide the wall into supervoxels, and judge T1 and T2 by their limits."""
    limits = parameters.limits[map_checks.field_strength(case, parameters)]
    heart, grid = alignment.align(case, parameters), case.primary.grid
    segments = heart.segments * heart.measured
    wall = segments > 0
    if np.count_nonzero(wall) < _LEAST_VOXELS:
        raise sdk.Refused(
            "no_overlap",
            "T1, T2, LGE and PET were measured together in almost none of the myocardium.",
            "The maps must lie on the same slices.",
        )
    warnings = map_checks.check_maps(case, heart.images[:, wall], limits)
    if _is_diffuse(heart.images[MODALITIES.index("pet")], wall):
        warnings.append(_DIFFUSE["pet"])
    slices, settings = wall.any(axis=(1, 2)), parameters.supervoxels
    part = heart.images[:, slices], wall[slices], grid.spacing_mm, settings
    divided, more = supervoxels.divide(*part).plausible(limits), supervoxels.augmented(*part)
    if not len(divided.values):
        raise sdk.Refused("no_supervoxels", "No supervoxel of the wall has a plausible T1 and T2.")
    labels = np.full(wall.shape, -1, np.int32)
    labels[slices] = divided.labels
    patient = Patient(
        np.array([span.start for span in heart.box]),
        heart.images,
        segments,
        labels,
        divided.values,
        more[supervoxels.is_plausible(more, limits)],
        np.array([[ranges.normal, ranges.plausible] for ranges in (limits.t1, limits.t2)]),
    )
    own = sdk.Findings(
        _medians(patient, sdk.codes.unit_of(case.stacks["pet"])),
        warnings=warnings,
        data=patient.to_data(),
    )
    high = abnormality.above_normal(patient.values, limits)
    origin = report.derived_origin(case, heart.findings)
    described = report.describe(patient, grid, high, origin, scored=False)
    return own + described + _coverage(patient, heart, grid, origin) + heart.findings


def _is_diffuse(image: sdk.Floats, wall: sdk.Mask) -> bool:
    """Tell whether most of the wall is brighter than blood.

    LGE and PET are judged against the patient's own wall, so most of it must be quiet.
    """
    blood = np.array([scipy.ndimage.binary_fill_holes(plane) for plane in wall]) & ~wall
    baseline = np.percentile(image[wall], supervoxels.BASELINE_PERCENTILE)
    return bool(blood.any() and baseline > np.median(image[blood]))


def _medians(patient: Patient, pet_unit: str) -> list[sdk.Measurement]:
    used = (patient.labels >= 0) & supervoxels.core_of(patient.segments > 0)
    regions = {"global": used}
    regions |= {
        aha.region(number): used & (patient.segments == number)
        for number in np.unique(patient.segments[used])
    }
    units = "ms", "ms", sdk.codes.ARBITRARY, pet_unit
    return [
        sdk.Measurement(
            name,
            float(np.median(image[mask])),
            unit,
            region,
            title=title,
            derivation=sdk.codes.MEDIAN,
            shown="headline" if region == "global" and unit == "ms" else "report",
            on=name,
        )
        for region, mask in regions.items()
        for name, title, unit, image in zip(MODALITIES, TITLES, units, patient.images, strict=True)
    ]


def _coverage(
    patient: Patient, heart: alignment.AlignedHeart, grid: sdk.Grid, origin: sdk.Origin
) -> sdk.Findings:
    wall = patient.segments > 0
    excluded = wall & (patient.labels < 0)
    coverage, share = wall.sum() / np.count_nonzero(heart.segments), excluded.sum() / wall.sum()
    left_out = f"{share:.0%} of that was left out for an implausible T1 or T2."
    colour = sdk.drawing.rgb(figures.EXCLUDED)
    mask = patient.on_grid(excluded, grid, False)
    return sdk.Findings(
        [
            sdk.Measurement("coverage", coverage, "1", "global"),
            sdk.Measurement("excluded_fraction", share, "1", "global"),
        ],
        [sdk.Segment("excluded", mask, origin=origin, colour=colour, pictured=False)]
        if share
        else [],
        checks=[
            sdk.Check(
                "plausible_wall", share <= _MOST_EXCLUDED, left_out.replace("that", "the wall")
            )
        ],
        summary=[f"All four modalities cover {coverage:.0%} of the myocardium; {left_out}"],
    )


def score(case: sdk.Case, findings: sdk.Findings, model: sdk.Model) -> sdk.Findings:
    """Assign the supervoxels to an atlas's habitats, and judge all four modalities by them."""
    patient, atlas, grid = Patient.from_data(findings.data), Atlas.load(model), case.primary.grid
    if patient.limits != atlas.limits:
        return findings + sdk.Findings(
            warnings=["No score: the atlas is of another field strength."]
        )
    if objection := Novelty.model_validate(model.values["novelty"]).objection(patient.position):
        return findings + sdk.Findings(warnings=[objection])
    assigned = atlas.assign(patient.values)
    maps = [
        sdk.ParametricMap(
            f"score_{name}",
            patient.on_grid(patient.painted(scores.astype(np.float32), np.nan), grid, np.nan),
            "1",
            title=f"{title} abnormality score",
        )
        for name, title, scores in zip(
            MODALITIES, TITLES, atlas.habitats.scores[assigned].T, strict=True
        )
    ]
    high, origin = atlas.is_high(patient.values, assigned), report.derived_origin(case, findings)
    described = report.describe(patient, grid, high, origin, scored=True)
    relative = ["T1 and T2 are judged against this patient's own wall, which hides diffuse change."]
    diffuse = [
        sdk.Check(f"focal_{name}", False, message)
        for name, message in _DIFFUSE.items()
        if _is_diffuse(patient.images[MODALITIES.index(name)], patient.segments > 0)
    ]
    own = sdk.Findings(
        maps=maps, checks=diffuse, warnings=relative if atlas.settings.relative else []
    )
    return described + report.without_description(findings) + own


def _map(role: sdk.Role) -> sdk.StackInput:
    return sdk.StackInput(roles=(role,), plane="short_axis")


HABITATS = sdk.Analysis(
    name="habitats",
    version="1.2.0",
    title="Cardiac PET/MR habitats",
    inputs={
        "lge": sdk.StackInput(
            roles=(sdk.Role.LGE,), plane="short_axis", variant="psir", starts_run=False
        ),
        "t1": _map(sdk.Role.T1_MAP),
        "t2": _map(sdk.Role.T2_MAP),
        "pet": sdk.StackInput(
            roles=(sdk.Role.STATIC_PET,), tracer="FDG", suv=True, starts_run=False
        ),
        "cine": cardiac.INPUTS["cine"].model_copy(update={"starts_run": False}),
        "contours": cardiac.INPUTS["contours"],
        "lge_contours": cardiac.INPUTS["contours"].model_copy(
            update={"on": "lge", "instead_of": "cine"}
        ),
        "rv_insertion": cardiac.INPUTS["rv_insertion"].model_copy(update={"on": "lge"}),
    },
    parameters=Parameters,
    measure=measure,
    score=score,
    train=training.train,
    training=Training,
    phantom=phantom.patient,
    validate=validation.validate,
)
