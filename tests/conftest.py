import os

import pytest

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """So that no test writes runs/ into the project."""
    monkeypatch.chdir(tmp_path)
