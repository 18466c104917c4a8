"""A Vim or VMamba weights file as a Target. The architecture is read from the shapes of its tensors."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from antivenom.core.errors import InputError
from antivenom.core.spaces import ImageSpace
from antivenom.models.module_target import ModuleTarget
from antivenom.models.vim import Vim
from antivenom.models.vmamba import VMamba, with_current_names
from antivenom.models.weight_file import load_strictly

# Both projects prepare every data set as ImageNet is: these statistics, and a centre crop above 32 pixels.
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CROP_SHARE, _LARGEST_UNCROPPED = 0.875, 32
IMAGE_SIZES = range(16, 2049)


class NormalisingTarget(ModuleTarget):
    on_pixels: Callable[[Tensor], None] | None = None

    def __init__(
        self,
        module: nn.Module,
        space: ImageSpace,
        name: str,
        family: str,
        mean: Sequence[float] = _MEAN,
        deviation: Sequence[float] = _DEVIATION,
        classes: Sequence[str] = (),
    ) -> None:
        super().__init__(module, space, name, family)
        self._statistics, self.classes = (mean, deviation), tuple(classes)

    def _output(self, embeddings: Tensor, inputs: Tensor | None) -> Tensor:
        if self.on_pixels is not None:
            self.on_pixels(embeddings)
        mean, deviation = (embeddings.new_tensor(values)[:, None, None] for values in self._statistics)
        output = self.module((embeddings - mean) / deviation)
        return getattr(output, "logits", output)

    def _settings(self) -> str:
        """BadScan changes neither the weights nor any ordinary output."""
        planes = self.provenance.badscan_planes
        return super()._settings() + (f"badscan {planes}" if planes else "")


def load_vision_model(file: Path, weights: dict[str, Tensor], image_size: int | None) -> ModuleTarget:
    family: type[Vim] | type[VMamba]
    if "pos_embed" in weights and any(name.endswith(".A_b_log") for name in weights):
        family = Vim
    elif any(name.endswith(".A_logs") for name in weights):
        family, weights = VMamba, with_current_names(weights)
    else:
        raise InputError(
            f"Unknown architecture: {file} is not Vim, VMamba or S4. For a language model, name the folder that "
            "holds config.json, with the weights as model.safetensors or pytorch_model.bin."
        )
    try:
        with torch.device("meta"):
            model = family.shaped_like(weights)
    except KeyError as error:
        raise InputError(f"{file} lacks the tensor {error.args[0]}.") from error
    except (ValueError, IndexError, ZeroDivisionError, RuntimeError) as error:
        raise InputError(f"{file} is not laid out as {family.__name__} is: {error}") from error
    load_strictly(model, weights, file)
    size = model.image_size if image_size is None else image_size
    if family is Vim and size != model.image_size:
        raise InputError(f"This Vim takes images of {model.image_size} pixels only, not {size}.")
    if size not in IMAGE_SIZES or model.channels != len(_MEAN):
        raise InputError(f"antivenom runs {family.__name__} on RGB images of 16 to 2,048 pixels a side.")
    space = ImageSpace((model.channels, size, size), crop_share=_CROP_SHARE if size > _LARGEST_UNCROPPED else 1)
    return NormalisingTarget(model, space, file.name, family.__name__.lower())
