"""Pixels that only fill an image up to a rectangle, and hold no measurement (PS3.3 C.7.5.1.1.2)."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from pacsnode.imaging.geometry import Mask
from pacsnode.imaging.tags import Tags

_KINDS = "", "Float", "DoubleFloat"
_FAR_BELOW_AIR_HU = -1400
"""Scanners pad with -1500, -2000, -2048 or -3024 HU. The noise of air does not reach this."""
_FEWEST_EDGE_PIXELS = 4
"""A streak from metal can be as dark as padding, but its values differ from each other."""


def declares_padding(tags: Tags) -> bool:
    """Tell whether an image names a padding value."""
    return any(f"{kind}PixelPaddingValue" in tags for kind in _KINDS)


def padding_in(stored: NDArray[Any], tags: Tags, *, zero_is_a_value: bool = True) -> Mask:
    """Find the padding among the stored values of one image.

    Some scanners name 0 as the padding although air or nulled tissue is stored as 0 too. Such
    pixels count as padding only where they are connected to the edge of the image.
    """
    declared = [
        value
        for kind in _KINDS
        for keyword in (f"{kind}PixelPaddingValue", f"{kind}PixelPaddingRangeLimit")
        for value in tags.numbers(keyword)
    ]
    if not declared:
        return np.zeros(stored.shape, bool)
    ambiguous = [0.0] if zero_is_a_value else []
    if stored.dtype.kind != "f":
        # The attribute is often written as unsigned for signed pixels, or the other way round.
        declared = [_wrapped(value, 16, stored) for value in declared]
        bits = min(tags.count("BitsStored") or 16, 16)
        if len(declared) == 1 and _wrapped(declared[0], bits, stored) != declared[0]:
            # The unused bits are cut from the pixels, which leaves a value that tissue can have.
            declared = ambiguous = [_wrapped(declared[0], bits, stored)]
    padding = np.asarray((stored >= min(declared)) & (stored <= max(declared)))
    if ambiguous and min(declared) <= ambiguous[0] <= max(declared):
        padding &= (stored != ambiguous[0]) | _connected_to_edge(padding)
    return padding


def undeclared_padding_in(stored: NDArray[Any], slope: float, intercept: float) -> Mask:
    """Find the padding of a CT image by its look: one value far below air, from the edge inwards.

    Converters and anonymisers often drop the attribute that names it.
    """
    edge = np.concatenate([stored[0], stored[-1], stored[1:-1, 0], stored[1:-1, -1]])
    is_low = edge.astype(float) * slope + intercept < _FAR_BELOW_AIR_HU
    values, counts = np.unique(edge[is_low], return_counts=True)
    constants = values[counts >= _FEWEST_EDGE_PIXELS]
    if not len(constants):
        return np.zeros(stored.shape, bool)
    return _connected_to_edge(np.isin(stored, constants, kind="sort"))


def _connected_to_edge(pixels: Mask) -> Mask:
    patches, _ = scipy.ndimage.label(np.pad(pixels, 1, constant_values=True))
    return np.asarray(patches[1:-1, 1:-1] == patches[0, 0])


def _wrapped(value: float, bits: int, stored: NDArray[Any]) -> float:
    lowest = -(1 << (bits - 1)) if stored.dtype.kind == "i" else 0
    return (value - lowest) % (1 << bits) + lowest
