"""Presets have their papers' numbers, and whatever the user states takes their place without a clash."""

import json
import tomllib
from pathlib import Path

import pytest
from helpers import command
from run_tools import Drift, differences, resume, train, train_until
from switches import Scene

import relive
from relive.agents.computed_defaults import suited_preprocessing
from relive.agents.dqn.presets import PRESETS
from relive.builder.config import configure, parse_assignments
from relive.core.observation_spec import Image, ObservationSpec
from relive.core.types import Field
from relive.experiments.sweep.plan import make_plan, parse_grid

FRAMES_PER_STEP = 4
EVERY_PAPER = dict(
    gamma=0.99, batch_size=32, replay_capacity=10**6, reward_clip=1, end_on_life_loss=True, envs=1, history=4,
    resize=[84, 84], activation="relu", layer_norm=False, normalize_observations=False, normalize_rewards=False,
    cut_n_step=False, hold_max_steps=1, learning_rate_schedule="constant", weight_decay=0, random_shift_pixels=0,
    munchausen=False, history_actions=False, update_every_steps=1,
)  # fmt: skip
RAINBOW = dict(
    double=True, dueling=True, dueling_streams=True, head="categorical", atoms=51, value_min=-10, value_max=10,
    prioritized=True, priority_alpha=0.5, priority_beta=0.4, noisy=True, noise="factorized", epsilon=0,
    optimizer="adam", adam_epsilon=0.00015, gradient_clip_norm=10,
)  # fmt: skip
PAPERS = {
    "nature-dqn": dict(
        steps=200e6 / FRAMES_PER_STEP, warmup_steps=200e3 / FRAMES_PER_STEP, target_sync_steps=40e3 / FRAMES_PER_STEP,
        epsilon_decay_steps=4e6 / FRAMES_PER_STEP, updates_per_step=FRAMES_PER_STEP / 16, epsilon_end=0.1, n_step=1,
        double=False, dueling=False, prioritized=False, noisy=False, head="scalar", loss="huber", huber_delta=1,
        optimizer="rmsprop", learning_rate=0.00025, rmsprop_decay=0.95, rmsprop_centered=True, rmsprop_momentum=0,
        rmsprop_epsilon=0.01 / 1024, rmsprop_epsilon_in_root=True, image_encoder="nature", hidden=[512],
    ),
    "rainbow-atari": RAINBOW | dict(
        steps=200e6 / FRAMES_PER_STEP, warmup_steps=80e3 / FRAMES_PER_STEP, target_sync_steps=32e3 / FRAMES_PER_STEP,
        priority_beta_steps=200e6 / FRAMES_PER_STEP, updates_per_step=0.25, n_step=3, noise_sigma=0.5,
        learning_rate=0.0000625, image_encoder="nature", hidden=[512],
    ),
    "der": RAINBOW | dict(
        steps=100_000, warmup_steps=1600, target_sync_updates=2000, priority_beta_steps=100_000, updates_per_step=1,
        n_step=20, noise_sigma=0.1, learning_rate=0.0001, image_encoder="der", hidden=[256],
    ),
}  # fmt: skip
BRIEF = dict(steps=60, warmup_steps=20, executor="eager", validation=False, tensorboard=False, replay_capacity=200)
PICTURES = dict(env=Scene, env_kwargs=dict(observation="image", side=40))


def stored(run):
    return tomllib.loads(Path(run, "config.toml").read_text(encoding="utf-8"))


def settled(out, **settings):
    """What a run's config says, without any training."""
    train_until(0, out, **BRIEF | settings)
    return stored(out)


def part(config, names):
    return {name: config.get(name) for name in names}


@pytest.mark.parametrize("agent", PAPERS)
def test_on_atari_a_papers_preset_has_its_numbers(agent, monkeypatch):
    pytest.importorskip("ale_py")
    monkeypatch.setattr("relive.replay.buffer.usable_memory_bytes", lambda: 2**34)  # it is claimed only as rows arrive
    for _ in relive.Training("PongNoFrameskip-v4", agent, out="run", validation=False, report=False, executor="eager"):
        break
    expected = EVERY_PAPER | PAPERS[agent] | {"tau": None, "agent": agent}
    assert part(stored("run"), expected) == expected


def test_rainbow_is_the_defaults_with_the_extensions_on():
    plain, rainbow = settled("plain"), settled("rainbow", agent="rainbow")
    changed = {name: rainbow[name] for name in plain.keys() & rainbow.keys() if plain[name] != rainbow[name]}
    assert changed == dict(agent="rainbow", prioritized=True, noisy=True, head="categorical", epsilon=0)
    assert rainbow["double"] and rainbow["dueling"] and rainbow["n_step"] > 1


OVERRIDES = [
    ("nature-dqn", dict(tau=0.02), dict(target_sync_steps="none")),
    ("nature-dqn", dict(target_sync_updates=5), dict(target_sync_steps="none", tau=None)),
    ("nature-dqn", dict(optimizer="adam"), dict(rmsprop_decay=None, learning_rate=0.00025)),
    ("nature-dqn", dict(head="quantile"), dict(loss=None, huber_delta=None)),
    ("nature-dqn", dict(loss="squared", double=True, layer_norm=True, n_step=4), dict(huber_delta=None)),
    ("nature-dqn", dict(noisy=True), dict(epsilon=0, epsilon_end=None)),
    ("nature-dqn", dict(noisy=True, epsilon_end=0.1), dict(epsilon="none", epsilon_decay_steps=10**6)),
    ("nature-dqn", dict(exploration="boltzmann"), dict(epsilon_end=None, hold_max_steps=None)),
    ("nature-dqn", dict(epsilon_decay_episodes=3, reward_clip="none"), dict(epsilon_decay_steps=None)),
    ("nature-dqn", dict(episodes=4, steps=None), dict(steps="none")),
    ("rainbow", dict(noisy=False), dict(epsilon="none", epsilon_start=1)),
    ("rainbow", dict(head="scalar", prioritized=False), dict(atoms=None)),
    ("rainbow-atari", dict(dueling=False), dict(dueling_streams=None)),
    ("rainbow-atari", dict(gradient_clip_value=1), dict(gradient_clip_norm="none")),
    ("rainbow-atari", dict(noise="independent"), dict(noise_sigma=0.017)),
    ("rainbow-atari", dict(noisy=False, head="implicit", optimizer="rmsprop"), dict(noise=None, value_max=None)),
    ("der", dict(target_sync_steps=9, atoms=11), dict(target_sync_updates=None, value_max=10)),
    ("der", dict(history=1, grayscale=False, resize="none", image_encoder="nature"), dict(pixels=True)),
    ("nature-dqn", dict(resize=[36, 38], tau=0.02), dict(history=4, grayscale=True, image_encoder="nature")),
]  # fmt: skip


@pytest.mark.parametrize("agent, stated, following", OVERRIDES)
def test_what_is_stated_overrides_a_preset_and_the_config_repeats_the_run(agent, stated, following):
    """A setting that is not in use is absent from the config."""
    train("run", agent=agent, **BRIEF | (PICTURES if "resize" in stated else {}) | stated)
    assert part(stored("run"), stated | following) == stated | following
    relive.train(config="run/config.toml", out="again", progress=False)
    assert differences("run", "again", ("config.toml", "last.safetensors", "episodes.csv")) == []


@pytest.mark.parametrize("agent", PRESETS)
def test_any_one_setting_at_its_plain_default_overrides_a_preset(agent):
    for name in PRESETS[agent].settings:
        default = relive.DQN.describe()[name].default
        assert getattr(configure({}, {"agent": agent, name: default}).agent, name) == default


@pytest.mark.parametrize(
    "stated, following",
    [
        (dict(tau=0.02), dict(target_sync_updates="none")),
        (dict(history=1, resize="none", updates_per_step=0.5, epsilon_end=0.02), dict(target_sync_updates=100)),
        (dict(noisy=True), dict(epsilon=0, epsilon_end=None, history=4)),
    ],
)
def test_what_is_stated_overrides_the_defaults_for_images(stated, following):
    train("run", **BRIEF | PICTURES | stated, image_encoder="der")
    assert part(stored("run"), stated | following) == stated | following
    relive.train(config="run/config.toml", out="again", progress=False)
    assert differences("run", "again", ("config.toml", "last.safetensors")) == []


@pytest.mark.parametrize(
    "first, flags, expected",
    [
        ("nature-dqn", dict(optimizer="adam", tau=0.1), dict(rmsprop_decay=None, target_sync_steps="none", n_step=1)),
        ("rainbow", dict(noisy=False), dict(epsilon="none", epsilon_start=1, prioritized=True)),
        ("dqn", dict(agent="rainbow"), dict(noisy=True, prioritized=True, head="categorical", batch_size=8)),
        ("rainbow", dict(agent="dqn"), dict(noisy=False, epsilon="none", head="scalar", batch_size=8)),
    ],
)
def test_flags_override_what_a_saved_config_only_inherited(first, flags, expected):
    settled("first", agent=first)
    relive.train(config="first/config.toml", out="second", progress=False, **flags | dict(steps=1))
    assert part(stored("second"), flags | expected) == flags | expected


def test_a_file_of_settings_overrides_a_preset_that_a_flag_names():
    agent = configure({"double": True, "tau": 0.02}, {"agent": "Nature_DQN"}).agent
    assert (agent.double, agent.tau, agent.target_sync_steps, agent.optimizer) == (True, 0.02, None, "rmsprop")


def test_an_error_says_when_a_value_is_the_presets():
    with pytest.raises(relive.ReliveError, match=r"adam_epsilon cannot .* nature-dqn sets optimizer = rmsprop"):
        configure({}, dict(agent="nature-dqn", adam_epsilon=1e-4))


def test_a_run_resumes_with_its_overrides_and_refuses_another_preset():
    settings = BRIEF | dict(agent="nature-dqn", tau=0.02, double=True, optimizer="adam")
    train("unbroken", **settings, log_every_steps=10)
    train_until(30, "run", **settings, log_every_steps=10)
    for changes, words in [(dict(agent="der"), "agent = nature-dqn"), (dict(double=False), "double = True")]:
        with pytest.raises(relive.ReliveError, match=words):
            train_until(40, "run", **settings | changes, log_every_steps=10)
    assert resume("run") == []
    assert differences("unbroken", "run", ("config.toml", "last.safetensors", "episodes.csv")) == []


def test_a_sweep_passes_on_values_that_equal_the_plain_defaults():
    given = parse_assignments(["env=CartPole-v1", "agent=nature-dqn", "tau=0.02"])
    runs = make_plan({}, given, parse_grid(["double=true,false", "optimizer=adam,rmsprop"]), 1).runs
    agents = [configure({}, settings).agent for settings in json.loads(json.dumps(runs)).values()]
    assert [(agent.double, agent.optimizer, agent.target_sync_steps, agent.n_step) for agent in agents] == [
        (double, optimizer, None, 1) for double in (True, False) for optimizer in ("adam", "rmsprop")
    ]


def test_a_sweeps_run_has_its_preset_and_its_overrides():
    flags = [f"--set={name}={value}" for name, value in (BRIEF | dict(hidden=8, report=False, double=True)).items()]
    done = command("sweep", "CartPole-v1", "--seeds=1", "--over=agent=nature-dqn", "--out=all", "--json", *flags)
    assert [run["status"] for run in done.json["runs"]] == ["finished"]
    (run,) = Path("all").glob("*seed=0")
    assert part(stored(run), ("agent", "n_step", "double")) == dict(agent="nature-dqn", n_step=1, double=True)


@pytest.mark.parametrize(
    "shape, layout, names",
    [
        ((96, 96, 3), "channels_last", {"image_encoder", "resize", "grayscale", "history"}),
        ((4, 84, 84), "channels_first", {"image_encoder", "resize"}),
        ((4, 84, 84, 3), "channels_last", {"image_encoder", "resize", "grayscale"}),
        ((10, 10, 4), "channels_last", set()),
    ],
)
def test_a_papers_preprocessing_applies_as_far_as_it_suits(shape, layout, names):
    obs_spec = ObservationSpec(
        (Field("observation", (), shape, "uint8"),), images=(Image("observation", layout, (0, 0)),)
    )
    assert suited_preprocessing(PRESETS["der"].images, obs_spec).keys() == names


def test_help_lists_the_presets():
    text = command("settings").out
    assert all(f"  {name:<15}{preset.help}" in text for name, preset in PRESETS.items())
    assert "or none" not in text


def test_an_image_setting_without_pixels_names_only_a_value_that_would_help():
    with pytest.raises(relive.ReliveError, match=r"resize cannot apply: it needs pixels = true, but pixels is false\."):
        train("run", Drift, pixels=False, resize=32)


def test_a_papers_preset_reads_a_grid_as_it_is():
    config = settled("run", agent="nature-dqn", env=Scene, env_kwargs=dict(observation="image", side=8))
    expected = dict(pixels=True, grayscale=False, resize="none", history=1, updates_per_step=0.25, head="scalar")
    assert part(config, expected) == expected


def test_a_papers_length_is_only_a_default_so_a_threshold_still_ends_the_run():
    config = settled("run", env="CartPole-v1", agent="der", steps=None)
    assert (config["steps"], config["stop_at"]) == (100_000, 475)
