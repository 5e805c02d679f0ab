"""What the GPU's engine asks of cuDNN and cuBLAS. The flags exist without a GPU too."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from relive.engine.cuda import CudaEngine

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul


def flags():
    return [cudnn.deterministic, cudnn.benchmark, *(one.fp32_precision for one in (cudnn.conv, cudnn.rnn, matmul))]


@pytest.mark.parametrize("allows_tf32", [False, True])
@pytest.mark.parametrize(
    "own",
    [[], [(cudnn.conv, "ieee")], [(matmul, "tf32"), (cudnn.rnn, "ieee")]],
    ids=["defaults", "exact convolutions", "quick products"],
)
def test_float32_has_no_tf32_and_the_programs_own_flags_are_kept(own, allows_tf32, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(cudnn, "benchmark", True)
    with contextlib.ExitStack() as restoring:
        for operation, precision in own:
            restoring.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
            operation.fp32_precision = precision
        before = flags()
        engine = SimpleNamespace(device=None, allows_tf32=allows_tf32, _own_generator=contextlib.nullcontext)
        with CudaEngine._own_gpu(engine):
            during = flags()
        assert flags() == before
    assert during[:2] == [True, False]
    assert during[2:] == before[2:] if allows_tf32 else "tf32" not in during
