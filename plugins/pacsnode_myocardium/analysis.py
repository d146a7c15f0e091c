"""The myocardium analysis from inputs to findings."""

from collections.abc import Iterator, Mapping

from pacsnode import cardiac, sdk
from pacsnode.cardiac import DENSITY_G_ML, MASS, aha, phantom
from pacsnode_myocardium import figures, wall


def measure(case: sdk.Case, parameters: cardiac.ContourParameters) -> sdk.Findings:
    """Contour the left ventricle, and measure its volume, mass and thickness by AHA segment."""
    ventricle = cardiac.left_ventricle(case, parameters)
    volumes_ml, thicknesses_mm = wall.volumes_ml(ventricle), wall.thicknesses_mm(ventricle)
    summary = []
    if absent := [str(number) for number in aha.NAMES if number not in volumes_ml]:
        summary.append(f"AHA segments that the contour does not cover: {', '.join(absent)}.")
    measurements = list(_by_segment(volumes_ml, thicknesses_mm))
    if cavity_ml := ventricle.grid.volume_ml(ventricle.cavity):
        measurements.insert(0, _volume(cavity_ml, "cavity", is_headline=True))
    contour = ventricle.findings() + ventricle.orientation.findings()
    return contour + sdk.Findings(
        measurements=measurements,
        pages=[figures.slices_page(ventricle), figures.wall_page(thicknesses_mm, volumes_ml)],
        summary=summary,
    )


def _by_segment(
    volumes_ml: Mapping[int, float], thicknesses_mm: Mapping[int, float]
) -> Iterator[sdk.Measurement]:
    for number, volume_ml in volumes_ml.items():
        region = aha.region(number)
        yield _volume(volume_ml, region)
        yield sdk.Measurement(
            "mass", DENSITY_G_ML * volume_ml, "g", region, title="Mass", code=MASS
        )
        if thickness_mm := thicknesses_mm.get(number):
            yield sdk.Measurement("thickness", thickness_mm, "mm", region, title="Wall thickness")


def _volume(value_ml: float, region: str, *, is_headline: bool = False) -> sdk.Measurement:
    return sdk.Measurement(
        "volume",
        value_ml,
        "ml",
        region,
        title="Volume",
        code=sdk.codes.VOLUME,
        shown="headline" if is_headline else "report",
    )


def fill(study: sdk.Phantom) -> None:
    """Write the cine of a random phantom heart."""
    phantom.write_cine(study, phantom.Heart.random(study.rng))


MYOCARDIUM = sdk.Analysis(
    name="myocardium",
    version="1.2.0",
    title="Left-ventricular myocardium",
    inputs=cardiac.INPUTS,
    parameters=cardiac.ContourParameters,
    measure=measure,
    phantom=fill,
)
