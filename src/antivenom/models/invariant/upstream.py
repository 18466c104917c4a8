"""State dicts of state-spaces/s4: one layer, or the classifier of its example script."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, glu, linear

from antivenom.core.choices import Goal
from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import SeriesSpace, sample_inputs
from antivenom.models.invariant.layers import InvariantLayer
from antivenom.models.module_target import ModuleTarget
from antivenom.models.weight_file import non_finite, refuse_mismatch
from antivenom.scan.forms import form_of

_KERNEL = {
    f"kernel.{name}" for name in ("log_dt", "log_A_real", "A_imag", "inv_dt", "A_real", "B", "C", "P", "l_kernel")
}


class _Unclaimed(dict[str, Tensor]):
    """Each tensor is removed as it finds its place, so what is left at the end is unexpected."""

    def take(self, name: str) -> nn.Parameter:
        return nn.Parameter(self.pop(name).to(torch.float32, copy=True))

    def affine(self, name: str) -> nn.ParameterDict:
        return nn.ParameterDict({part: self.take(f"{name}.{part}") for part in ("weight", "bias")})


class _Block(nn.Module):
    """S4D, FFTConv or S4Block, with their default activations."""

    def __init__(self, weights: _Unclaimed, prefix: str, path: str = "layer") -> None:
        super().__init__()
        inner = prefix + "layer." * (f"{prefix}layer.D" in weights)
        names = [name for name in (*sorted(_KERNEL), "D") if inner + name in weights]
        if form_of(names) is None:
            raise KeyError(f"{inner}kernel.C, or another of its kernel's")
        tensors = {
            name: weights.pop(inner + name) if name.endswith("l_kernel") else weights.take(inner + name)
            for name in names
        }
        self.layer = InvariantLayer(tensors, path)
        self.output = weights.affine(f"{prefix}output_linear.0") if f"{prefix}output_linear.0.bias" in weights else None

    def forward(self, x: Tensor) -> Tensor:
        y = gelu(self.layer(x))
        return y if self.output is None else glu(linear(y, self.output["weight"].flatten(1), self.output["bias"]))


class _Classifier(nn.Module):
    def __init__(self, weights: _Unclaimed) -> None:
        super().__init__()
        depth = sum(name.startswith("norms.") and name.endswith(".weight") for name in weights)
        self.encoder, self.decoder = weights.affine("encoder"), weights.affine("decoder")
        self.blocks = nn.ModuleList(
            _Block(weights, f"s4_layers.{index}.", f"blocks.{index}.layer") for index in range(depth)
        )
        self.norms = nn.ModuleList(weights.affine(f"norms.{index}") for index in range(depth))

    def forward(self, series: Tensor) -> Tensor:
        hidden = linear(series, **self.encoder)
        for block, norm in zip(self.blocks, self.norms, strict=True):
            hidden = nn.functional.layer_norm(hidden + block(hidden), hidden.shape[2:], **norm)  # type: ignore[arg-type]
        return linear(hidden.mean(1), **self.decoder)


def is_s4(weights: dict[str, Tensor]) -> bool:
    return any(name.endswith(("kernel.log_A_real", "kernel.A_real")) for name in weights)


def load_s4(file: Path, weights: dict[str, Tensor]) -> ModuleTarget:
    refuse_mismatch(file, (), (), (), non_finite(weights.items()))
    left = _Unclaimed(weights)
    try:
        if "encoder.weight" in weights:
            module: nn.Module = _Classifier(left)
            target = ModuleTarget(module, SeriesSpace(weights["encoder.weight"].shape[1]), file.name, "s4")
        else:
            module = block = _Block(left, "")
            target = ModuleTarget(
                module, SeriesSpace(block.layer.sites[0].channels), file.name, block.layer.form.name, Goal.NEXT
            )
        refuse_mismatch(file, (), (), left, ())
        target.run(sample_inputs(target.space))
    except InputError:
        raise
    except KeyError as error:
        raise InputError(
            f"{file} lacks the tensor {error.args[0]}. For another model around S4 layers, use av.wrap."
        ) from error
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{file} is not laid out as S4 is: {first_line(error)}") from error
    return target
