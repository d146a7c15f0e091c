"""Drawn short-axis slices, whose edges are exact and whose anatomy Sunnybrook lacks.

They have walls of 4 to 22 mm, the open ring at the base, the cap of the apex, and things that are
no ventricle: an atrium, and a bone. They share no code with the phantom that the tests measure.
"""

import torch
from torch import Tensor

from training.fields import chance, field, share_inside, turned_axes, uniform
from training.sunnybrook import PIXEL_MM

_KINDS = {"ring": 0.66, "open": 0.07, "cap": 0.07, "atrium": 0.15, "bone": 0.05}


def draw(backgrounds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Draw one slice on each background. Give the images, the cavities and the ventricles."""
    count = len(backgrounds)
    kinds = torch.multinomial(torch.tensor(list(_KINDS.values())), count, replacement=True)
    _, is_open, cap, atrium, bone = torch.eye(len(_KINDS))[kinds].T[..., None, None, None]
    x, y = (
        PIXEL_MM * axis * uniform(count, -0.12, 0.12).exp()
        + uniform(count, -14, 14)
        + (uniform(count, 0, 2) + atrium * uniform(count, 0, 4)) * field(count, 6)
        for axis in turned_axes(count)
    )
    radius = torch.hypot(x, y)
    inner_mm = uniform(count, 2, 20) + uniform(count, 0, 18)
    inner_mm = torch.lerp(inner_mm, uniform(count, 8, 30), atrium)
    wall_mm = 4 + 18 * uniform(count, 0, 1) ** 1.5
    wall_mm = torch.lerp(wall_mm, uniform(count, -1, 2.2).clamp(min=0), atrium)
    wall_mm = torch.lerp(wall_mm, uniform(count, 7, 20), cap)
    outer_mm = inner_mm * (1 - cap) + wall_mm
    outer = outer_mm + wall_mm * uniform(count, 0, 0.25) * field(count, 4).clamp(-2, 2) - radius
    inner = inner_mm - radius - 99 * cap
    edge_mm = 0.3 + 0.6 * uniform(count, 0, 1) ** 2 + chance(count, 0.15) * uniform(count, 0, 1)

    def paint(image: Tensor, depth_mm: Tensor, signal: Tensor) -> Tensor:
        return torch.lerp(image, signal, torch.sigmoid(depth_mm / edge_mm))

    def ellipse(middle: Tensor, long: Tensor, wide: Tensor) -> Tensor:
        return (1 - torch.hypot((x - middle) / long, y / wide)) * torch.minimum(long, wide)

    rough = chance(count, 0.7) * uniform(count, 0, 1)
    blood = uniform(count, 0.6, 1) * (1 + 0.12 * rough * field(count, 10))
    muscle = uniform(count, 0.1, 0.36) * (1 + 0.15 * rough * field(count, 20))
    fat = uniform(count, 0.5, 1.2)

    image = uniform(count, 0, 0.3) ** 2 + 0.1 * rough * (field(count, 40) - 1).clamp(min=0)
    for organ in (uniform(count, 0.15, 0.5), fat, uniform(count, 0.1, 1)):
        across, _ = turned_axes(count)
        depth = PIXEL_MM * across - uniform(count, 10, 90) + 8 * field(count, 4)
        image = paint(image, depth, organ * (1 + 0.15 * rough * field(count, 20)))
    image = torch.lerp(image, backgrounds, chance(count, 0.35))
    image = paint(image, outer + uniform(count, 15, 60) - 199 * (1 - bone), muscle)

    right = ellipse(
        outer_mm * uniform(count, 0.4, 1),
        outer_mm * uniform(count, 0.7, 1.5),
        outer_mm * uniform(count, 0.7, 1.4),
    ) - 99 * torch.maximum(bone, chance(count, 0.1))
    right_wall_mm = uniform(count, 1.5, 4.5)
    rim = outer + uniform(count, -4, 4) + 3 * field(count, 5) - 99 * chance(count, 0.4) - 99 * bone
    image = paint(image, torch.maximum(rim, right + right_wall_mm + uniform(count, -2, 5)), fat)
    image = paint(image, right + right_wall_mm, muscle)
    trabeculae = torch.sigmoid(3 * field(count, 32) - 4) * rough
    image = paint(image, right, torch.lerp(blood * uniform(count, 0.8, 1.1), muscle, trabeculae))

    image = paint(image, outer, muscle * (1 - 0.85 * bone))
    # Fat and water cancel in the pixels that they share.
    image = image * (1 - 0.7 * rough * chance(count, 0.5) * (-((outer + 0.5) ** 2)).exp() * (x < 0))
    cavity_signal = torch.lerp(blood, muscle, trabeculae * torch.sigmoid(3 - inner) * (1 - atrium))
    for side in (-1, 1):
        reach = inner_mm * uniform(count, 0.55, 0.9)
        papillary = torch.hypot(x + 0.7 * reach, y + 0.7 * side * reach) + 1.5 * field(count, 24)
        size = inner_mm.sqrt() * uniform(count, 0.5, 1.3) - 99 * chance(count, 0.45)
        cavity_signal = paint(cavity_signal, size - papillary - 99 * (atrium + bone), muscle)
    image = paint(image, inner, cavity_signal)

    outflow = ellipse(outer_mm, outer_mm * 0.7, inner_mm * uniform(count, 0.4, 1))
    outflow = outflow - 99 * (1 - is_open - atrium * chance(count, 0.6))
    image = paint(image, outflow, blood)
    ventricle = torch.maximum(inner, torch.minimum(outer, -outflow))
    is_ventricle = 1 - atrium - bone
    return (
        image,
        share_inside(inner / PIXEL_MM) * is_ventricle,
        share_inside(ventricle / PIXEL_MM) * is_ventricle,
    )


def no_anatomy() -> Tensor:
    """Draw noise, clouds or sharp-edged patches."""
    values = field(1, int(torch.randint(3, 24, ())))[0]
    shapes = torch.sigmoid(values * 30 ** torch.rand(()) - torch.randn(()))
    return (shapes * torch.rand(()) + 0.3 * torch.rand(()) ** 3 * torch.randn_like(values)).abs()
