"""Small image models. The first is in plain PyTorch, with Vim's parameter names."""

import torch
from torch import nn
from torch.nn.functional import silu, softplus

from antivenom.models.vim import Vim
from antivenom.models.vmamba import Variant, VMamba

GATELESS = Variant(state=1, expand=1, mlp_expand=4, gated=False, conv_bias=False, convolutional=True)
SHAPE, WIDTH, INNER, STATE = (1, 8, 8), 12, 24, 4


class BidirectionalMixer(nn.Module):
    if_divide_out = True

    def __init__(self):
        super().__init__()
        self.in_proj, self.out_proj = nn.Linear(WIDTH, 2 * INNER), nn.Linear(INNER, WIDTH)
        for side in ("", "_b"):
            setattr(self, f"conv1d{side}", nn.Conv1d(INNER, INNER, 4, padding=3, groups=INNER))
            setattr(self, f"x_proj{side}", nn.Linear(INNER, 1 + 2 * STATE, bias=False))
            setattr(self, f"dt_proj{side}", nn.Linear(1, INNER))
            setattr(self, f"A{side}_log", nn.Parameter(torch.randn(INNER, STATE) - 2))
            setattr(self, f"D{side}", nn.Parameter(torch.randn(INNER)))

    def forward(self, hidden):
        x, z = self.in_proj(hidden).chunk(2, -1)
        return self.out_proj((self.branch("", x) + self.branch("_b", x.flip(1)).flip(1)) * silu(z) / 2)

    def branch(self, side, x):
        x = silu(getattr(self, f"conv1d{side}")(x.mT)[..., : x.shape[1]]).mT
        delta, B, C = getattr(self, f"x_proj{side}")(x).split([1, STATE, STATE], -1)
        dt, A = softplus(getattr(self, f"dt_proj{side}")(delta)), -getattr(self, f"A{side}_log").exp()
        h, outputs = 0, []
        for t in range(x.shape[1]):
            h = (dt[:, t, :, None] * A).exp() * h + (dt * x)[:, t, :, None] * B[:, t, None]
            outputs.append((h * C[:, t, None]).sum(-1))
        return torch.stack(outputs, 1) + getattr(self, f"D{side}") * x


class PatchClassifier(nn.Module):
    """Normalises its own input, and has the two kinds of layer that an attack could leave changed."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Sequential(nn.Conv2d(1, WIDTH, 2, 2), nn.BatchNorm2d(WIDTH), nn.Dropout(0.1))
        self.mixer, self.head = BidirectionalMixer(), nn.Linear(WIDTH, 2)

    def forward(self, images):
        hidden = self.patches((images - 0.5) / 0.25).flatten(2).mT
        return self.head((hidden + self.mixer(hidden)).mean(1))


def faint_stripes(count):
    """Noise, with stripes in class 1 that are about a twentieth of the pixel scale."""
    labels = torch.arange(count) % 2
    stripes = 0.03 * labels[:, None, None, None] * torch.tensor([1.0, -1.0]).repeat(4)
    return (0.5 + 0.03 * torch.randn(count, *SHAPE) + stripes).clamp(0, 1), labels


def trained_classifier():
    model = PatchClassifier()
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        images, labels = faint_stripes(32)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    return model


def tiny_vim():
    return Vim(patch=4, grid=4, width=16, depth=2, inner=32, state=4, rank=2, classes=2)


def tiny_vmamba(gateless=False):
    return VMamba(GATELESS if gateless else Variant(state=3), depths=[2, 1], width=16, classes=2)
