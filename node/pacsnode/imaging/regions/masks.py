"""Regions from NIfTI and NRRD label images."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pacsnode.imaging.geometry import Grid, bounding_box
from pacsnode.imaging.regions import raster
from pacsnode.imaging.regions.mask_files import (
    SAVE_AGAIN,
    SUFFIXES,
    LabelImage,
    mask_suffix,
    read_label_image,
)
from pacsnode.imaging.regions.raster import Raster
from pacsnode.imaging.regions.region import Contents, Origin, Region, RegionFile, Source
from pacsnode.problems import Reason, Refused

__all__ = ["SUFFIXES", "mask_suffix", "read_mask"]

_MOST_LABELS = 200
_FEW_LABELS = 8
_ROUNDING = 0.01
"""How far from a whole number a label may be. A writer that scales its values rounds them."""
_UNDECLARED = Reason("undeclared_segment", "No segment in the file's header has this value.")


@dataclass(frozen=True)
class _Label:
    name: str
    layer: int
    stored: list[float]
    """The stored values that mean this label."""


def read_mask(file: RegionFile) -> Contents:
    """Return a region for each label. It has 3D Slicer's name, or else the name of the file."""
    image, found = read_label_image(file), Contents()
    labels = _slicer_segments(file.name, image)
    if labels:
        found.left_out.extend((name, _UNDECLARED) for name in _undeclared(image, labels))
    source = Source(file.path, file.name, grid=image.grid)
    origin = Origin("unknown", program=file.name)
    for number, label in enumerate(labels or _labels(file.name, image), start=1):
        rasterise = partial(_rasterise, file.name, image, label)
        found.drawings.append(Region(label.name, number, source, "", origin, rasterise))
    return found


def _rasterise(name: str, image: LabelImage, label: _Label, target: Grid) -> Raster:
    own, values = image.grid, image.layers[..., label.layer]
    _check_geometry_was_kept(name, own, target)
    mask = values == label.stored[0] if len(label.stored) == 1 else np.isin(values, label.stored)
    return raster.resample(mask, own, own.spacing_mm[0], target)


def _check_geometry_was_kept(name: str, own: Grid, target: Grid) -> None:
    """Refuse a mask that has the voxels of the images, but a header that puts them elsewhere.

    Many programs ignore a gantry tilt or uneven gaps, and a script may write no position at all.
    """
    if sorted(own.shape) != sorted(target.shape):
        return
    corners = [
        (0, 0),
        (0, target.columns - 1),
        (target.rows - 1, 0),
        np.subtract(target.shape[1:], 1),
    ]
    index = own.to_index(
        target.to_patient([[(k, *corner) for corner in corners] for k in range(target.shape[0])])
    )
    at_edge = np.minimum(np.abs(index), np.abs(index - np.subtract(own.shape, 1))).max(axis=-1)
    steps = np.abs(np.diff(np.rint(index), axis=0)).sum(axis=-1)
    if (at_edge[[0, -1]] <= 0.5).all() and (steps == 1).all():
        return
    shares_a_slice = (at_edge[[0, -1]] < 0.1).all(axis=1).any()
    is_blank = own.spacing_mm == (1, 1, 1) and not own.origins_mm[0].any()
    if shares_a_slice or is_blank:
        cause = "no real position" if is_blank else "another tilt or spacing of the slices"
        raise Refused(
            "bad_region",
            f"{name} has as many voxels as the images, but its header gives {cause}.",
            "Save it with the positions of the images, or export it as an RTSTRUCT or a SEG.",
        )


def _slicer_segments(name: str, image: LabelImage) -> list[_Label]:
    matches = (re.match(r"Segment(\d+)_", key) for key in image.fields)
    labels = []
    for number in sorted({int(match[1]) for match in matches if match}):
        label = image.fields.get(f"Segment{number}_Name") or f"Segment {number + 1}"
        layer = image.fields.get(f"Segment{number}_Layer", str(number))
        value = image.fields.get(f"Segment{number}_LabelValue", "1")
        if not (layer.isdecimal() and value.isdecimal()):
            raise Refused("bad_region", f"Segment {label} has no layer or value.", SAVE_AGAIN)
        if int(layer) >= image.layers.shape[-1]:
            raise Refused("bad_region", f"{name} names a layer that it lacks.", SAVE_AGAIN)
        labels.append(_Label(label, int(layer), [int(value)]))
    return labels


def _undeclared(image: LabelImage, labels: list[_Label]) -> list[str]:
    declared = {(label.layer, label.stored[0]) for label in labels}
    return [
        f"label {value:g}"
        for at, layer in enumerate(np.moveaxis(image.layers, -1, 0))
        for value in np.unique(layer[layer != 0])[:_MOST_LABELS]
        if (at, value) not in declared
    ]


def _labels(name: str, image: LabelImage) -> list[_Label]:
    layers = image.layers
    stored = np.unique(layers if image.intercept else layers[layers != 0])
    values = stored.astype(float) * image.slope + image.intercept
    whole = np.rint(values)
    labels = np.unique(whole[whole != 0])
    is_whole = np.isfinite(values).all() and (np.abs(values - whole) <= _ROUNDING).all()
    if is_whole and not len(labels):
        raise Refused(
            "bad_region", f"{name} marks no voxel.", "Check that the right file was saved."
        )
    if (
        layers.shape[-1] > 1
        or not is_whole
        or labels[0] < 0
        or len(labels) > _MOST_LABELS
        or (len(labels) > _FEW_LABELS and _is_graded(layers[..., 0], stored[whole != 0]))
    ):
        raise Refused(
            "bad_region",
            f"{name} has {len(values):,} values from {values.min():g} to {values.max():g}: "
            "it is an image or a probability map, not a mask.",
            "Give the mask, with a whole number for each region.",
        )
    stem = name[: -len(str(mask_suffix(name)))]
    return [
        _Label(stem if len(labels) == 1 else f"{stem}_{label:g}", 0, list(stored[whole == label]))
        for label in labels
    ]


def _is_graded(values: NDArray[Any], marking: NDArray[Any]) -> bool:
    """Tell whether most values form no solid patch, as the levels of a blurred edge do not."""
    marked = (values >= marking.min()) & (values <= marking.max())
    box = bounding_box(marked)
    values, marked = values[box], marked[box]
    same, touching = np.zeros((2, len(marking)))
    for axis in range(3):
        along, inside = np.moveaxis(values, axis, 0), np.moveaxis(marked, axis, 0)
        pairs = inside[:-1] & inside[1:]
        first, second = along[:-1][pairs], along[1:][pairs]
        which = np.searchsorted(marking, first)
        touching += np.bincount(which, minlength=len(marking))
        same += np.bincount(which[first == second], minlength=len(marking))
    return bool(np.mean(same < touching / 3) > 0.5)
