import pytest
import torch
from torch import nn

import antivenom as av


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gpu", "knows none such"), ("", "knows none such"), ("cuda:99", "CPU build|CUDA GPUs"), ("meta", "no data")],
)
def test_an_unusable_device_is_refused_before_the_model_is_read(name, cause, tmp_path):
    with pytest.raises(av.InputError, match=f"{name!r}.*({cause})"):
        av.load(tmp_path / "absent", device=name)
    with pytest.raises(av.InputError, match=cause):
        av.wrap(nn.Linear(3, 3), av.SeriesSpace(3), device=name)


@pytest.mark.parametrize("name", [None, "cpu", "cpu:0"])
def test_the_cpu_is_the_default(name, checkpoint):
    assert av.load(checkpoint("mamba"), device=name).device == torch.device("cpu")
