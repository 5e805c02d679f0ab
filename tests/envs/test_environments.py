"""Every form in which an environment may be given, and what is said when it is wrong."""

import functools
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from small_runs import Run, refusal
from toy_envs import AnySpaces, Counter, Maker, box

import relive

SOURCE = """
import gymnasium as gym
from toy_envs import Counter

class Mine(Counter):
    pass

def make(length=5, pay=1.0):
    return Mine(length, pay=pay)

def double(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)

if "Mine-v3" not in gym.registry:
    gym.register("Mine-v3", Mine, kwargs={"pay": 1.0}, reward_threshold=14)
"""


@pytest.fixture(autouse=True)
def users_code(in_scratch_folder, monkeypatch):
    Path("my_envs.py").write_text(SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    gym.registry.pop("Mine-v3", None)
    sys.modules.pop("my_envs", None)


NAMES = ["my_envs.py:Mine", "my_envs.py:make", "my_envs.py:Mine-v3", "my_envs:Mine", "my_envs:Mine-v3", "my_envs:make"]


@pytest.mark.parametrize(
    "env", [*NAMES, Counter, functools.partial(Counter, length=9), lambda **given: Counter(**given)]
)
def test_each_named_form_takes_arguments_and_makes_copies(env):
    run = Run(env, env_kwargs={"length": 3, "pay": 2}, envs=2, validation=True, validation_episodes=2)
    assert run.returns == [12] * 20
    assert {event.metrics["env"] for event in run.of_kind("episode")} == {0, 1}
    assert run.result.validation_return == 12


def test_an_id_without_a_version_is_the_latest_and_takes_a_time_limit():
    run = Run("MountainCar", env_kwargs={"max_episode_steps": 6})
    assert run.returns == [-6] * 10
    assert Run("CartPole", steps=..., episodes=1).training._loop.actor.env_batch.envs[0].spec.id == "CartPole-v1"


@pytest.mark.parametrize("env", ["my_envs.py:Mine", "my_envs.py:Mine-v3", Counter])
def test_a_run_finds_its_environment_from_another_folder(env, monkeypatch, tmp_path):
    run = Run(env, env_kwargs={"length": 2}, wrappers="my_envs.py:double").result.run.resolve()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert relive.evaluate(run, episodes=2).returns == [6, 6]


def test_a_file_may_import_its_neighbours_and_is_read_again_when_edited():
    Path("project").mkdir()
    Path("project/neighbour_of_env.py").write_text("LENGTH = 2")
    for pay in (1, 2):
        lines = ["from neighbour_of_env import LENGTH", "from toy_envs import Counter"]
        Path("project/env.py").write_text("\n".join([*lines, f"def make(): return Counter(LENGTH, pay={pay})"]))
        assert set(Run("project/env.py:make").returns) == {3 * pay}


def test_wrappers_apply_in_order_to_training_and_validation():
    wrappers = [
        {"name": "TimeLimit", "max_episode_steps": 3},
        {"name": gym.wrappers.ClipReward, "max_reward": 2},
        "my_envs.py:double",
        lambda env: gym.wrappers.TransformReward(env, lambda reward: reward + 100),
    ]
    run = Run(Counter, wrappers=wrappers, validation=True)
    assert {*run.returns, run.result.validation_return} == {2 * (1 + 2 + 2) + 300}


def test_a_vector_environment_gets_the_vector_wrapper_of_that_name():
    assert set(Run(SyncVectorEnv([Counter] * 2), wrappers={"name": "ClipReward", "max_reward": 2}).returns) == {9}


def test_the_remedy_for_box_actions_works():
    assert 'wrappers=[{"name": "DiscretizeAction", "bins": 5}]' in refusal("Pendulum-v1", "dqn")
    policy = Run("Pendulum-v1", wrappers='[{name="DiscretizeAction", bins=5}]').result.policy
    assert len(policy.values([1, 0, 0])) == 5


@pytest.mark.parametrize("make", [Counter, lambda: SyncVectorEnv([Counter] * 3)], ids=["single", "vector"])
def test_a_lone_instance_is_scored(make):
    assert Run(make(), validation=...).result.validation_return == 15
    assert Run(make(), validation=True, validation_env=make()).result.validation_return == 15
    assert Run(make, validation=True).result.validation_return == 15


def test_a_lone_vector_environment_is_not_disturbed_and_stops_by_its_training_episodes():
    settings = dict(steps=900, stop_at=15, updates_per_step=0.01)
    on = Run(SyncVectorEnv([Counter] * 3), validation=True, validation_every_steps=300, **settings)
    assert (on.result.stopped, on.result.episodes) == ("stop_at", 100)
    assert on.transitions() == Run(SyncVectorEnv([Counter] * 3), **settings).transitions()


def test_a_factory_that_returns_one_instance_is_not_copied():
    env = Counter()
    assert Run(lambda: env, validation=...).result.validation_return == 15
    assert "envs=2 cannot apply" in refusal(lambda: env, envs=2)


def test_validation_arguments_override_those_of_training():
    arguments = dict(env_kwargs={"length": 2, "pay": 2}, validation_env_kwargs={"pay": 10}, validation=True)
    run = Run(Counter, **arguments)
    assert (set(run.returns), run.result.validation_return) == ({6}, 30)
    assert Run(Counter, validation_env="my_envs.py:make", **arguments).result.validation_return == 150


def test_only_what_relive_made_is_closed():
    maker, instance = Maker(), Counter()
    Run(maker, envs=2, validation=True)
    Run(instance, validation=True, validation_env=maker)
    assert [env.is_closed for env in maker.made] == [True] * 4
    assert not instance.is_closed


@pytest.mark.parametrize(
    "mistake",
    [
        dict(replay_capacity=3),
        dict(wrappers="Nonsense"),
        dict(wrappers=lambda env: gym.wrappers.TransformObservation(env, str, spaces.Text(5))),
    ],
    ids=["setting", "wrapper", "space"],
)
def test_environments_are_closed_when_a_run_is_refused(mistake):
    maker = Maker()
    refusal(maker, envs=2, **mistake)
    assert {env.is_closed for env in maker.made} == {True}


def test_each_episode_has_its_own_seed_that_follows_from_the_runs():
    def seeds(seed):
        Run(maker := Maker(), envs=3, seed=seed, validation=True, baseline=[])  # which would share some
        return [one for env in maker.made for one in env.seeds]

    first = seeds(0)
    assert first == seeds(0)
    assert len({*first, *seeds(1)}) == 2 * len(first)


class NoArguments(gym.Env):
    observation_space, action_space = box(), spaces.Discrete(2)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (None, {}, "Name an environment"),
        ("", {}, "Name an environment"),
        (7, {}, "not int"),
        ("Cartpole-v1", {}, "Did you mean CartPole-v1?"),
        ("LunarLander-v2", {}, "Use LunarLander-v3."),
        ("my_envs.py", {}, "my_envs.py:MyEnv"),
        (Path("my_envs.py"), {}, "my_envs.py:MyEnv"),
        ("my_envs.py:", {}, "my_envs.py:MyEnv"),
        ("my_envs.py:Mien", {}, "Did you mean Mine?"),
        ("my_envs:Mine-v1", {}, "Use Mine-v3."),
        ("absent.py:Mine", {}, "There is no file"),
        ("absent_module:Mine-v0", {}, "There is no module absent_module"),
        ("my envs:Mine", {}, "neither a module's name nor a path"),
        ("my_envs.py:gym", {}, "not module"),
        (lambda: None, {}, "gave a NoneType"),
        (lambda size: Counter(), {}, "missing a required argument: 'size'"),
        ("CartPole-v1", {"env_kwargs": {"year": 1}}, "'year'"),
        (Counter, {"env_kwargs": {"lenght": 1}}, "it takes length, ending"),
        (NoArguments, {"env_kwargs": {"year": 1}}, "it takes no arguments"),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": 0}}, "refused max_episode_steps=0"),
        ("CartPole-v1", {"env_kwargs": {"max_episode_steps": "many"}}, "refused max_episode_steps='many'"),
        ("FrozenLake-v1", {"env_kwargs": {"map_name": "5x5"}}, "refused map_name='5x5'"),
        (Counter, {"wrappers": {"name": "TimeLimit", "max_episode_steps": -3}}, "TimeLimit refused"),
        (Counter(), {"env_kwargs": {"length": 1}}, "already made"),
        (Counter(), {"envs": 2}, "envs=2 cannot apply"),
        (SyncVectorEnv([Counter] * 3), {"envs": 2}, "the vector environment has 3"),
        (Counter, {"validation": True, "validation_env": "CartPole-v1"}, "float32[4], where env has"),
        (Counter, {"validation": True, "validation_env_kwargs": {"actions": 3}}, "[3] values"),
        (Counter, {"validation": True, "validation_env_kwargs": {"year": 3}}, "validation_env_kwargs"),
        (Counter, {"wrappers": "TimeLimt"}, "Did you mean TimeLimit?"),
        (Counter, {"wrappers": "TimeLimit"}, "max_episode_steps"),
        (Counter, {"wrappers": [{"max_episode_steps": 3}]}, "is not a wrapper"),
        (Counter, {"wrappers": [lambda env: None]}, "gave a NoneType"),
        (Counter, {"wrappers": [gym.wrappers.TimeLimit(Counter(), 3)]}, "is not a wrapper"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_environment_is_explained_before_a_folder_is_made(env, settings, words):
    assert words in refusal(env, **settings)
    assert not Path("runs").exists()


def test_a_mistake_in_the_users_own_code_is_not_taken_for_ours():
    Path("broken.py").write_text("import absent_dependency")
    for name in ("broken.py:Env", "broken:Env"):
        with pytest.raises(ModuleNotFoundError, match="absent_dependency"):
            Run(name)
    with pytest.raises(TypeError, match="has no len"):
        Run(lambda: len(5))
    gym.register("Mine-v3", lambda size: len(size))
    with pytest.raises(TypeError, match="has no len"):
        Run("Mine-v3", env_kwargs={"size": 5})

    class Adapter(Counter):
        def step(self, action):
            _, _, _, _, _ = FourValues().step(action)

    with pytest.raises(ValueError, match="expected 5, got 4"):
        Run(Adapter, wrappers="FlattenObservation")


class FourValues(Counter):
    def step(self, action):
        return self.observe(), 1.0, False, {}


class BareReset(Counter):
    def reset(self, *, seed=None, options=None):
        return self.observe()


class NoSeed(Counter):
    def reset(self):
        return self.observe()


class NoOptions(Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize("wrappers", [[], [{"name": "TimeLimit", "max_episode_steps": 9}], ["FlattenObservation"]])
@pytest.mark.parametrize(
    ("env", "words"), [(FourValues, "terminated, truncated"), (BareReset, "(observation, info)"), (NoSeed, "seed=None")]
)
def test_the_old_gym_interface_is_told_what_to_change(env, words, wrappers):
    assert words in refusal(env, wrappers=wrappers)
    assert words in refusal(SyncVectorEnv([env] * 2))


def test_reset_needs_options_only_under_a_wrapper():
    assert set(Run(NoOptions).returns) == {15}
    assert "options=None" in refusal(NoOptions, wrappers="FlattenObservation")


def test_old_gyms_spaces_are_told_what_to_change():
    old_box = type("Box", (), {"__module__": "gym.spaces.box", "seed": lambda self, seed: None})
    assert "import gymnasium as gym" in refusal(AnySpaces(old_box(), spaces.Discrete(2)))


def test_a_stable_baselines3_vec_env_is_told_what_to_change():
    vec_env = type("DummyVecEnv", (Counter,), {"env_method": None, "step_wait": None})
    assert "Stable-Baselines3 VecEnv" in refusal(vec_env())


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    assert 'pip install "box2d' in refusal("LunarLander-v3")
