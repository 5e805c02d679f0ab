"""Help fits a screen, and `relive settings` finds the rest."""

import re

import pytest
from helpers import command

import relive
from relive.agents.registry import AGENTS
from relive.cli.help import COMMON
from relive.cli.main import _parser, main
from relive.cli.train import AGENT_HELP
from relive.settings.foreign_names import SYNONYMS, TERMS
from relive.training.settings import RunSettings

EVERY_NAME = {name for kind in (RunSettings, *AGENTS.values()) for name in kind.describe()}


def help_of(capsys, monkeypatch, *words):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--help"])
    return capsys.readouterr().out


def found(*words):
    return [entry["name"] for entry in command("settings", *words, "--json").json["settings"]]


def test_help_lists_every_command_on_one_screen(capsys, monkeypatch):
    text = help_of(capsys, monkeypatch)
    (commands,) = (action.choices for action in _parser()._actions if action.choices)
    assert set(re.findall(r"^    (\w+)", text, re.MULTILINE)) == set(commands)
    assert len(text.splitlines()) <= 60


def test_trains_help_has_the_common_settings_and_every_agent(capsys, monkeypatch):
    text = help_of(capsys, monkeypatch, "train")
    assert re.findall(r"^  (\w+) = ", text, re.MULTILINE) == list(COMMON)
    assert "gamma = 0.99" in text
    assert len(text.splitlines()) <= 60
    assert set(re.findall(r"[\w-]+", AGENT_HELP)) >= set(AGENTS)


def test_the_whole_list_has_every_setting_with_its_default_and_unit():
    listed = dict(reversed(re.findall(r"^  (\w+) = (.*)$", command("settings").out, re.MULTILINE)))
    assert listed.keys() == EVERY_NAME
    assert [listed[name] for name in ("gamma", "double", "warmup_steps")] == ["0.99", "true", "auto  (steps)"]
    for kind in (relive.DQN, RunSettings):
        for name, description in kind.describe().items():
            assert kind.converted(name, listed[name].partition("  (")[0]) == description.default
            unit = name.rpartition("_")[2]
            if unit in ("steps", "episodes", "updates", "seconds", "minutes"):
                assert listed[name].endswith(f"({unit})")


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("replay buffer", "replay_capacity"),
        ("discount", "gamma"),
        ("Learning Rate", "learning_rate"),
        ("lr", "learning_rate"),
        ("target update", "tau"),
        ("polyak", "tau"),
        ("buffer_size", "replay_capacity"),
        ("n-step", "n_step"),
        ("frame stack", "history"),
        ("HER", "hindsight"),
        ("epsilon-greedy", "epsilon_start"),
        ("reward normalization", "normalize_rewards"),
        ("C51", "head"),
    ],
)
def test_the_fields_terms_find_their_setting_first(words, first):
    assert found(*words.split())[0] == first


def test_every_synonym_names_a_setting():
    assert {*SYNONYMS.values(), *(name for names in TERMS.values() for name in names)} <= EVERY_NAME


def test_an_agent_narrows_the_list_and_gives_its_own_defaults():
    assert set(found("--agent", "sac")) == {*relive.SAC.describe(), *RunSettings.describe()}
    assert "tau" not in found("--agent", "tabular")
    assert "batch_size = 128" in command("settings", "batch_size", "--agent", "sac").out
    assert "der sets it to 20" in command("settings", "n_step", "--agent", "der").out


def test_a_name_with_two_meanings_shows_both():
    text = command("settings", "temperature_start").out
    assert "Boltzmann" in text and "SAC" in text


@pytest.mark.parametrize(
    ("words", "remedy"),
    [(["gamm4"], "Did you mean gamma?"), (["atoms", "--agent", "sac"], "atoms is for dqn"), (["--agent", "dq"], "dqn")],
)
def test_a_search_that_finds_nothing_says_what_to_try(words, remedy):
    done = command("settings", *words)
    assert (done.status, done.out) == (2, "")
    assert remedy in done.err
