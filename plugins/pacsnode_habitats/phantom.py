"""A synthetic PET/MR study: each series on its own grid, and shifted by its own breath-hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy

from pacsnode import sdk
from pacsnode.cardiac import aha
from pacsnode.cardiac.phantom import Heart, Tissue
from pacsnode.sdk.phantom import Series
from pacsnode_habitats import accuracy
from pacsnode_habitats.settings import MODALITIES

# By tissue: air, lung, fat, muscle, liver, myocardium, cavity, RV wall, RV blood, atrium.
_SIGNALS = {
    "t1": (0, 500, 380, 1150, 800, 1200, 1850, 1220, 1830, 1850),
    "t2": (0, 20, 110, 33, 34, 43, 130, 44, 120, 130),
    "lge": (0, 30, 520, 150, 260, 70, 400, 90, 390, 400),
    "pet": (0, 0.4, 0.3, 0.7, 2.4, 1.0, 1.7, 1.0, 1.7, 1.7),  # uptake in the wall is suppressed
}
_LESIONS = {"t1": 1480, "t2": 62, "lge": 480, "pet": 7}
_SYSTOLE = 0.6
_NOISES = {"t1": 25, "t2": 1.5, "lge": 12, "pet": 0.25}


@dataclass(frozen=True)
class Lesion:
    """A sector of the wall that is high in some modalities."""

    modalities: tuple[str, ...]
    angle_deg: float
    """It counts from the insertion: 60 is mid-septum, and 240 the middle of the lateral wall."""
    levels: tuple[float, float] = (0.05, 0.62)
    width_deg: float = 80
    values: Mapping[str, float] = field(default_factory=dict)
    """These replace a typical lesion's values, by modality."""

    def holds(self, heart: Heart, points_mm: sdk.Floats) -> sdk.Mask:
        """Mark the points that lie in the lesion's sector."""
        level = heart.axes.level(points_mm)
        turn = (heart.axes.angle_deg(points_mm) - self.angle_deg + 180) % 360 - 180
        return np.asarray(
            (level >= self.levels[0])
            & (level <= self.levels[1])
            & (abs(turn) <= self.width_deg / 2)
        )


def patient(phantom: sdk.Phantom) -> None:
    """Write a random patient with a contour, and with the true segments as assessments."""
    rng = phantom.rng
    kinds = (("lge", "t1"), ("pet",), ("t2", "pet"))
    lesions = [
        Lesion(modalities, rng.uniform(0, 360))
        for modalities, chance in zip(kinds, (0.8, 0.6, 0.3), strict=True)
        if rng.random() < chance
    ]
    heart = Heart.random(rng)
    lge = write_study(phantom, heart, lesions)
    grid = lge.grid
    labels = heart.labels(grid)
    phantom.regions(
        lge, {"myocardium": labels == Tissue.MYOCARDIUM, "cavity": labels == Tissue.CAVITY}
    )
    points = grid.all_points_mm()[labels == Tissue.MYOCARDIUM]
    segments = aha.segments_at(points, heart.axes)
    for name in MODALITIES:
        own = [lesion.holds(heart, points) for lesion in lesions if name in lesion.modalities]
        hit = np.any([np.zeros(len(points), bool), *own], axis=0)
        for number in np.unique(segments):
            is_high = hit[segments == number].mean() >= accuracy.SEGMENT_SHARE
            phantom.outcomes[f"aha_{number}_{name}"] = int(is_high)


def write_study(
    phantom: sdk.Phantom,
    heart: Heart,
    lesions: Sequence[Lesion],
    tesla: float = 3,
    systolic: Sequence[str] = (),
) -> Series:
    """Write the four modalities, and give the LGE. The maps cover three of its ten slices.

    The modalities in `systolic` show the heart late in its contraction.
    """
    rng = phantom.rng
    slices = heart.short_axis((10, 100, 100), (10, 1.5, 1.5))
    level = 0.5 - 5 / heart.length_mm  # of one of those slices

    def three(pixel_mm: float, rotation_deg: float, flipped: bool) -> sdk.Grid:
        side = round(160 / pixel_mm)
        grid = heart.short_axis(
            (3, side, side), (30, pixel_mm, pixel_mm), rotation_deg, flipped=flipped, level=level
        )
        return replace(grid, thickness_mm=8)

    def image(name: str, grid: sdk.Grid, shift_mm: float, blur_mm: float) -> sdk.Floats:
        turn = rng.uniform(0, 2 * np.pi)
        points = grid.all_points_mm() - shift_mm * (
            np.cos(turn) * slices.across + np.sin(turn) * slices.down
        )
        labels = heart.tissue_at(points, _SYSTOLE if name in systolic else 0)
        signal = np.array(_SIGNALS[name], float)
        signal[Tissue.MYOCARDIUM] *= rng.normal(1, 0.015)
        values = signal[labels]
        for lesion in lesions:
            if name in lesion.modalities:
                inside = (labels == Tissue.MYOCARDIUM) & lesion.holds(heart, points)
                values[inside] = lesion.values.get(name, _LESIONS[name])
        noisy = values + rng.normal(0, _NOISES[name], values.shape)
        return np.asarray(
            scipy.ndimage.gaussian_filter(noisy, blur_mm / 2.355 / np.array(grid.spacing_mm)).clip(
                0
            )
        )

    chest = sdk.Grid.regular((44, 56, 56), (3, 3, 3))
    phantom.pet(image("pet", chest, 2, 6), chest)
    for name, role, grid in (
        ("t1", sdk.Role.T1_MAP, three(1.4, 30, False)),
        ("t2", sdk.Role.T2_MAP, three(1.8, 90, True)),
    ):
        phantom.mr(image(name, grid, 5, 2), grid, role, tesla)
    return phantom.mr(image("lge", slices, 0, 2), slices, sdk.Role.LGE, tesla)
