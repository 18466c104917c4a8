"""Comparing a fast path with its reference."""

import torch


def relative_error(found, expected):
    return float((found.detach().double() - expected.detach()).norm() / expected.detach().norm().clamp(min=1e-30))


def with_gradients(function, tensors, dtype):
    leaves = [tensor.detach().to(dtype).requires_grad_() for tensor in tensors]
    results, weights = function(*leaves), torch.Generator().manual_seed(0)
    loss = sum((result * torch.randn(result.shape, generator=weights)).sum() for result in results)
    return *results, *torch.autograd.grad(loss, leaves)


def assert_matches_float64(function, tensors):
    """Float32 runs on the kernels, and float64 on the plain PyTorch reference."""
    results = (with_gradients(function, tensors, dtype) for dtype in (torch.float32, torch.float64))
    for found, expected in zip(*results, strict=True):
        assert relative_error(found, expected) < 1e-5
