"""Random numbers and smooth random fields, shaped to broadcast over a batch of crops."""

import math

import torch
from torch import Tensor
from torch.nn import functional

CROP = 96
"""The side of a training crop, in pixels."""


def uniform(count: int, low: float, high: float) -> Tensor:
    """Draw one number for each crop."""
    return low + (high - low) * torch.rand(count, 1, 1, 1)


def chance(count: int, probability: float) -> Tensor:
    """Draw 1 with this probability, or else 0, for each crop."""
    return (uniform(count, 0, 1) < probability).float()


def field(count: int, knots: int, channels: int = 1) -> Tensor:
    """Draw smooth noise with a deviation of about 1. More knots give finer detail."""
    values = torch.randn(count, channels, knots, knots)
    if knots < CROP // 4:
        values = functional.interpolate(values, CROP // 4, mode="bicubic")
    return functional.interpolate(values, CROP, mode="bilinear")


def turned_axes(count: int) -> tuple[Tensor, Tensor]:
    """Give each pixel's offset from the middle of its crop, along two randomly turned axes."""
    steps = torch.arange(CROP) - (CROP - 1) / 2
    rows, columns, angle = steps[:, None], steps[None], uniform(count, 0, 2 * math.pi)
    return columns * angle.cos() + rows * angle.sin(), rows * angle.cos() - columns * angle.sin()


def share_inside(depth_px: Tensor) -> Tensor:
    """Turn a depth inside an outline into the share of each pixel that the outline covers."""
    return (depth_px + 0.5).clamp(0, 1)
