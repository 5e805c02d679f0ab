"""The defaults stay as they are. resolved_settings.json holds them.

A default that is changed on purpose is changed there too.
"""

import contextlib
import json
from pathlib import Path

import pytest
from resolved_cases import CASES, SOURCES, write_log

import relive
from relive.builder.config import configure, read_config
from relive.builder.environments import Environments
from relive.builder.resolve_config import resolve_config
from relive.builder.warm_start import with_source_agent

EXPECTED = json.loads(Path(__file__).with_name("resolved_settings.json").read_text())
PATHS = ("env", "env_kwargs", "task", "data", "warm_start", "model_file", "vae_file", "encoder")
BRIEF = dict(steps=2, threads=1, executor="eager", validation=False, report=False, tensorboard=False, progress=False)


@pytest.fixture(autouse=True)
def fixed_memory(monkeypatch):
    monkeypatch.setattr("relive.replay.buffer.usable_memory_bytes", lambda: 2**34)


def resolved(case):
    """The settings that are expected, and any others that are not at their class defaults."""
    given = dict(CASES[case])
    base = read_config(given.pop("config")) if "config" in given else {}
    try:
        with contextlib.ExitStack() as closing:
            environments = Environments(with_source_agent(configure(base, given)), closing)
            config = resolve_config(environments, is_new=True).config
    except relive.ReliveError:
        return "refused"
    names = {*EXPECTED[case], *config.run.changed(), *config.agent.changed()} - set(PATHS)
    return json.loads(json.dumps({name: value for name, value in config.stored().items() if name in names}))


def needs_files(settings):
    return bool(settings.keys() & {"config", "data", "warm_start", "model_file", "vae_file"})


@pytest.mark.parametrize("case", [case for case in CASES if not needs_files(CASES[case])])
def test_the_defaults_for_an_environment(case):
    if "Pong" in str(CASES[case]["env"]):
        pytest.importorskip("ale_py")
    assert resolved(case) == EXPECTED[case]


def test_the_defaults_with_data_and_earlier_runs():
    write_log("log.npz")
    write_log("continuous.npz", continuous=True)
    for name, settings in SOURCES.items():
        relive.train(out=name, **BRIEF, **settings)
    cases = [case for case in CASES if needs_files(CASES[case])]
    assert {case: resolved(case) for case in cases} == {case: EXPECTED[case] for case in cases}
