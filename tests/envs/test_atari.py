"""Atari games, against ALE's plain environment where that gives an independent answer.

A seeded reset loads the ROM again, which is slow, so games are short and most follow on unseeded.
"""

import contextlib
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from brief_checks import shorten_checks  # noqa: F401
from helpers import command
from PIL import Image
from policy_tools import Exported
from run_tools import checkpoint, differences, resume, train, train_until
from small_runs import Run, refusal

import relive
from relive.core.seeds import episode_seed
from relive.core.types import FIRST, LOST_LIFE, TERMINATED, TRUNCATED
from relive.envs import vector
from relive.envs.atari import AtariGame

pytest.importorskip("ale_py")

PONG, BREAKOUT = "PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"
LIGHT = dict(envs=1, resize=16, image_encoder="grid", updates_per_step=0.05)


def frames(game, actions, seed=None):
    return np.array([game.reset(seed=seed)[0], *(game.step(action)[0] for action in actions)])


@pytest.fixture
def emulators(monkeypatch):
    """The arguments of each that is made."""
    from ale_py import vector_env

    made, make = [], vector_env.AtariVectorEnv
    monkeypatch.setattr(
        vector_env, "AtariVectorEnv", lambda *words, **named: made.append(named) or make(*words, **named)
    )
    return made


@pytest.fixture(scope="module")
def pong_run(tmp_path_factory):
    arguments = {"max_episode_steps": 25, "actions": ["NOOP", "RIGHT", "LEFT"]}
    out = tmp_path_factory.mktemp("pong") / "run"
    return Run("ALE/Pong-v5", out=out, env_kwargs=arguments, envs=1, updates_per_step=0.1), arguments


@pytest.mark.parametrize(
    ("name", "arguments", "probability"),
    [("ALE/Pong-v5", {}, 0.25), (PONG, {}, 0), ("ale_py:ALE/Pong-v5", {"repeat_action_probability": 0}, 0)],
)
def test_actions_stick_as_the_id_defines(name, arguments, probability, emulators):
    game = relive.make_atari(name, noop_max=0, **arguments)
    plays = {frames(game, [2, 3] * 15, seed).tobytes() for seed in (0, None, None)}
    assert (len(plays) > 1) == (probability > 0)  # there is no other randomness in a game without no-ops
    assert emulators[0]["repeat_action_probability"] == probability
    assert game.observation_space == gym.spaces.Box(0, 255, (84, 84), np.uint8)


def test_a_step_is_four_frames_with_the_last_two_pooled():
    game = relive.make_atari(BREAKOUT, noop_max=0, fire_on_reset=False, actions=["left", 1, "RIGHT"])
    plain = gym.make(BREAKOUT, obs_type="grayscale")
    assert game.get_action_meanings() == ["LEFT", "FIRE", "RIGHT"]
    game.reset(seed=0), plain.reset(seed=0)
    for action in np.random.default_rng(0).integers(3, size=25):
        number = plain.unwrapped.get_action_meanings().index(game.get_action_meanings()[action])
        screens = [plain.step(number)[0] for _ in range(4)]
        # At 420 by 3,360 points, both grids' edges fall between points, so an area's mean is a plain one.
        fine = np.maximum(*screens[2:]).repeat(2, 0).repeat(21, 1)
        assert np.abs(game.step(action)[0] - fine.reshape(84, 5, 84, 40).mean((1, 3))).max() <= 1


def test_no_ops_vary_the_start_and_fire_serves_the_ball():
    game = relive.make_atari(PONG)
    assert len({frames(game, [0] * 20, seed).tobytes() for seed in (0, None, None, None)}) > 1
    for fires in (True, False):
        game = relive.make_atari(BREAKOUT, fire_on_reset=fires)
        game.reset(seed=0)
        assert [game.step(0)[4]["lives"] for _ in range(60)][-1] == 5 - fires


def test_the_same_seed_gives_the_same_games_whatever_came_before():
    game, actions = relive.make_atari("ALE/Breakout-v5"), np.random.default_rng(0).integers(4, size=40)
    first = [frames(game, actions, 2**40), frames(game, actions)]
    game.start_step(1)
    np.testing.assert_array_equal([frames(game, actions, 2**40), frames(game, actions)], first)


def test_the_rendered_frame_stays_in_step_with_the_game():
    game, rng = relive.make_atari("ALE/Breakout-v5", render_mode="rgb_array"), np.random.default_rng(0)
    for seed in (0, None):
        game.reset(seed=seed)
        for _ in range(50):
            frame = game.step(rng.integers(4))[0]
            grey = Image.fromarray(game.render()).convert("L")
            fine = np.array(grey).repeat(2, 0).repeat(21, 1).reshape(84, 5, 84, 40).mean((1, 3))
            assert np.abs(frame - fine)[40:].max() < 8  # below the bricks, where ball and paddle are on black


def test_a_lost_life_ends_only_the_target_and_only_learning_clips_rewards():
    run = Run("ALE/SpaceInvaders-v5", steps=900, warmup_steps=900, n_step=1, batch_size=50, **LIGHT)
    rows = run.buffer.read(run.buffer.oldest, run.buffer.end)
    end = np.flatnonzero(rows["flags"] & TERMINATED)[0]
    assert np.count_nonzero(rows["flags"][: end + 1] & LOST_LIFE) == 3
    assert np.count_nonzero(rows["flags"][: end + 1] & FIRST) == 1

    game = relive.make_atari("ALE/SpaceInvaders-v5")
    game.reset(seed=episode_seed(0, 0, 0))
    rewards = [game.step(action)[1] for action in rows["action"][1 : end + 1]]
    assert run.returns[0] == sum(rewards) and max(rewards) >= 5

    batches = (run.training._loop.learner.sampler.sample() for _ in range(600))
    rewards, discounts = np.concatenate([np.array([batch.reward, batch.discount]) for batch in batches], 1)
    assert set(rewards.tolist()) == {0, 1}
    ended = np.count_nonzero(rows["flags"] & (LOST_LIFE | TERMINATED))
    assert np.mean(discounts == 0) == pytest.approx(ended / 900, rel=0.3)


def test_a_vector_environment_of_games_is_known_for_atari():
    games = gym.vector.SyncVectorEnv([lambda: relive.make_atari(BREAKOUT)])
    run = Run(games, steps=150, warmup_steps=150, **LIGHT)
    assert (run.buffer.read(0, run.buffer.end)["flags"] & LOST_LIFE).any()
    assert "reward_clip = 1.0" in (run.result.run / "config.toml").read_text()


def test_a_loaded_policy_and_an_exported_one_take_the_frames_of_make_atari(pong_run):
    run, arguments = pong_run
    flags = run.buffer.read(0, run.buffer.end)["flags"]
    assert np.flatnonzero(flags & TRUNCATED).tolist() == [25, 51] and not (flags & TERMINATED).any()
    policy, game = relive.load(run.result.run), relive.make_atari("ALE/Pong-v5", **arguments)
    exported = Exported(run.result.run)
    seen = [game.reset(seed=0)[0]] * policy._obs_spec.history
    for _ in range(6):
        values, action = policy.values(seen[-1]), policy.act(seen[-1])
        np.testing.assert_allclose(exported(observation=[seen])[1], [values], atol=1e-4)
        seen = [*seen[1:], game.step(action)[0]]
    assert len(values) == 3 and "relive.make_atari" in exported.said.out
    with pytest.raises(relive.ReliveError, match="make_atari"):
        policy.act(np.zeros((210, 160, 3), np.uint8))


def test_play_records_the_whole_screen_in_colour(pong_run):
    said = command("play", pong_run[0].result.run, "--video", "pong.gif", "--json")
    assert (said.json["lengths"], said.json["capped"], said.json["fps"]) == ([25], 0, 15)
    with Image.open("pong.gif") as film:
        film.seek(film.n_frames - 1)
        screen = np.array(film.convert("RGB"))
    assert screen.shape[0] / screen.shape[1] == 210 / 160
    assert np.median(screen, (0, 1)) == pytest.approx([144, 72, 17], abs=8)  # Pong's brown


def test_a_run_resumes_exactly_in_mid_round_and_between_seeds(monkeypatch):
    monkeypatch.setattr(vector, "STEPS_PER_SEED", 30)  # three games to a seed
    settings = LIGHT | dict(env="ALE/Breakout-v5", env_kwargs={"max_episode_steps": 10}, envs=2, steps=72)
    settings |= dict(warmup_steps=10, updates_per_step=0.25, log_every_steps=3, validation=False, executor="eager")
    train("whole", **settings)
    assert train_until(39, "parts", **settings).steps == 39
    actor = checkpoint("parts")["actor"]  # one environment has ended its second game, and the other is a step behind
    assert len(actor["waiting"]) == len(actor["unseeded"]) == 1 and len(actor["episodes"]["1"]["earlier"]) == 10
    assert resume("parts") == []
    assert differences("whole", "parts", ["last.safetensors", "episodes.csv"]) == []


def test_check_plays_the_preprocessed_game_with_as_few_seeds_as_training(brief_check, monkeypatch):
    seeds, reset = [], AtariGame.reset
    monkeypatch.setattr(AtariGame, "reset", lambda game, seed: seeds.append(seed) or reset(game, seed=seed))
    said = command("check", "ALE/Breakout-v5", "--set=env_kwargs.max_episode_steps=40", "--json")
    assert said.json["problems"] == [] and "observation [84, 84]" in said.json["images"][0]
    assert said.json["episodes"] == 5 and seeds[-4:] == [None] * 4


def test_wrappers_or_a_setting_give_the_plain_game():
    def shape(**settings):
        run = Run(PONG, steps=2, replay_capacity=100, **LIGHT, **settings)
        return run.result.policy._obs_spec.given[0].shape, "none of the standard Atari preprocessing" in run.notices

    limit = [{"name": "TimeLimit", "max_episode_steps": 9}]
    assert shape(wrappers=limit) == ((210, 160, 3), True)
    assert shape(atari=False) == ((210, 160, 3), False)
    assert shape(wrappers=limit, atari=True) == ((84, 84), False)


def test_what_the_users_own_id_asks_for_is_not_ignored(monkeypatch):
    for name, arguments in (("Full-v0", {"full_action_space": True}), ("Hard-v0", {"difficulty": 1})):
        spec = gym.envs.registration.EnvSpec(name, "ale_py.env:AtariEnv", kwargs={"game": "pong"} | arguments)
        monkeypatch.setitem(gym.registry, name, spec)
    assert relive.make_atari("Full-v0").action_space.n == 18
    assert "Hard-v0 is registered with difficulty" in refusal("Hard-v0", atari=True)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("ALE/Pnog-v5", {}, "Did you mean ALE/Pong-v5"),
        (PONG, {"env_kwargs": {"actions": ["NOOP", "JUMP"]}}, "It has NOOP, FIRE, RIGHT, LEFT"),
        (PONG, {"env_kwargs": {"frameskip": 0}}, "frameskip must be"),
        (PONG, {"env_kwargs": {"noops": 3}}, "noop_max"),
        (PONG, {"env_kwargs": {"mode": 1}, "atari": True}, "mode"),
        (PONG, {"env_kwargs": {"render_mode": "human"}}, "`relive play` opens a window"),
        ("CartPole-v1", {"atari": True}, "env is no Atari id"),
        ("CartPole-v1", {"end_on_life_loss": True}, "only a preprocessed Atari game"),
    ],
)
def test_a_mistake_is_named(env, settings, words):
    assert words in refusal(env, **settings)


def test_a_game_refuses_misuse_and_leaves_no_thread_when_closed():
    def threads():
        with contextlib.suppress(FileNotFoundError):
            return set(os.listdir("/proc/self/task"))
        return set()

    before, game = threads(), relive.make_atari(PONG)
    with pytest.raises(relive.ReliveError, match="Call reset first"):
        game.step(0)
    game.reset(seed=0)
    for action in (6, -1, 1.5, "NOOP", [1]):
        with pytest.raises(relive.ReliveError, match="from 0 to 5"):
            game.step(action)
    game.start_step(0)
    game.close()
    game.close()
    assert threads() <= before
    with pytest.raises(relive.ReliveError, match="closed"):
        game.reset()


def test_a_missing_extra_is_named():
    code = """
import sys
sys.modules["ale_py"] = sys.modules["minatar"] = None
from relive.cli.main import main
print([main(["check", name]) for name in ("ALE/Pong-v5", "PongNoFrameskip-v4", "MinAtar/Breakout-v1", "CartPol-v1")])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[2, 2, 2, 2]"
    assert (done.stderr.count('install "ale-py'), done.stderr.count('install "minatar')) == (2, 1)
