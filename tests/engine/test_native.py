"""Machine code against PyTorch, on graphs that no agent has, for each vector width that this CPU can run."""

import math
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from relive.core import machine_code
from relive.core.calls import Call
from relive.core.machine_code import Target
from relive.engine.executors import Engine
from relive.engine.native import compiler, schedule

HOST = machine_code.host()
TARGETS = {"host": HOST}
if "+avx2" in HOST.features.split(","):
    TARGETS |= {"avx2": Target("haswell", "+avx,+avx2,+fma"), "four lanes": Target("nehalem", "+sse4.2")}
SIZES = [1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 48, 65, 100]


@pytest.fixture(autouse=True)
def sharing_small_graphs(monkeypatch):
    monkeypatch.setattr(schedule, "_FEWEST_CYCLES", 0)


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setattr(compiler, "host", lambda: TARGETS[request.param])


def compiled(function, inputs, executor="native", threads=1):
    engine = Engine(nn.Module(), executor, threads, seed=0)
    outputs = engine.probe(function, inputs)
    return engine.compile(function, inputs, outputs), outputs


def results(function, inputs, executor="native", threads=1):
    call, outputs = compiled(function, inputs, executor, threads)
    for array in outputs.values():
        array[...] = 77
    call()
    return outputs


def with_gradients(function):
    def whole(inputs):
        leaves = [one.detach().requires_grad_() for one in inputs]
        y = function(*leaves)
        loss = (y * fixed(1, *y.shape)).sum()
        return {"y": y} | dict(zip("abcdef", torch.autograd.grad(loss, leaves, materialize_grads=True), strict=False))

    return whole


def assert_as_in_torch(function, inputs, threads=1):
    found, expected = results(function, inputs, threads=threads), results(function, inputs, "eager")
    largest = max(1, *(np.abs(array).max() for array in expected.values()))
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-3, atol=2e-5 * largest, err_msg=name)


def floats(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def fixed(seed, *shape):
    return torch.from_numpy(floats(seed, shape)[0])


def indices(seed, end, *shape):
    return torch.from_numpy(np.random.default_rng(seed).integers(end, size=shape))


# Each takes a tensor, one of its axes, a size and a seed.
STEPS = [
    lambda x, axis, n, seed: x @ fixed(seed, x.shape[-1], n) / x.shape[-1] ** 0.5,
    lambda x, axis, n, seed: functional.linear(x, fixed(seed, n, x.shape[-1]) / x.shape[-1] ** 0.5, fixed(seed, n)),
    lambda x, axis, n, seed: x @ x.transpose(-1, -2) / x.shape[-1] if x.ndim > 1 else x * x,
    lambda x, axis, n, seed: x.relu() + x.tanh() * fixed(seed, x.shape[-1]),
    lambda x, axis, n, seed: functional.gelu(x) - x.sigmoid() + x.sin() * x.atan(),
    lambda x, axis, n, seed: (x.square() + 1).log() + (-x.abs()).exp() + (x.square() + 1) ** 0.3,
    lambda x, axis, n, seed: torch.where(x > 0.1, x, x * 0.3).clamp(-2.1, 1.7),
    lambda x, axis, n, seed: x.softmax(axis) + x.log_softmax(axis),
    lambda x, axis, n, seed: functional.layer_norm(x, x.shape[-1:], fixed(seed, x.shape[-1]), eps=0.1),
    lambda x, axis, n, seed: x - x.mean(axis, keepdim=True) * 0.5,
    lambda x, axis, n, seed: x.logsumexp(axis, keepdim=True) + x,
    lambda x, axis, n, seed: x.sum(axis) / x.shape[axis] if x.ndim > 1 else x,
    lambda x, axis, n, seed: x.transpose(axis, -1),
    lambda x, axis, n, seed: x.flatten(0, 1) if x.ndim > 2 else x.reshape(x.shape[::-1]),
    lambda x, axis, n, seed: x.unsqueeze(axis) * fixed(seed, min(n, 5), *[1] * (x.ndim - axis)) if x.ndim < 3 else x,
    lambda x, axis, n, seed: torch.cat([x, x.narrow(axis, 0, min(n, x.shape[axis])) * 2], axis),
    lambda x, axis, n, seed: x.narrow(axis, x.shape[axis] // 3, x.shape[axis] - x.shape[axis] // 3),
    lambda x, axis, n, seed: x.gather(axis, indices(seed, x.shape[axis], *x.shape[:axis], 1, *x.shape[axis + 1 :])) + x,
    lambda x, axis, n, seed: x.gather(axis, indices(seed, x.shape[axis], *x.shape[:axis], n, *x.shape[axis + 1 :])),
    lambda x, axis, n, seed: x.cumsum(axis).flip(axis) / x.shape[axis],
    lambda x, axis, n, seed: functional.pad(x, (1, n % 3)) + x.double().mean().float(),
]


def random_graph(seed):
    rng = random.Random(seed)
    rows, inner, columns = rng.choices(SIZES, k=3)
    steps = [(rng.choice(STEPS), rng.randrange(6), rng.choice(SIZES)) for _ in range(rng.randint(2, 5))]

    def function(x, weight, bias):
        x = functional.linear(x, weight, bias) / inner**0.5
        for step, axis, size in steps:
            x = step(x, axis % x.ndim, size, seed)
        return x

    return with_gradients(function), floats(seed, (rows, inner), (columns, inner), (columns,))


@pytest.mark.parametrize("seed", range(int(os.environ.get("RELIVE_RANDOM_GRAPHS", 20))))
def test_random_graphs_and_their_gradients_agree_with_torch(target, seed):
    assert_as_in_torch(*random_graph(seed), threads=1 + seed % 3)


@pytest.mark.parametrize("seed", range(8))
def test_convolutions_and_their_gradients_agree_with_torch(target, seed):
    rng = random.Random(seed)
    rank = 1 + (seed > 0)
    size, stride, padding = ([rng.randint(low, high) for _ in range(rank)] for low, high in ((1, 4), (1, 3), (0, 2)))
    batch, channels, filters = rng.choices([1, 3, 4, 17, 32], k=3)
    shapes = (batch, *rng.choices(range(4, 12), k=rank), channels), (filters, channels, *size), (filters,)
    convolve = functional.conv1d if rank == 1 else functional.conv2d
    function = with_gradients(lambda x, weight, bias: convolve(x.movedim(-1, 1), weight, bias, stride, padding).tanh())
    assert_as_in_torch(function, [one / 3 for one in floats(seed, *shapes)], threads=1 + seed % 2)


def test_max_poolings_gradient_goes_to_the_first_of_equals(target):
    images = [one.round() for one in floats(0, (3, 5, 9, 8))]
    assert_as_in_torch(with_gradients(lambda x: functional.max_pool2d(x, 3, 2, 1)), images)


def test_sorting_picking_and_pooling_agree_with_torch(target):
    def function(inputs):
        x, images, rows = inputs
        ties = x.round()
        return {
            "sorted": x.sort(0).values,
            "order": ties.sort(dim=1, stable=True).indices,
            "top": x.topk(3, 1).indices,
            "best": ties.argmax(1),
            "least": ties.min(0).indices,
            "rows": x[rows],
            "columns": x[:, rows],
            "tiled": x.repeat(2, 3),
            "counted": (x > 0).sum(1) * 3 - rows.amax(),
            "largest": functional.max_pool2d(images, 3, 2, 1),
            "mean": functional.avg_pool2d(images, 3, 2, 1, count_include_pad=False),
        }

    assert_as_in_torch(function, [*floats(0, (19, 11), (2, 5, 7, 8)), np.array([3, -1, 0, 3])])


FUNCTIONS = dict(exp=torch.exp, log=torch.log, tanh=torch.tanh, sigmoid=torch.sigmoid, erf=torch.erf, atan=torch.atan)
FUNCTIONS |= dict(sin=torch.sin, cos=torch.cos, relu=torch.relu, root=torch.sqrt, clamp=lambda x: x.clamp(-1, 1))
FUNCTIONS |= dict(fifth=lambda x: x**5, fraction=lambda x: x**0.7, larger=lambda x: x.maximum(x * 0 + 1))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementary_functions_are_accurate_and_keep_nan_and_infinity(target, name):
    sizes = np.concatenate([np.geomspace(1e-40, 1e5, 3000), np.linspace(0, 90, 3000), [np.inf, np.nan]])
    x = np.zeros(2 * len(sizes), np.float32)
    call, outputs = compiled(lambda x: {"y": FUNCTIONS[name](x)}, x)
    x[:] = np.concatenate([sizes, -sizes])
    call()
    expected = FUNCTIONS[name](torch.from_numpy(x).double()).float()
    tolerance = 2e-5 if name in ("fifth", "fraction") else 1e-6  # a power is an exponential of a rounded logarithm
    np.testing.assert_allclose(
        outputs["y"],
        expected,
        rtol=tolerance,
        atol=2e-7 if name in ("sin", "cos") else 2e-38 if name == "sigmoid" else 1e-43,
    )


def test_nan_survives_every_fold(target):
    x = np.zeros((20, 37), np.float32)
    folds = dict(top=torch.amax, bottom=torch.amin, sum=torch.sum, soft=torch.logsumexp)
    call, outputs = compiled(lambda x: {f"{k}{axis}": f(x, axis) for k, f in folds.items() for axis in (0, 1)}, x)
    x[3, 35] = math.nan
    call()
    assert {name: np.flatnonzero(np.isnan(y)).tolist() for name, y in outputs.items()} == {
        name: [35 if name.endswith("0") else 3] for name in outputs
    }


@pytest.mark.parametrize("choices", [3, 30])
@pytest.mark.parametrize("wrong", [-1, 30, 2**40])
def test_an_index_out_of_range_raises(choices, wrong):
    index = np.zeros((20, 1), np.int64)
    call, _ = compiled(lambda both: {"y": both[0].gather(1, both[1])}, [*floats(0, (20, choices)), index])
    index[17] = wrong
    with pytest.raises(IndexError, match="out of range"):
        call()


@pytest.mark.parametrize("size", [1, 5, 16, 23, 700])
def test_random_draws_are_torchs_own_and_need_no_python(size):
    def function(x):
        return {"normal": x + torch.randn(size), "uniform": torch.rand_like(x), "odd": torch.randn(3) * 1}

    x = np.zeros(size, np.float32)
    (native, found), (eager, expected) = compiled(function, x), compiled(function, x, "eager")
    assert isinstance(native, Call)
    for _ in range(5):
        native(), eager()
        for name in expected:
            np.testing.assert_allclose(found[name], expected[name], atol=1e-5)


def wide_network():
    function = with_gradients(lambda x, a, b: functional.layer_norm(x @ a.T, [130]).relu() @ b.T)
    return function, floats(0, (100, 70), (130, 70), (90, 130))


def test_threads_change_no_bit_whoever_gets_to_each_part(monkeypatch):
    forks, parallel = [], schedule.parallel
    monkeypatch.setattr(schedule, "parallel", lambda parts, cycles: forks.append(parts) or parallel(parts, cycles))
    expected = results(*wide_network())
    assert not forks

    def repeat(call, outputs):
        for _ in range(300):
            outputs["a"][:] = 0
            call()
            assert all(np.array_equal(outputs[name], expected[name]) for name in expected)

    calls = [compiled(*wide_network(), threads=threads) for threads in (2, 2, 3, 4)]
    assert {len(parts) for parts in forks} >= {2, 3, 4}
    with ThreadPoolExecutor(len(calls)) as pool:  # which contend for the same helpers
        list(pool.map(repeat, *zip(*calls, strict=True)))


def test_what_has_no_machine_code_runs_on_onnx_runtime_after_one_line():
    engine, x = Engine(nn.Module(), "auto", 1, seed=0), np.ones(3)
    call = engine.compile_with_outputs(lambda x: {"y": x.exp()}, x)
    assert call()["y"].tolist() == pytest.approx([math.e] * 3)
    assert (engine.executor, engine.notice) == (
        "onnx",
        "Running on ONNX Runtime, which is slower, as exp of float64 numbers has no machine code.",
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(1, keepdim=True),
        lambda x: functional.layer_norm(x, [41]),
        lambda x: (x / 7) * (x / 7) - (x.flip(1) / 7) * (x.flip(1) / 7),
        lambda x: 2**x + (x[:, :5] / 10 ** torch.arange(5.0)).floor().sum(1, keepdim=True),
    ],
)
def test_what_is_exact_in_arithmetic_is_exact(target, function):
    x = np.arange(1, 21, dtype=np.float32).repeat(41).reshape(20, 41)
    expected = function(torch.from_numpy(x).double()).round()
    np.testing.assert_array_equal(results(lambda x: {"y": function(x)}, x)["y"], expected)


@pytest.mark.parametrize(
    "function", [lambda x: x[:, 0] + (x[:, 2:2] > 0).any(1), lambda x: x.scatter(1, x[:, :0].long(), x[:, :0])]
)
def test_an_empty_tensor_is_left_to_another_executor(function):
    (x,) = floats(0, (8, 4))
    found = results(lambda x: {"y": function(x)}, x, "auto")
    np.testing.assert_array_equal(found["y"], function(torch.from_numpy(x)))
