import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # any Python that imports onnxruntime needs it, or that reports usage
os.environ.setdefault("OMP_NUM_THREADS", "1")  # on a busy machine, threads that wait for each other are very slow
os.environ.setdefault("RELIVE_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache"))  # thousands of odd shapes
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """So that no test writes runs/ into the project."""
    monkeypatch.chdir(tmp_path)
