"""The Sunnybrook slices and their contours, and which patients may be used for what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from scipy import ndimage

HELD_OUT = (
    "SC-HF-I-01",
    "SC-HF-I-08",
    "SC-HF-NI-04",
    "SC-HF-NI-14",
    "SC-HYP-03",
    "SC-HYP-10",
    "SC-N-07",
)
"""For the reported accuracy only."""
VALIDATION = ("SC-HF-I-07", "SC-HYP-08", "SC-N-09")
"""For tuning."""
PIXEL_MM = 1.35
OUTLINE_PX = 0.55
"""The masks include their outline, which makes every radius this much too large."""
ONTO_IMAGE_PX = -0.6, -0.4
"""The mean shift, in rows and columns, that puts the training masks on their images."""

Plane = NDArray[np.float32]


@dataclass(frozen=True)
class Slice:
    image: Plane
    endocardium: Plane
    """Each pixel's depth inside the contour as it was drawn, in pixels; negative outside."""
    epicardium: Plane | None
    """Only drawn at end-diastole."""

    @property
    def outermost(self) -> Plane:
        """The epicardium if it was drawn, or else the endocardium."""
        return self.endocardium if self.epicardium is None else self.epicardium

    def cropped(self, side: int) -> "Slice":
        """Cut out a square around the cavity."""
        centre = np.argwhere(self.endocardium >= 0).mean(axis=0).round().astype(int)
        row, column = (centre - side // 2).clip(0, len(self.image) - side)
        box = np.s_[row : row + side, column : column + side]
        outer = None if self.epicardium is None else self.epicardium[box]
        return Slice(self.image[box], self.endocardium[box], outer)

    def with_contours_moved(self, shift_px: ArrayLike) -> "Slice":
        """Move the contours by so many rows and columns. The image stays."""
        inner, outer = (
            ndimage.shift(depth, shift_px, order=1, mode="nearest")
            for depth in (self.endocardium, self.outermost)
        )
        return Slice(self.image, inner, None if self.epicardium is None else outer)


def training_patients(folder: Path) -> list[Path]:
    names = {each.name for each in folder.iterdir() if each.is_dir()}
    return [folder / name for name in sorted(names - {*HELD_OUT, *VALIDATION})]


def read_patient(folder: Path) -> list[Slice]:
    """From base to apex."""
    slices = []
    for path in sorted(folder.glob("*-image.png")):
        image = np.asarray(Image.open(path).convert("L"), np.float32)
        both, cavity = (
            path.with_name(path.name.replace("image", kind)) for kind in ("label", "cavity")
        )
        labels = np.asarray(Image.open(both if both.exists() else cavity))
        outer = _depth(labels > 0) if both.exists() else None
        slices.append(Slice(image, _depth(labels == 1), outer))
    return slices


def _depth(mask: NDArray[np.bool_]) -> Plane:
    inside, outside = (ndimage.distance_transform_edt(each) for each in (mask, ~mask))
    depth = ndimage.gaussian_filter(np.where(mask, inside - 0.5, 0.5 - outside), 1)
    # Distances between pixel centres overstate depth on slanted edges, so the level is set by area.
    grown = np.count_nonzero(mask)
    radius = max(np.sqrt(grown / np.pi) - OUTLINE_PX, 0.6)
    level = np.sort(depth, axis=None)[-round(np.pi * radius**2)]
    return np.asarray(depth - level, np.float32)
