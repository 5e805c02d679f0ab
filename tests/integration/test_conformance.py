"""What every agent and preset promises. One that is added to the registry is tested here with no further work.

The same is asked of the configurations in switches.py, which hold every pair of the Q-learner's switches.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import command
from run_tools import SETTINGS, DictDrift, Drift, differences, timeless_progress, train, train_until, weights
from switches import (
    CONFIGURATIONS,
    ROLLOUTS,
    THERE_AND_BACK,
    WIDER_SPACES,
    Depot,
    OwnLayers,
    Scene,
    lean_right,
    leaves_of,
    settings_of,
)
from torch import nn

import relive
from relive.agents.dqn.presets import PRESETS
from relive.agents.registry import AGENTS, find_agent
from relive.engine.runtime import open_session
from relive.envs.actions.masks import legal_actions
from relive.envs.spaces import Spaces


class NoisyNetwork(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


COMMON = dict(steps=300, validation_every_steps=100, validation_episodes=3, log_every_steps=50)
VARIANTS = {
    "defaults": {},
    "three environments": dict(envs=3),
    "dict observation": dict(env=DictDrift),
    "bursts": dict(update_every_steps=32, updates_per_step=0.3),
    "bursts by episode": dict(update_every_episodes=2),
    "hard sync": dict(target_sync_updates=17),
    "rmsprop": dict(optimizer="rmsprop", rmsprop_momentum=0.5, rmsprop_centered=True),
    "dropout and batch norm": dict(network=NoisyNetwork, hidden=None),
    "replay that wraps": dict(replay_capacity=70, envs=2),
    "eager": dict(executor="eager"),
    "onnx": dict(executor="onnx"),
}
# Short enough that rounding cannot build up, so that the one run also serves to compare the executors.
BRIEF = dict(steps=80, warmup_steps=40, updates_per_step=0.4, validation_every_steps=60, validation_episodes=1)
BRIEF |= dict(log_every_steps=60, replay_capacity=60, batch_size=4, tensorboard=False, device="cpu")
BESIDE_THE_POINT = "is made for logged data|There is no success rate|No training episode reached"
SCREEN = dict(env=Scene, env_kwargs=dict(observation="image", side=40), resize=(36, 36))


class Plan(NamedTuple):
    agent: str
    settings: dict
    executor: str = "native"  # the one that the engine should pick


CASES = [
    pytest.param(Plan(agent, COMMON | settings, settings.get("executor", "native")), id=f"{agent}, {variant}")
    for agent, kind in AGENTS.items()
    for variant, settings in VARIANTS.items()
    if agent not in PRESETS and settings.keys() - {"env", "envs", "executor"} <= kind.describe().keys()
    if agent == "dqn" or variant == "defaults" or (agent, variant) == ("sac", "replay that wraps")  # and see MIXES
]
PAST, SHIFTED = dict(history=3, history_actions=True), dict(random_shift_pixels=2, updates_per_step=0.4)
SMALL_MODEL, GUIDED = dict(model_hidden=(8,), model_batch_size=4), dict(heuristic=lean_right, heuristic_weight=0.5)
DYNA, VAE = SMALL_MODEL | dict(dyna=True, imagined_steps=2), dict(vae=True, vae_latents=3, vae_hidden=(8,))
TASK, LOGIC = dict(task=THERE_AND_BACK), dict(logic_keys=("half",), logic_epsilon=True, logic_predictor=True)
TABLE = dict(bin_ranges=((-1, 1),), batch_size=None, updates_per_step=None)
# An agent, the scene, and settings.
MIXES = [
    ("sac", dict(observation="dict+image", continuous=True), PAST | SHIFTED | dict(prioritized=True, envs=2)),
    ("sac", dict(continuous=True), dict(batch_norm=True, encoder=OwnLayers, action_noise="gaussian", n_step=1)),
    ("sac", dict(observation="dict", masked=True), PAST | dict(prioritized=True, clamp_targets=True)),
    ("sac", dict(observation="image", side=9), dict(batch_norm=True, critics=1)),
    ("td3", dict(observation="image", continuous=True), dict(encoder=OwnLayers, target_sync_updates=5)),
    ("td3", dict(observation="dict", continuous=True), PAST | dict(action_noise="ou", prioritized=True, envs=3)),
    ("ddpg", dict(observation="dict+image", masked=True), SHIFTED | dict(prioritized=True, envs=2)),
    ("iql", dict(observation="dict+image", side=9, masked=True), PAST | dict(prioritized=True, clamp_targets=True)),
    ("cql", dict(masked=True), dict(head="quantile", prioritized=True, envs=2)),
    ("a3c", dict(observation="dict+image", side=9, masked=True), PAST | dict(envs=3)),
    ("a3c", dict(continuous=True), dict(envs=2, encoder=OwnLayers)),
    ("sac", dict(continuous=True), dict(update_every_steps=8, optimizer="rmsprop", target_sync_updates=5, envs=3)),
    ("ddpg", {}, dict(layer_norm=False, critics=3, actor_hidden=(5,))),
    ("dqn", dict(observation="dict", masked=True), PAST | DYNA | GUIDED | dict(prioritized=True, envs=2)),
    ("td3", dict(observation="image", continuous=True), DYNA | dict(history=2)),
    ("lookahead", dict(observation="dict", masked=True), PAST | SMALL_MODEL | GUIDED | TASK | dict(prioritized=True)),
    ("tabular", dict(observation="dict", masked=True), TABLE | GUIDED | TASK | dict(double=True, n_step=3, envs=2)),
    ("tabular", {}, TABLE | dict(history=2, history_actions=True, update_every_steps=4, bins=(3,), planning_steps=3)),
    (
        "dqn",
        dict(observation="dict+image", masked=True),
        PAST | VAE | DYNA | GUIDED | TASK | dict(conditioning="heads"),
    ),
    ("sac", dict(observation="image", continuous=True), VAE | SHIFTED | dict(prioritized=True, envs=2)),
    ("a3c", dict(observation="dict+image"), VAE | GUIDED | dict(logic_keys=("half",), conditioning="scale_shift")),
    ("sac", dict(observation="image goal", continuous=True), VAE | dict(latent_goals=True, history=2, envs=2)),
    ("dqn", dict(observation="image goal"), VAE | dict(latent_goals=True, vae_file="frozen")),
    ("dqn", dict(observation="dict"), LOGIC | dict(conditioning="scale_shift", noisy=True, epsilon="none", history=2)),
    ("sac", dict(continuous=True), LOGIC | TASK | GUIDED | dict(conditioning="heads", logic_keys=None, envs=2)),
]
for number, (name, scene, settings) in enumerate(MIXES):
    plan = Plan(name, BRIEF | dict(env=Scene, env_kwargs=scene) | settings)
    CASES.append(pytest.param(plan, id=f"{name}, mix {number}"))
for number, (name, depot, settings) in enumerate(WIDER_SPACES):
    plan = Plan(name, BRIEF | dict(env=Depot, env_kwargs=depot) | settings)
    CASES.append(pytest.param(plan, id=f"{name}, wider {number}"))
# Algorithms from outside the package get the same.
MAXMIN, PLAIN_DDPG = f"{Path(__file__).parents[2]}/examples/maxmin.py:Maxmin", "own_algorithms:PlainDDPG"
for name, scene, settings in [
    (MAXMIN, dict(observation="dict", masked=True), PAST | dict(members=3, prioritized=True, envs=2)),
    (MAXMIN, dict(observation="image", side=9), dict(target_sync_updates=5)),
    (PLAIN_DDPG, dict(continuous=True), dict(encoder=OwnLayers, prioritized=True)),
]:
    plan = Plan(name, BRIEF | dict(env=Scene, env_kwargs=scene) | settings)
    CASES.append(pytest.param(plan, id=f"{name.rpartition(':')[2]}, {scene.get('observation', 'vector')}"))
for name, preset in PRESETS.items():
    CASES.append(pytest.param(Plan(name, BRIEF), id=f"{name}, defaults"))
    if preset.images:
        CASES.append(pytest.param(Plan(name, BRIEF | SCREEN), id=f"{name}, images"))
for number, switches in enumerate(CONFIGURATIONS):
    plan = Plan("dqn", BRIEF | settings_of(switches) | dict(envs=1 + number % 2))
    CASES.append(pytest.param(plan, id=f"pairs {number}"))
if torch.cuda.is_available():
    for on_cpu in list(CASES):
        ((agent, settings, _),) = on_cpu.values
        if settings.get("executor") == "onnx":
            continue
        settings = settings | dict(device="cuda", precision="float32")
        CASES.append(
            pytest.param(Plan(agent, settings, settings.get("executor", "cuda_graph")), id=f"GPU, {on_cpu.id}")
        )


def takes_continuous_actions(agent):
    env = Drift(continuous=True)
    try:
        find_agent(agent)().check_actions(Spaces(env.observation_space, env.action_space))
    except relive.ReliveError:
        return False
    return True


def without_unknown(agent):
    known = find_agent(agent).describe().keys() - find_agent(agent).idle.keys()
    return dict.fromkeys(SETTINGS.keys() - known - {"steps", "log_every_steps", "report"})


class Moment(NamedTuple):
    observation: object
    mask: object  # None unless the environment gives one beside the observation
    action: object
    values: object  # None where actions are continuous


def play(policy, env, seed, is_continuous):
    """One episode, cut short."""
    policy.reset()
    (observation, info), moments = env.reset(seed=seed), []
    for _ in range(8):
        masks = {"mask": info["action_mask"]} if "action_mask" in info else {}
        values = None if is_continuous else policy.values(observation, **masks)
        moments.append(Moment(observation, masks.get("mask"), policy.act(observation, **masks), values))
        observation, _, terminated, truncated, info = env.step(moments[-1].action)
        if terminated or truncated:
            break
    return moments


@dataclass
class Case:
    settings: dict
    run: Path  # unbroken
    result: relive.Result
    executor: str
    play: object  # from a policy to its episodes
    episodes: list  # by the networks in memory when that run ended


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    agent, changes, executor = request.param
    folder = tmp_path_factory.mktemp("conformance")
    usual = dict(env=Drift, agent=agent, env_kwargs={"continuous": takes_continuous_actions(agent)})
    settings = usual | without_unknown(agent) | changes
    settings |= {"warmup_steps": None} if agent == "a3c" else ROLLOUTS if agent == "ppo" else {}
    if "vae_file" in settings:
        made = dict(env_kwargs=settings["env_kwargs"], steps=30, updates=2, vae_latents=3, vae_hidden=(8,))
        settings["vae_file"] = relive.train_vae(Scene, out=folder / "vae.safetensors", **made).path
    continuous = settings["env_kwargs"].get("continuous", False)
    given = {name: value for name, value in (SETTINGS | settings).items() if value is not None}
    training = relive.Training(out=folder / "run", **given)
    notices = [event.message for event in training if event.kind == "notice"]
    assert [notice for notice in notices if not re.search(BESIDE_THE_POINT, notice)] == []
    env = settings["env"](**settings["env_kwargs"])
    env = settings["task"].wrap(env) if "task" in settings else env

    def episodes(policy):
        return [play(policy, env, seed, continuous) for seed in range(10)]

    return Case(settings, folder / "run", training.result, executor, episodes, episodes(training.policy))


def test_the_engine_picks_the_fast_executor(case):
    assert case.result.executor == case.executor
    assert case.result.updates > 10


at_defaults = pytest.mark.parametrize("case", [case for case in CASES if case.id.endswith("defaults")], indirect=True)


@at_defaults
def test_the_same_seed_gives_the_same_run(case):
    """For the other cases, the broken run below is a second one with the same seed."""
    train("again", **case.settings)
    assert differences(case.run, "again") == []
    assert timeless_progress("again") == timeless_progress(case.run)


@at_defaults
def test_another_seed_gives_another_run(case):
    train("other", **case.settings, seed=1)
    assert {"last.safetensors", "episodes.csv"} <= set(differences(case.run, "other"))


def test_resume_is_exact(case):
    # While learning, and in a longer run also in the warm-up; with several environments, in the middle of a round.
    stops = (67,) if case.settings["steps"] == BRIEF["steps"] else (47, 188)
    for step in stops:
        assert train_until(step, "broken", **case.settings, checkpoint_every_steps=stops[0]).steps == step
    assert train_until(10**9, "broken", **case.settings).stopped == "steps"
    assert differences(case.run, "broken") == []
    assert timeless_progress("broken") == timeless_progress(case.run)


def test_traced_equals_eager(case):
    settings, first = case.settings, case.result
    if settings["steps"] != BRIEF["steps"]:
        settings = settings | dict(steps=170, validation_every_steps=None, validation_episodes=None, validation=False)
    if any(weight.ndim == 4 for weight in weights(first.run).values()):  # convolutions may have been in bfloat16
        settings = settings | dict(precision="float32")
    if settings is not case.settings:
        graph = "cuda_graph" if settings.get("device") == "cuda" else "native"
        first = train("traced", **settings | dict(executor=graph))
        assert first.executor == graph
    second = train("eager", **settings | dict(executor="eager"))
    assert second.executor == "eager"
    assert first.updates == second.updates > 10
    traced, eager = weights(first.run), weights("eager")
    # A bias before batch norm has no true gradient, and the optimiser blows its rounding up into whole steps.
    drifting = ("0.bias", "running_mean") if settings.get("network") is NoisyNetwork else ()
    for name in (name for name in eager if not name.endswith(drifting)):
        is_convolution = eager[name].ndim == 4  # likewise for a rare weight of one, whose gradient happens to cancel
        assert np.isclose(traced[name], eager[name], rtol=1e-3, atol=2e-4).mean() >= 0.999, name
        tolerance = 2e-3 if is_convolution else 2e-4
        np.testing.assert_allclose(traced[name], eager[name], rtol=1e-3, atol=tolerance, err_msg=name)


def flat(action):
    return np.concatenate([np.ravel(leaf) for leaf in leaves_of(action)])


def exported_inputs(episode, now, policy):
    """What the export's notes tell a caller to give at one step, but for the memory."""
    spec, actions = policy._obs_spec, policy._actions
    steps = [max(0, step) for step in range(now + 1 - spec.history, now + 1)]
    window = [episode[step].observation for step in steps]
    window = [seen if isinstance(seen, dict) else {"observation": seen} for seen in window]
    for place, seen in enumerate(window):
        if "jobs" in seen:
            jobs = np.zeros((64, 4), np.float32)
            for row, job in zip(jobs, seen["jobs"], strict=False):
                row[:] = [*job["size"], job["kind"], 1]
            scene = seen["scene"]
            parts = {f"scene.{key}": scene[key] for key in scene} if isinstance(scene, dict) else {"scene": scene}
            window[place] = parts | {"jobs": jobs}
    row = {name: [seen[name] for seen in window] for name in window[0]} if spec.history > 1 else dict(window[0])

    def past(action):
        if actions.is_continuous:
            return action
        named = zip(actions.fields, leaves_of(action), strict=True)
        return actions.encode({field.name: np.array([leaf]) for field, leaf in named})[0]

    if spec.past_actions:
        first = np.float32([1]) if actions.is_continuous else spec.no_action
        row["past_actions"] = [past(episode[step - 1].action) if step else first for step in steps]
    if (mask := episode[now].mask) is not None:
        row["mask"] = legal_actions(mask, actions)
    return row


def test_an_exported_policy_acts_as_the_trained_one(case):
    """Over whole episodes, side by side in one batch."""
    assert command("export", case.run, "--which", "last", "--out", "policy.onnx").status == 0
    session, policy = open_session(Path("policy.onnx").read_bytes()), relive.load(case.run)
    ports, names = {port.name: port for port in session.get_inputs()}, [port.name for port in session.get_outputs()]
    states = np.zeros((len(case.episodes), ports["state"].shape[1] if "state" in ports else 0), np.float32)
    for now in range(max(map(len, case.episodes))):
        going = [number for number, episode in enumerate(case.episodes) if now < len(episode)]
        moments = [case.episodes[number][now] for number in going]
        rows = [exported_inputs(case.episodes[number], now, policy) for number in going]
        batch = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        if "past_actions" in batch and "float" in ports["past_actions"].type:
            batch["past_actions"] = np.float32(batch["past_actions"])
        outputs = session.run(None, batch | ({"state": states[going]} if "state" in ports else {}))
        outputs = dict(zip(names, outputs, strict=True))
        states[going] = outputs.get("next_state", 0)
        actions = np.column_stack([outputs[name].reshape(len(going), -1) for name in names if "action" in name])
        np.testing.assert_allclose(actions, [flat(moment.action) for moment in moments], atol=1e-5)
        if moments[0].values is not None:
            expected = np.array([moment.values for moment in moments])
            is_legal = np.isfinite(expected)
            np.testing.assert_allclose(outputs["values"][is_legal], expected[is_legal], rtol=1e-4, atol=1e-5)
    assert now >= 5


def test_a_loaded_policy_acts_as_the_trained_one(case):
    for ours, theirs in zip(case.play(relive.load(case.run, which="last")), case.episodes, strict=True):
        for loaded, trained in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(flat(loaded.action), flat(trained.action), atol=1e-5)
            if trained.values is not None:
                np.testing.assert_allclose(loaded.values, trained.values, rtol=1e-4, atol=1e-5)
