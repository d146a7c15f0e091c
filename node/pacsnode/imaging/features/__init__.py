"""Radiomic features. This is the only package that touches pyradiomics."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from pacsnode.imaging.features.shortcuts import Extractor
from pacsnode.imaging.geometry import Grid, Mask, bounding_box
from pacsnode.imaging.stack import Volume
from pacsnode.problems import Refused

FeatureClass = Literal["shape", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm"]
ALL_CLASSES: tuple[FeatureClass, ...] = get_args(FeatureClass)


def extract(
    values: Volume,
    mask: Mask,
    grid: Grid,
    classes: Sequence[FeatureClass] = ALL_CLASSES,
    settings: Mapping[str, Any] | None = None,
    image_types: Mapping[str, Mapping[str, Any]] | None = None,
) -> dict[str, float]:
    """Features under pyradiomics' names. `settings` and `image_types` are pyradiomics' own."""
    if not mask.any() or sum(part.stop - part.start > 1 for part in bounding_box(mask)) < 2:
        raise Refused("region_too_small", "It is a single voxel or a line of voxels.")
    for logger in ("radiomics", __name__):
        logging.getLogger(logger).setLevel(logging.ERROR)
    extractor = Extractor(additionalInfo=False, **(settings or {}))
    extractor.disableAllFeatures()
    for name in classes:
        extractor.enableFeatureClassByName(name)
    if image_types:
        extractor.disableAllImageTypes()
        extractor.enableImageTypes(**image_types)
    try:
        with np.errstate(all="ignore"):  # a flat region has undefined features; they come as NaN
            features = extractor.execute(grid.to_image(values), grid.to_image(mask))
    except ValueError as error:  # how pyradiomics turns down a mask
        message = f"pyradiomics does not take it: {str(error).rstrip('.')}."
        raise Refused("region_too_small", message) from error
    return {name: float(np.real(value)) for name, value in features.items()}
