"""Numba's cache only saves time, so damage to it must cost nothing else."""

import errno
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile


@pytest.fixture
def start(monkeypatch):
    """A function that gives a kernel as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(Path("cache").absolute()))
    Path("tripling.py").write_text("from relive.core.jit import kernel\n@kernel\ndef triple(x):\n    return 3 * x\n")

    def imported():
        spec = spec_from_file_location("tripling", Path("tripling.py").absolute())
        monkeypatch.setitem(sys.modules, "tripling", module := module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.triple

    return imported


@pytest.mark.parametrize("kept_bytes", [0, 40])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_file_that_is_cut_short_is_made_again(start, suffix, kept_bytes):
    start()(1)
    (file,) = Path("cache").rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept_bytes])
    assert start()(2) == 6
    assert (later := start())(3) == 9
    assert later.stats.cache_hits


def test_a_full_disk_stops_no_kernel(start, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert start()(2) == 6
