"""Radiomic features. This is the only package that touches pyradiomics."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
import scipy
import SimpleITK

from pacsnode.imaging.features.shortcuts import Extractor
from pacsnode.imaging.geometry import Grid, Mask, bounding_box
from pacsnode.imaging.stack import Volume
from pacsnode.problems import Refused

__all__ = ["ALL_CLASSES", "FeatureClass", "extract"]

FeatureClass = Literal["shape", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm"]
ALL_CLASSES: tuple[FeatureClass, ...] = get_args(FeatureClass)

_LEAST_SHEAR = 1e-3
"""Less than this comes from the rounding of positions, not from a tilted gantry."""


def extract(
    values: Volume,
    mask: Mask,
    grid: Grid,
    classes: Sequence[FeatureClass] = ALL_CLASSES,
    settings: Mapping[str, Any] | None = None,
    image_types: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, float]:
    """Compute features under pyradiomics' names. `settings` and `image_types` are pyradiomics' own.

    NaN in `values` marks voxels that were not imaged. They must lie outside the mask.
    """
    if not mask.any() or sum(part.stop - part.start > 1 for part in bounding_box(mask)) < 2:
        raise Refused("region_too_small", "It is a single voxel or a line of voxels.")
    for logger in ("radiomics", __name__):
        logging.getLogger(logger).setLevel(logging.ERROR)
    image, outline = grid.to_image(_without_holes(values, mask, grid)), grid.to_image(mask)
    settings = dict(settings or {})
    through = np.reshape(image.GetDirection(), (3, 3))[:, 2]
    shear = np.array([grid.down, grid.across]) @ through / (grid.normal @ through)
    if np.abs(shear).max() > _LEAST_SHEAR:
        settings["shear"] = shear.tolist()
        _set_upright(image, grid)
        _set_upright(outline, grid)
    extractor = Extractor(additionalInfo=False, **settings)
    extractor.disableAllFeatures()
    for name in classes:
        extractor.enableFeatureClassByName(name)
    if image_types:
        extractor.disableAllImageTypes()
        extractor.enableImageTypes(**image_types)
    try:
        with np.errstate(all="ignore"):  # a flat region has undefined features; they come as NaN
            features = extractor.execute(image, outline)
    except ValueError as error:  # how pyradiomics turns down a mask
        message = f"pyradiomics does not take it: {str(error).rstrip('.')}."
        raise Refused("region_too_small", message) from error
    return {name: float(np.real(value)) for name, value in features.items()}


def _without_holes(values: Volume, mask: Mask, grid: Grid) -> Volume:
    """Continue the image into what was not imaged, so that filters and resampling see no edge."""
    holes = ~np.isfinite(values)
    if not holes.any():
        return values
    if holes[mask].any():
        raise Refused("region_not_imaged", "Some of its voxels hold no measurement.")
    nearest = scipy.ndimage.distance_transform_edt(
        holes, grid.spacing_mm, return_distances=False, return_indices=True
    )
    return np.asarray(values[tuple(nearest)])


def _set_upright(image: SimpleITK.Image, grid: Grid) -> None:
    """Give tilted voxels their true volume, since pyradiomics takes every voxel for a cuboid."""
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetDirection(np.eye(3).ravel().tolist())
