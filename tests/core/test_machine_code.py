"""The cache of machine code only saves time, so nothing in it may change what runs."""

import os
from pathlib import Path

import numpy as np
import pytest

from relive.core import machine_code
from relive.core.calls import Call, bind, every, function_ir, repeat, sequence, take
from relive.core.jit import kernel


@pytest.fixture
def start(monkeypatch):
    """A function that writes a number by machine code, as a new process would, and tells whether it compiled."""
    monkeypatch.setenv("RELIVE_CACHE_DIR", str(Path("cache").absolute()))
    compiles, compile = [], machine_code._compile
    monkeypatch.setattr(machine_code, "_compile", lambda *given: compiles.append(1) or compile(*given))

    def run(number, target=None):
        monkeypatch.setattr(machine_code, "_loaded", {})
        machine_code._engine.cache_clear(), machine_code._make_room.cache_clear(), compiles.clear()
        out = np.zeros(1, np.int64)
        Call(machine_code.load(function_ir(f"store i64 {number}, ptr %out\nret i64 0", out="ptr"), target), out)()
        return out.item(), bool(compiles)

    return run


def files():
    return sorted(Path("cache/native").iterdir())


def test_a_second_start_compiles_nothing_unless_its_cpu_is_another(start):
    assert [start(7), start(7)] == [(7, True), (7, False)]
    assert start(7, machine_code.Target("generic", "")) == (7, True)


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:200], lambda code: code[:-1] + b"\x01"])
def test_a_damaged_file_is_made_again(start, damage):
    start(7)
    (file,) = files()
    file.write_bytes(damage(file.read_bytes()))
    assert [start(7), start(7)] == [(7, True), (7, False)]


def test_a_file_that_was_made_for_other_code_is_not_run(start):
    start(7)
    (file,) = files()
    start(8)
    file.write_bytes(next(one for one in files() if one != file).read_bytes())
    assert start(7) == (7, True)


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
def test_a_file_that_others_may_write_is_not_run(start):
    start(7)
    files()[0].chmod(0o666)
    assert [start(7), start(7)] == [(7, True), (7, False)]


def test_a_cache_that_cannot_be_written_stops_nothing(start):
    Path("cache").write_text("a file where the folder should be")
    assert [start(7), start(7)] == [(7, True), (7, True)]


def test_the_cache_does_not_grow_for_ever(start, monkeypatch):
    monkeypatch.setattr(machine_code, "_MOST_FILES", 4)
    for number in range(12):
        start(number)
    assert len(files()) <= 5


@kernel
def append(log, number, size):
    log[0] += 1
    log[log[0]] = number * size
    return log[0] < 9


@pytest.mark.parametrize("has_python", [False, True])
def test_stages_run_in_order_at_their_periods_until_one_fails(has_python):
    log, span = np.zeros(12, np.int64), np.array([1, 5])
    first, second = (bind(append, log, number, 2.0, failure=lambda: ValueError("full")) for number in (1, 2))
    stage = repeat(span, sequence([first, every(span, 2, (lambda: second()) if has_python else second)]))
    assert isinstance(stage, Call) != has_python
    stage()
    assert (log[:7].tolist(), span[0]) == ([6, 2, 4, 2, 2, 4, 2], 5)
    span[1] = 20
    with pytest.raises(ValueError, match="full"):
        stage()
    assert (log[0], span[0]) == (9, 6)


@pytest.mark.parametrize(("shape", "dtype"), [((), bool), ((3,), np.float32), ((9, 9, 5), np.uint8), ((0,), float)])
def test_take_is_numpys(shape, dtype):
    rows, slots = np.random.default_rng(0).integers(3, size=(6, *shape)).astype(dtype), np.array([5, 0, 5, 2])
    take(rows, slots, out := np.zeros((4, *shape), dtype))()
    np.testing.assert_array_equal(out, rows[slots])
