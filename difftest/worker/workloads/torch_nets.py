"""A convolutional net and a transformer block, brought from torch into Relax. Torch is the reference."""

import copy
from typing import Any

import torch
from torch import nn
from tvm.relax.frontend.torch import from_exported_program


class ConvNet(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU())
        self.branch = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, groups=2), nn.ReLU())
        self.neck = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(width, 2 * width, 3, stride=2), nn.ReLU())
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * width, 10))

    def forward(self, x: Any) -> Any:
        x = self.stem(x)
        logits = self.head(self.neck(x + self.branch(x)))
        return logits, logits.softmax(1)


class TransformerBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Any) -> Any:
        parts = self.project(self.norm(x)).chunk(3, -1)
        q, k, v = (part.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2) for part in parts)
        # Torch's own attention brings a constant of -inf, which TVM prints in a form that it cannot parse.
        scores = q @ k.transpose(2, 3) / q.shape[-1] ** 0.5
        attended = (scores - 1e4 * torch.ones_like(scores).triu(1)).softmax(-1) @ v
        x = x + self.merge(attended.transpose(1, 2).reshape(x.shape))
        return (x + self.feed(x),)


class Imported:
    """Each layer keeps the scale of its input, and no norm is left as the identity that it starts as."""

    def __init__(self, net: Any, *shape: int) -> None:
        self.net, seeded = net.eval(), torch.Generator().manual_seed(0)
        for name, weight in net.state_dict().items():
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5, generator=seeded)
            elif name.endswith(("weight", "running_var")):
                weight.uniform_(0.5, 1.5, generator=seeded)
            elif weight.ndim:
                weight.normal_(0, 0.1, generator=seeded)
        self.x = torch.randn(shape, generator=seeded) + torch.randn(
            (*shape[:2], *[1] * len(shape[2:])), generator=seeded
        )
        self.inputs = [self.x.numpy()]

    def reference(self, dtype: str) -> list[Any]:
        net = copy.deepcopy(self.net).to(getattr(torch, dtype))
        return [output.detach().numpy() for output in net(self.x.to(getattr(torch, dtype)))]

    def module(self) -> Any:
        return from_exported_program(torch.export.export(self.net, (self.x,)))


def convnet(small: bool) -> Imported:
    return Imported(ConvNet(4), 2, 3, 12, 12) if small else Imported(ConvNet(32), 2, 3, 32, 32)


def transformer(small: bool) -> Imported:
    return (
        Imported(TransformerBlock(8, 2), 2, 5, 8) if small else Imported(TransformerBlock(128, 4), 2, 32, 128)
    )
