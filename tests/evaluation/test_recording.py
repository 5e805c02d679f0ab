"""Minari opens what relive records, and relive opens what Minari writes."""

import json
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import command
from minari.data_collector.episode_buffer import EpisodeBuffer
from run_tools import Drift, train
from small_runs import Run, refusal

import relive
from relive.data.load import read_data

BRIEF = dict(steps=12, warmup_steps=10, validation=False, tensorboard=False)


class Camera(gym.Env):
    """Pure noise, which JPEG would ruin. It keeps all that it shows and is told."""

    observation_space = gym.spaces.Dict(
        photo=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(4, start=2)] * 2),
    )
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self):
        self.photos, self.actions = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert action != self.time % 3 - 1
        self.time += 1
        self.actions.append(action)
        observation, info = self.observe()
        return observation, self.time, self.time == 3, False, info

    def observe(self):
        self.photos.append(self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8))
        return {"photo": self.photos[-1], "pair": (2, 2 + self.time)}, {"action_mask": np.arange(3) != self.time % 3}


def test_minari_opens_a_recording_with_its_images_unchanged(monkeypatch):
    env = Camera()
    recording = relive.record(train("run", Camera, **BRIEF).policy, env, steps=8, out="sets/photos-v2", epsilon=0.5)
    assert (recording.steps, recording.episodes, recording.mean_return) == (8, 3, 6)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    data = minari.load_dataset("photos-v2")
    assert (data.total_steps, data.observation_space, data.action_space) == (8, env.observation_space, env.action_space)
    assert np.array_equal(np.concatenate([one.observations["photo"] for one in data]), env.photos)
    assert np.concatenate([one.actions for one in data]).tolist() == env.actions
    assert [(one.terminations[-1], one.truncations[-1]) for one in data] == [(1, 0), (1, 0), (0, 1)]
    assert data[0].observations["pair"][1].tolist() == [2, 3, 4, 5]

    run = Run(None, data="photos-v2", steps=3, warmup_steps=..., history=1)
    assert np.array_equal(run.buffer.observation["photo"][:11], env.photos)
    assert run.buffer.observation["@mask"][:2].tolist() == [[False, True, True], [True, False, True]]
    assert (run.buffer.action[1:4] - 1).tolist() == env.actions[:3]


@pytest.mark.parametrize("jpeg", [False, True])
def test_relive_opens_what_minari_writes(jpeg, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
    photos = np.random.default_rng(0).integers(256, size=(7, 32, 32, 3), dtype=np.uint8)
    actions = np.float32([[0], [1], [2], [3], [4]])
    buffers = [
        EpisodeBuffer(None, None, None, photos[:3], actions[:2], [1, 2], terminations=[0, 1], truncations=[0, 0]),
        EpisodeBuffer(None, None, None, photos[3:], actions[2:], [3, 4, 5], [0, 0, 0], truncations=[0, 0, 1]),
    ]
    spaces = dict(observation_space=Camera.observation_space["photo"], action_space=gym.spaces.Box(0, 4, (1,)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the author and description that it lacks
        theirs = minari.create_dataset_from_buffers("lab/photos-v0", buffers, jpeg_encoding=jpeg, **spaces)
    photos = np.concatenate([one.observations for one in theirs]) if jpeg else photos

    run = Run(None, data="lab/photos-v0", steps=2, warmup_steps=..., history=1)
    assert np.array_equal(run.buffer.observation["observation"][:7], photos)
    steps = run.buffer.previous_ids[:7] >= 0
    assert run.buffer.action[:7][steps].ravel().tolist() == [-1, -0.5, 0, 0.5, 1]
    assert run.buffer.reward[:7][steps].tolist() == [1, 2, 3, 4, 5]
    assert (run.buffer.flags[:7] & 7).tolist() == [1, 0, 2, 1, 0, 0, 4]
    assert "5 steps in 2 episodes" in run.notices
    for path in ("sets/lab/photos-v0", "sets/lab/photos-v0/data", "sets/lab/photos-v0/data/main_data.hdf5"):
        assert read_data(path, {}).rows == 7


def test_exploration_is_as_chosen_and_a_seed_repeats_it():
    policy = train("run", env_kwargs={"continuous": True}, **BRIEF).policy

    def departures(name, **options):
        relive.record(policy, Drift(continuous=True), steps=400, out=name, **options)
        pairs = [
            pair
            for one in minari.MinariDataset(f"{name}/data")
            for pair in zip(one.observations, one.actions, strict=False)
        ]
        return np.array([action - policy.act(observation) for observation, action in pairs]).ravel()

    assert not departures("greedy").any()
    assert (departures("epsilon", epsilon=0.25) != 0).mean() == pytest.approx(0.25, abs=0.07)
    assert (noisy := departures("noise", noise=0.1)).std() == pytest.approx(0.1, rel=0.15)
    assert np.array_equal(noisy, departures("again", noise=0.1))
    assert not np.array_equal(noisy, departures("other", noise=0.1, seed=1))
    assert departures("trained", explore=True).std() > 0.3


def test_the_command_records_and_never_overwrites():
    train("run", "CartPole-v1", **BRIEF)
    done = command("record", "run", "--steps", 50, "--out", "pole", "--epsilon", 1, "--json")
    assert done.json["steps"] == minari.MinariDataset("pole/data").total_steps == 50
    assert minari.MinariDataset("pole/data").recover_environment().spec.id == "CartPole-v1"
    for words, cause in [(["pole"], "not an empty folder"), (["new", "--noise", 1], "discrete"), (["a.csv"], "--csv")]:
        failed = command("record", "run", "--steps", 5, "--out", *words)
        assert (failed.status, cause in failed.err) == (2, True)
    with pytest.raises(ZeroDivisionError):
        relive.record(train("drift", **BRIEF).policy, Drift(fails_at=60), steps=99, out="broken")
    assert sorted(path.name for path in Path().iterdir()) == ["drift", "pole", "run"]


def test_a_data_set_that_is_damaged_newer_or_would_run_code_is_refused():
    relive.record(train("run", "CartPole-v1", **BRIEF).run, steps=20, out="pole")
    path = Path("pole/data/metadata.json")
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {"relive_format": 2}))
    assert "newer relive" in refusal(None, data="pole")
    path.write_text(json.dumps({name: value for name, value in metadata.items() if name != "action_space"}))
    assert "would import and run" in refusal(None, data="pole")
    path.write_text(json.dumps(metadata))
    Path("pole/data/main_data.hdf5").write_bytes(b"not HDF5")
    assert "damaged" in refusal(None, data="pole")


@pytest.mark.parametrize(
    ("env", "arguments"), [("ALE/Pong-v5", dict(actions=["NOOP", "RIGHT"], frameskip=3)), ("MinAtar/Breakout-v1", {})]
)
def test_minari_recovers_a_game_as_it_was_recorded(env, arguments):
    run = train("run", env, env_kwargs=arguments, **BRIEF | dict(steps=1, replay_capacity=100)).run
    relive.record(run, steps=12, out="game", epsilon=1)
    data = minari.MinariDataset("game/data")
    recovered = data.recover_environment()
    assert (recovered.observation_space, recovered.action_space) == (data.observation_space, data.action_space)
    if arguments:
        games = recovered, relive.make_atari(env, **arguments)
        frames = [[game.reset(seed=1)[0], *(game.step(1)[0] for _ in range(30))] for game in games]
        assert np.array_equal(*frames)


def test_a_recording_names_no_environment_that_gymnasium_cannot_make_again():
    class Halved(gym.ObservationWrapper):
        def observation(self, observation):
            return observation / 2

    class Forwarding:
        def __init__(self, env):
            self.env = env

        def __getattr__(self, name):
            return getattr(self.env, name)

    policy = train("run", "CartPole-v1", **BRIEF).policy
    for wrapper in (Halved, Forwarding):
        relive.record(policy, wrapper(gym.make("CartPole-v1")), steps=5, out=wrapper.__name__)
        assert minari.MinariDataset(f"{wrapper.__name__}/data").env_spec is None
