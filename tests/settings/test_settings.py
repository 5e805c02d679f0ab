"""Settings: their types, their bounds, and what is said about those that are wrong."""

import dataclasses
import pickle
import re
import tomllib

import numpy as np
import pytest
from small_runs import BARE, Run, refusal
from toy_envs import Counter

import relive
from relive import DDPG, DQN, PPO, SAC, TD3, ReliveError
from relive.settings.foreign_names import STABLE_BASELINES3
from relive.training.settings import RunSettings

EVERY_NAME = {name for kind in (DQN, SAC, TD3, PPO, RunSettings) for name in kind.describe()}


@pytest.mark.parametrize(
    ("name", "forms", "value"),
    [
        ("warmup_steps", [1e5, "1e5", "100_000", " 100000 ", np.int32(100_000)], 100_000),
        ("warmup_steps", [None, "none", "Auto"], None),
        ("gamma", ["0.25", "1/4", "25e-2", np.float32(0.25)], 0.25),
        ("gamma", [1, "1"], 1.0),
        ("double", ["False", "no", "off", 0, np.False_], False),
        ("hidden", [[8, 4], "8,4", "[8, 4]", "(8, 4)", np.array([8, 4])], (8, 4)),
        ("hidden", [8, "8", "[8]"], (8,)),
        ("hidden", [[], "", "[]"], ()),
        ("activation", ["Leaky-ReLU"], "leaky_relu"),
        ("activation", [None, "None"], "none"),
        ("epsilon", ["1/2", 0.5], 0.5),
        ("epsilon", ["[[0, 1], [1e3, 0.5]]", np.array([[0, 1], [1000, 0.5]])], ((0.0, 1.0), (1000.0, 0.5))),
    ],
)
def test_a_value_may_be_written_in_the_usual_ways(name, forms, value):
    assert {repr(getattr(DQN(**{name: form}), name)) for form in forms} == {repr(value)}


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("batch_size", [1.5, "ten", "1,000", True, None, [3], float("inf")], "a whole number"),
        ("n_step", [2**63, "1e30"], "below 2^63"),
        ("gamma", ["0,9", "nan", float("nan"), "1/0", True, 10**400, f"{10**400}/1"], "a number"),
        ("double", ["maybe", 2, None], "true or false"),
        ("hidden", [[8, 1.5], "8 4", [[8]]], "each item a whole number"),
        ("adam_betas", [0.9, [0.1, 0.2, 0.3]], "a list of 2"),
        ("loss", ["mse", 1], "one of squared, huber"),
        ("gamma", [1.01], "at most 1"),
        ("gamma", [-0.01], "at least 0"),
        ("learning_rate", [0], "above 0"),
        ("hidden", [[8, 0]], "at least 1"),
        ("adam_betas", [(0.9, 1)], "below 1"),
        ("epsilon", [1.5], "at most 1"),
        ("epsilon", [[], [[5, 1], [5, 0]], [[0, 2]], [[-1, 0]]], "rising counts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_value_names_the_setting_and_what_it_takes(name, values, words):
    for value in values:
        with pytest.raises(ReliveError, match=f"^{name} .*{re.escape(words)}"):
            DQN(**{name: value})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gama", "gamma"),
        ("step", "steps"),
        ("learningrate", "learning_rate"),
        ("Batch_Size", "batch_size"),
        ("GAMMA", "gamma"),
        ("duelling", "dueling"),
        ("lr", "learning_rate"),
        ("discount", "gamma"),
        ("num_envs", "envs"),
    ],
)
def test_an_unknown_setting_names_the_nearest(typed, meant):
    assert f"Did you mean {meant}?" in refusal(Counter, **{typed: 1})


def test_a_runs_setting_given_to_an_agent_is_sent_to_train():
    with pytest.raises(ReliveError, match=r"DQN has no setting steps\. .*relive\.train") as raised:
        DQN(steps=100)
    assert "Did you mean" not in str(raised.value)


def test_stable_baselines3s_names_are_translated():
    assert "Use replay_capacity" in refusal(Counter, buffer_size=1000)
    with pytest.raises(ReliveError, match="Use warmup_steps"):
        DQN(learning_starts=10)
    assert not EVERY_NAME & STABLE_BASELINES3.keys()
    translations = {re.match(r"\w+", text)[0] for text in STABLE_BASELINES3.values()}
    assert translations - EVERY_NAME == {"out", "on_event", "progress"}


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("huber_delta", 1.0, {}),
        ("rmsprop_momentum", 0.9, {}),
        ("adam_epsilon", 1e-4, {"optimizer": "rmsprop"}),
        ("tau", 0.02, {"target_sync_steps": 5}),
        ("target_sync_episodes", 5, {"target_sync_updates": 5}),
        ("epsilon_end", 0.1, {"epsilon": 0}),
        ("epsilon_decay_steps", 5, {"epsilon_decay_episodes": 5}),
        ("epsilon_by_episode", [[0, 1]], {"epsilon": 0.1}),
        ("hold_exponent", 1, {"hold_max_steps": 1}),
        ("update_every_steps", 5, {"update_every_episodes": 5}),
        ("gradient_clip_value", 1, {"gradient_clip_norm": 1}),
        ("learning_rate_decay_steps", 5, {"learning_rate_schedule": "constant"}),
        ("hidden", (8,), {"network": "net.py:Net"}),
        ("validation_episodes", 5, {"validation": False}),
        ("histogram_every_steps", 5, {"tensorboard": False}),
        ("warm_start_replay", True, {}),
    ],
)
def test_a_setting_that_would_have_no_effect_is_an_error(name, value, others):
    assert refusal(Counter, **others | {name: value}).startswith(f"{name} cannot apply")


@pytest.mark.parametrize("kind", [DQN, DDPG, TD3, SAC, RunSettings])
def test_declarations_are_complete_and_their_defaults_valid(kind):
    for name, description in kind.describe().items():
        assert description.help.endswith("."), name
        assert kind.converted(name, description.default) == description.default
        declared = kind.__dataclass_fields__[name].metadata["description"]
        assert {*declared.only_with, *declared.without} <= {*kind.describe(), *DQN.describe(), "batch_norm"}
        assert description.default is None or not description.auto


def test_settings_are_frozen_dataclasses():
    agent = DQN(gamma=0.9, target_sync_steps=10)
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.gamma = 0.5
    assert repr(agent) == "DQN(gamma=0.9, target_sync_steps=10)"
    assert dataclasses.replace(agent, n_step="2") == DQN(gamma=0.9, n_step=2, target_sync_steps=10)
    assert {agent, pickle.loads(pickle.dumps(agent)), DQN(**dataclasses.asdict(agent))} == {agent}
    for change, words in [({"gamma": 2}, "at most 1"), ({"tau": 0.5}, "cannot apply"), ({"gama": 1}, "gamma")]:
        with pytest.raises(ReliveError, match=words):
            dataclasses.replace(agent, **change)


def stored(run):
    return tomllib.loads((run / "config.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("agent", ["dqn", "DQN", DQN, DQN(), "relive:DQN"], ids=repr)
def test_an_agent_may_be_a_name_a_class_or_settings(agent):
    assert stored(Run(Counter, agent).result.run)["agent"] == "dqn"


@pytest.mark.parametrize(("agent", "words"), [("dqm", "Did you mean dqn?"), (1000, "agent must be"), (dict, "must be")])
def test_a_wrong_agent_is_explained(agent, words):
    assert words in refusal(Counter, agent)


def test_keywords_override_the_agents_settings():
    config = stored(Run(Counter, DQN(gamma=0.5, n_step=2), gamma=0.7).result.run)
    assert (config["gamma"], config["n_step"]) == (0.7, 2)


def test_an_agents_stated_default_overrides_a_config_file(tmp_path):
    (tmp_path / "file.toml").write_text("gamma = 0.9\nn_step = 2")
    config = stored(Run(Counter, DQN(gamma=0.99), config="file.toml").result.run)
    assert (config["gamma"], config["n_step"]) == (0.99, 2)


def test_automatic_settings_become_numbers_in_the_config():
    config = stored(relive.train(Counter, steps=50, hidden=8, progress=False, **BARE | {"validation": True}).run)
    wanted = dict(warmup_steps=10, epsilon_decay_steps=20, learning_rate_decay_steps=50, replay_capacity=1_000_000)
    wanted |= dict(envs=1, threads=1, validation_every_steps=1000, validation_share=0.15)
    assert {name: config[name] for name in wanted} == wanted


@pytest.mark.parametrize(
    "settings",
    [
        dict(validation=True, validation_every_steps=50, validation_episodes=2, seed=3, envs=2),
        dict(steps=..., episodes=8, optimizer="rmsprop", loss="huber", target_sync_episodes=2, activation=None),
        dict(epsilon=[[0, 1], [50, 0.1]], update_every_episodes=2, updates_per_step="1/3", hold_max_steps=1),
        dict(env_kwargs={"sutton_barto_reward": True}, wrappers=[{"name": "TimeLimit", "max_episode_steps": 15}]),
    ],
    ids=["validated", "by_episodes", "in_bursts", "wrapped"],
)
def test_a_runs_config_repeats_it(settings):
    first = Run("CartPole-v1", **{"steps": 150} | settings).result.run
    second = relive.train(config=first / "config.toml", progress=False).run
    assert first != second
    for name in ("config.toml", "episodes.csv", "validation.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()
    assert relive.load(first).values(np.ones(4)).tolist() == relive.load(second).values(np.ones(4)).tolist()
