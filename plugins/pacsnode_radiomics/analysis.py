"""One run measures every selected region of one series."""

from typing import Any, Self

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from pacsnode import sdk
from pacsnode.imaging import features
from pacsnode.sdk import codes
from pacsnode_radiomics import ibsi, intensity, phantom

_MOST_GREY_LEVELS = 1024
"""The co-occurrence matrices grow with the square of this."""


class Settings(sdk.Parameters):
    """How one modality's features are computed."""

    bin_width: float | None = Field(None, gt=0)
    bin_count: int | None = Field(None, ge=2, le=_MOST_GREY_LEVELS)
    resample_mm: float | None = Field(None, ge=0.25)
    classes: tuple[features.FeatureClass, ...] = features.ALL_CLASSES

    @model_validator(mode="after")
    def _one_kind_of_bin(self) -> Self:
        if self.bin_width and self.bin_count:
            raise ValueError("give bin_width or bin_count, not both")
        return self

    @model_serializer(mode="wrap")
    def _without_the_unused_bin(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unused = "bin_count" if self.bin_width else "bin_width"
        return {key: value for key, value in dump(self).items() if key != unused}


class Parameters(sdk.Parameters):
    pet: Settings = Settings(bin_width=0.25)
    ct: Settings = Settings(bin_width=25)
    mr: Settings = Settings(bin_count=32)
    """A count, since MR intensities have no unit that a width could be in."""
    max_feature_voxels: int = Field(500_000, ge=1)
    """A larger region gets its volume and statistics only."""

    @field_validator("pet", "ct", "mr")
    @classmethod
    def _usual_bins_unless_given(cls, settings: Settings, info: ValidationInfo) -> Settings:
        if settings.bin_width or settings.bin_count:
            return settings
        usual = cls.model_fields[str(info.field_name)].default
        bins = {"bin_width": usual.bin_width, "bin_count": usual.bin_count}
        return settings.model_copy(update=bins)


def measure(case: sdk.Case, parameters: Parameters) -> sdk.Findings:
    stack = case.stacks["image"]
    measurements: list[sdk.Measurement] = []
    segments, left_out, warnings = [], [], []
    for region in case.regions["regions"]:
        try:
            mask = region.on(stack.grid)
            box = _box(stack.grid, mask, region.label)
        except (sdk.Needs, sdk.Refused) as problem:
            left_out.append(problem)
            warnings.append(f"{region.label} was not measured. {problem}")
            continue
        values, inside, grid = stack.read(box), mask[box], stack.grid.crop(box)
        segments.append(sdk.Segment.of(region, mask))
        measurements += intensity.statistics(
            stack, values[inside], grid.volume_ml(inside), region.label
        )
        try:
            found = _features(values, inside, grid, stack.modality, parameters)
        except sdk.Refused as refusal:
            warnings.append(f"{region.label} has no radiomic features. {refusal}")
        else:
            unit = codes.unit_of(stack)
            measurements += [ibsi.coded(*each, unit, region.label) for each in found.items()]
    if not segments:
        raise left_out[0]
    return sdk.Findings(measurements, segments, warnings=warnings)


def _box(grid: sdk.Grid, mask: sdk.Mask, label: str) -> sdk.Box:
    if not mask.any():
        raise sdk.Refused(
            "empty_region", f"Region {label} holds the centre of no voxel.", "Draw it larger."
        )
    # With a slice to spare on each side, a gap just beside the region shows too.
    box = sdk.bounding_box(mask, margin=(1, 6, 6))
    if not grid.crop(box).is_even:
        raise sdk.Needs(
            "uneven_slices",
            f"The slices through region {label} are not evenly spaced.",
            "If slices are missing, send them.",
        )
    return box


def _features(
    values: sdk.Volume, mask: sdk.Mask, grid: sdk.Grid, modality: str, parameters: Parameters
) -> dict[str, float]:
    settings = {"PT": parameters.pet, "CT": parameters.ct, "MR": parameters.mr}[modality]
    if not settings.classes:
        return {}
    options: dict[str, object] = {}
    voxels = float(mask.sum())
    if settings.resample_mm:
        options["resampledPixelSpacing"] = [settings.resample_mm] * 3
        voxels = 1000 * grid.volume_ml(mask) / settings.resample_mm**3
    if voxels > parameters.max_feature_voxels:
        raise sdk.Refused(
            "region_too_large", f"It has {voxels:,.0f} voxels.", "Raise max_feature_voxels."
        )
    if width := settings.bin_width:
        options["binWidth"] = width
        levels = (values[mask].max() - values[mask].min()) / width
        if levels > _MOST_GREY_LEVELS:
            raise sdk.Refused(
                "too_many_levels", f"It spans {levels:,.0f} grey levels.", "Raise bin_width."
            )
    else:
        options["binCount"] = settings.bin_count
    return features.extract(values, mask, grid, settings.classes, options)


RADIOMICS = sdk.Analysis(
    name="radiomics",
    version="1.1.0",
    title="Region measurements and radiomics",
    inputs={
        "image": sdk.StackInput(
            roles=tuple(role for role in sdk.Role if not role.has_time),
            suv=True,
            each=True,
            starts_run=False,
        ),
        "regions": sdk.RegionInput(on="image", starts_run=True),
    },
    parameters=Parameters,
    measure=measure,
    phantom=phantom.pet_ct,
)
