"""A small U-Net: one slice in, scores for background, cavity and myocardium out."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (32, 64, 96, 128)
_FILTER_NORM = 1.5  # with the learning rate, it sets how fast a loaded filter can turn


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    """Two more layers, which change nothing until they are trained."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(_layer(width, width), _layer(width, width)[:2])
        nn.init.zeros_(self.layers.get_parameter("1.1.weight"))

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.layers(features))


class UNet(nn.Module):
    """Made to train on one core: it works on blocks of 2 × 2 pixels, and adds its skips."""

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_WIDTHS))
        self.first = nn.Sequential(_layer(4, _WIDTHS[0]), _layer(_WIDTHS[0], _WIDTHS[0]))
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 2), _layer(b, b)) for a, b in steps)
        self.context = _Residual(_WIDTHS[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1, bias=False) for a, b in reversed(steps))
        self.up = nn.ModuleList(_layer(a, a) for a, _ in reversed(steps))
        self.last = nn.Conv2d(_WIDTHS[0], 3 * 4, 1)

    def forward(self, image: Tensor) -> Tensor:
        blocks = functional.pixel_unshuffle(image - 0.4, 2)
        levels = [self.first(blocks.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = self.context(levels.pop())
        for narrow, up in zip(self.narrow, self.up, strict=True):
            features = up(levels.pop() + functional.interpolate(narrow(features), scale_factor=2))
        return functional.pixel_shuffle(self.last(features), 2)

    @torch.no_grad()
    def probabilities(self, plane: NDArray[np.float32]) -> NDArray[np.float32]:
        """Segment one slice. The mean over flips has no preferred direction."""
        image = torch.tensor(plane / np.percentile(plane, 99)).float().clamp(max=1.5)[None, None]
        views = [self(image.flip(axes)).softmax(1).flip(axes) for axes in ([], [2], [3], [2, 3])]
        return torch.cat(views).mean(0).numpy()

    @torch.no_grad()
    def add_to_scores(self, offsets: Sequence[float]) -> None:
        """Add a constant to each class's score."""
        self.get_parameter("last.bias").add_(torch.tensor(offsets).repeat_interleave(4))

    @torch.no_grad()
    def start_from(self, path: Path, images: Tensor) -> None:
        """Take the weights of an exported network. It may lack the context layers.

        The export folded each normalisation into its convolution. They are parted again, with the
        statistics of `images`, so that the network gives the same scores as the file.
        """
        graph = onnx.load(path).graph
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        stored = [
            [torch.tensor(arrays[name]) for name in node.input[1:]]
            for node in graph.node
            if node.op_type == "Conv"
        ]
        has_context = len(stored) == sum(isinstance(each, nn.Conv2d) for each in self.modules())
        decoder = [each for pair in zip(self.narrow, self.up, strict=True) for each in pair]
        parts = [self.first, self.down, *([self.context] * has_context), *decoder, self.last]
        layers = [each for part in parts for each in part.modules()]
        folded = iter(stored)
        hooks = []
        for layer, following in pairwise([*layers, None]):
            if isinstance(layer, nn.Conv2d):
                weight, *bias = next(folded)
                if isinstance(following, nn.BatchNorm2d):
                    scale = weight.flatten(1).norm(dim=1).clamp(min=1e-6) / _FILTER_NORM
                    layer.weight.copy_(weight / scale.view(-1, 1, 1, 1))
                    hooks.append(
                        following.register_forward_pre_hook(partial(_unfold, scale, *bias))
                    )
                else:
                    layer.load_state_dict(
                        dict(zip(("weight", "bias"), (weight, *bias), strict=False))
                    )
        self.eval()(images)
        for hook in hooks:
            hook.remove()


def _unfold(scale: Tensor, bias: Tensor, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
    """Set a normalisation so that it only scales these inputs and adds the bias."""
    norm.running_var, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3))
    norm.weight.copy_(scale * (norm.running_var + norm.eps).sqrt())
    norm.bias.copy_(bias + scale * norm.running_mean)
