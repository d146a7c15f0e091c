"""Random crops that look as if they came from other scanners, views and patients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from training import synthetic
from training.fields import CROP, chance, field, share_inside, turned_axes, uniform
from training.sunnybrook import Slice

_FAR_PX = 18  # no wall is this thick, so what lies beyond is background even if none was drawn
_OUTSIDE_PX = 100  # added to stored depths, so that the zeros around an image are far outside


@dataclass(frozen=True)
class Batch:
    images: Tensor
    cavity: Tensor
    """The share of each pixel that is inside the endocardium."""
    ventricle: Tensor
    """Likewise for the epicardium."""
    known: Tensor
    """Where `ventricle` is known."""


class Crops:
    """A source of batches, which mix real slices with synthetic ones."""

    def __init__(self, slices: Sequence[Slice]) -> None:
        planes, centres, radii = [], [], []
        for each in slices:
            depths = each.endocardium, each.outermost
            planes.append(
                [each.image / np.percentile(each.image, 99), *np.add(depths, _OUTSIDE_PX)]
            )
            centre = np.argwhere(each.endocardium >= 0).mean(axis=0)[::-1]
            centres.append((2 * centre + 1) / len(each.image) - 1)
            radii.append([math.sqrt((depth >= 0).sum() / math.pi) for depth in depths])
        self.planes = torch.tensor(np.array(planes), dtype=torch.float32)
        self.centres = torch.tensor(np.array(centres), dtype=torch.float32)
        self.radii_px = torch.tensor(radii)
        self.has_wall = torch.tensor([each.epicardium is not None for each in slices])

    def draw(self, real: int, drawn: int) -> Batch:
        """Draw a batch with so many real slices, followed by so many synthetic ones."""
        chosen = torch.multinomial(1 + 1.0 * self.has_wall, real)
        image, inner, outer = self._sample(chosen, anywhere=0.12)
        has_wall = self.has_wall[chosen].view(-1, 1, 1, 1)
        image = torch.where(has_wall, _repainted(image, inner, outer), image)
        cavity = share_inside(inner)
        ventricle = torch.where(has_wall, share_inside(outer.maximum(inner)), (inner > -1).float())
        known = (has_wall | (inner < -_FAR_PX) | (inner > -1)).float()

        around, heart, _ = self._sample(torch.randint(len(self.planes), (drawn,)), anywhere=1)
        made = *synthetic.draw(around * (heart < -_FAR_PX)), torch.ones_like(around)
        image, cavity, ventricle, known = (
            torch.cat(pair) for pair in zip((image, cavity, ventricle, known), made, strict=True)
        )
        image = _other_scanner(image)
        if torch.rand(()) < 0.15:
            image[-1], cavity[-1], ventricle[-1] = synthetic.no_anatomy(), 0, 0
        return Batch(image, cavity, ventricle, known)

    def _sample(self, chosen: Tensor, anywhere: float) -> tuple[Tensor, Tensor, Tensor]:
        """Cut crops with any rotation, flip, zoom and warp. A share lies away from the heart."""
        count, half_px = len(chosen), self.planes.shape[-1] / 2
        is_child = chance(count, 0.18)
        zoom = torch.lerp(uniform(count, -0.25, 0.28), uniform(count, 0.28, 0.75), is_child)
        flips = 2 * chance(count, 0.5) - 1
        axes = [axis * (zoom + 0.06 * torch.randn_like(zoom)).exp() for axis in turned_axes(count)]
        offsets = torch.cat([axes[0] * flips, axes[1]], 1)
        offsets = offsets + 1.5 * field(count, 5, 2) + 8 * torch.randn(count, 2, 1, 1)
        offsets = self._with_other_wall(chosen, offsets)
        is_elsewhere = chance(count, anywhere)
        elsewhere = 1.4 * torch.rand(count, 2, 1, 1) - 0.7
        centres = torch.lerp(self.centres[chosen, :, None, None], elsewhere, is_elsewhere)
        places = (centres + offsets / half_px).permute(0, 2, 3, 1)
        sampled = functional.grid_sample(self.planes[chosen], places, align_corners=False)
        return sampled[:, :1], sampled[:, 1:2] - _OUTSIDE_PX, sampled[:, 2:] - _OUTSIDE_PX

    def _with_other_wall(self, chosen: Tensor, offsets: Tensor) -> Tensor:
        """Move pixels along the radius, so that a heart contracts or its wall gets thicker."""
        count = len(chosen)
        inner, outer = self.radii_px[chosen].T[..., None, None, None]
        wall = (outer - inner).clamp(min=1)
        changed = chance(count, 0.35) * self.has_wall[chosen].view(-1, 1, 1, 1)
        new_inner = inner * (changed * uniform(count, -0.55, 0.1)).exp()
        new_wall = (wall * (changed * uniform(count, -0.2, 0.9)).exp()).minimum(wall.clamp(min=16))
        radius = offsets.square().sum(1, keepdim=True).sqrt().clamp(min=1e-3)
        source = (
            inner * (radius / new_inner).clamp(max=1)
            + wall * ((radius - new_inner) / new_wall).clamp(0, 1)
            + (radius - new_inner - new_wall).clamp(min=0)
        )
        return offsets * source / radius


def _repainted(image: Tensor, inner: Tensor, outer: Tensor) -> Tensor:
    """Paint black lung or fat beside some walls, and another signal or a scar into others."""
    count = len(image)
    outside, cavity = torch.sigmoid(-2 * outer), torch.sigmoid(2 * inner)
    wall = (1 - outside - cavity).clamp(min=0)
    blood = (image * cavity).sum((2, 3), keepdim=True) / (cavity.sum((2, 3), keepdim=True) + 1)
    side = torch.sigmoid(turned_axes(count)[0] / 2 + 2 * field(count, 5))
    image = image * (1 - chance(count, 0.15) * uniform(count, 0.7, 1) * side * outside)
    rim = outside * torch.sigmoid(2 * (outer + uniform(count, -1, 3) + 2 * field(count, 6)))
    image = torch.lerp(image, blood * uniform(count, 0.7, 1.4), chance(count, 0.12) * rim)
    image = image * (chance(count, 0.3) * uniform(count, -0.7, 0.4) * wall).exp()
    image = image * (chance(count, 0.3) * (0.15 * field(count, 10) - 0.12) * cavity).exp()
    scar = wall * torch.sigmoid(4 * field(count, 6) - 2)
    scar = scar * torch.sigmoid(2 * (inner + uniform(count, 1, 8)))
    return torch.lerp(image, blood * uniform(count, 0.5, 1.2), chance(count, 0.1) * scar)


def _other_scanner(image: Tensor) -> Tensor:
    """Change coil shading, scale, contrast, sharpness, resolution and noise."""
    count = len(image)
    image = image * (0.17 * field(count, 3)).exp()
    # The locating pass scales by the whole image and the second by the heart's surroundings.
    local = image[..., ::3, ::3].flatten(1).quantile(0.99, dim=1).view(-1, 1, 1, 1).clamp(min=0.2)
    image = image / local ** uniform(count, 0, 2.5).clamp(max=1)
    image = image.clamp(min=0) ** uniform(count, -0.45, 0.4).exp()
    image = torch.lerp(image, torch.ones(()), chance(count, 0.12) * uniform(count, 0, 0.45))
    blurred = functional.avg_pool2d(image, 3, 1, 1, count_include_pad=False)
    image = torch.lerp(image, blurred, uniform(count, -1, 1))
    coarse = torch.randint(count, (1,))
    small = functional.interpolate(
        image[coarse], int(torch.randint(48, 80, ())), mode="bilinear", antialias=True
    )
    image[coarse] = functional.interpolate(small, CROP, mode="bilinear")
    noise = 0.07 * uniform(count, 0, 1) ** 2 * torch.randn_like(image)
    return (image * uniform(count, -0.25, 0.2).exp() + noise).abs().clamp(max=1.5)
