"""Products in bfloat16 against PyTorch's, with the CPU's own instruction and without it."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from relive.core import machine_code
from relive.core.machine_code import Target
from relive.engine.executors import Engine
from relive.engine.native import bfloat16, compiler, schedule

HOST = machine_code.host()
TARGETS = [HOST, Target("haswell", "+avx,+avx2,+fma")] if "+avx2" in HOST.features.split(",") else [HOST]


@pytest.fixture(autouse=True, params=TARGETS, ids=lambda target: target.cpu)
def small_products_too(request, monkeypatch):
    monkeypatch.setattr(compiler, "host", lambda: request.param)
    monkeypatch.setattr(schedule, "_FEWEST_CYCLES", 0)
    monkeypatch.setattr(bfloat16, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(bfloat16, "_FEWEST_USES", 0)


def in_bfloat16(function, inputs, threads=1):
    engine = Engine(nn.Module(), "native", threads, seed=0)
    engine.uses_bfloat16 = True
    outputs = engine.probe(function, inputs)
    call = engine.compile(function, inputs, outputs, is_update=True)
    for array in outputs.values():
        array[...] = 77
    call()
    return outputs


def product(inputs):
    return {"y": inputs[0] @ inputs[1]}


def test_the_factors_are_rounded_as_torch_does_and_the_sums_are_not():
    rng = np.random.default_rng(0)
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in ((50, 64), (64, 37))]
    inputs[0][0, :2] = 1 + 2**-8, 1 + 3 * 2**-8  # ties, which go to the even neighbour
    a, b = (torch.from_numpy(one).bfloat16().double().numpy() for one in inputs)
    found = in_bfloat16(product, inputs)["y"]
    np.testing.assert_allclose(found, a @ b, atol=2e-5)
    assert np.abs(found - inputs[0] @ inputs[1]).max() > 1e-2


def test_nan_is_not_rounded_away():
    inputs = [np.ones((32, 8), np.float32), np.ones((8, 32), np.float32)]
    inputs[0][3, 5] = np.nan
    assert np.isnan(in_bfloat16(product, inputs)["y"]).any(1).tolist() == [row == 3 for row in range(32)]


@pytest.mark.parametrize("seed", range(6))
def test_convolutions_of_small_whole_numbers_and_their_gradients_are_exact(seed):
    rng = random.Random(seed)
    size, stride, padding = ([rng.randint(low, high) for _ in range(2)] for low, high in ((1, 4), (1, 2), (0, 1)))
    batch, channels, filters = rng.choice([4, 6, 7]), rng.choice([3, 4, 16]), rng.choice([16, 20, 32])
    shapes = (batch, *rng.choices(range(6, 12), k=2), channels), (filters, *size, channels)
    numbers = np.random.default_rng(seed)
    inputs = [numbers.integers(-3, 4, shape).astype(np.float32) for shape in shapes]

    def function(inputs):
        x, weight = (one.detach().requires_grad_() for one in inputs)
        y = functional.conv2d(x[:, 1:].permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), None, stride, padding)
        return {"y": y} | dict(zip("xw", torch.autograd.grad(y.abs().sum(), [x, weight]), strict=True))

    found = in_bfloat16(function, inputs, threads=1 + seed % 2)
    for name, expected in function([torch.from_numpy(one) for one in inputs]).items():
        np.testing.assert_array_equal(found[name], expected.detach().numpy(), err_msg=name)
