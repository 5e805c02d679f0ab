import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from run_tools import Drift, checkpoint, contents, differences, resume, train, train_until, weights
from sample_envs import Corridor
from small_runs import Run, small
from switches import Depot, Scene

import relive
from relive.core.files import load_state


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its best policy is not its last."""
    run = tmp_path_factory.mktemp("warm") / "source"
    train_until(300, run, validation_every_steps=200, keep_validation_weights=True)
    shutil.copy(run / "weights/step_200.safetensors", run / "policy.safetensors")  # whichever validation chose
    assert (relive.load(run).step, relive.load(run, "last").step) == (200, 300)
    return run


def are_equal(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def replay_rows(run):
    return load_state(Path(run, "checkpoint", checkpoint(run)["replay"]["segments"][0]["file"]), "replay")


@pytest.mark.parametrize("file, name", [("", "policy"), ("last.safetensors", "last")])
def test_a_new_run_starts_from_the_weights_alone(source, file, name):
    before = contents(source)
    train_until(0, "run", warm_start=source / file, seed=5)
    assert are_equal(weights("run"), weights(source, name))
    state = checkpoint("run")
    networks, updater = state["model"]["networks"], state["model"]["updaters"]["0"]
    targets = [name for name in networks if name.startswith("target.")]
    assert targets and all(
        np.array_equal(networks[name], networks[name.replace("target", "online")]) for name in targets
    )
    assert (state["clock"]["steps"], state["replay"]["end"], updater["count"], updater["moments"].any()) == (0, 0, 0, 0)
    assert contents(source) == before


def test_the_optimiser_comes_with_the_last_weights(source):
    train_until(0, "run", warm_start=source, warm_start_optimizer=True, seed=5)
    ours, theirs = checkpoint("run")["model"], checkpoint(source)["model"]
    assert are_equal(ours["networks"], theirs["networks"])
    assert ours["updaters"]["0"]["count"] == 100
    assert np.array_equal(ours["updaters"]["0"]["moments"], theirs["updaters"]["0"]["moments"])
    assert not np.array_equal(ours["generator"], theirs["generator"])


def test_the_replay_comes_along_and_spares_the_warm_up(source):
    result = train("run", warm_start=source, warm_start_replay=True, warmup_steps=None, steps=100, envs=3)
    ours, theirs = replay_rows("run"), replay_rows(source)
    count = len(theirs["reward"])
    assert are_equal({name: rows[:count] for name, rows in ours.items()}, theirs)
    assert not set(ours["previous"][count:]) & set(range(count))
    assert result.updates == 50
    assert read_rows("run/episodes.csv")[0]["episode"] == 1


def test_rows_that_do_not_fit_are_counted(source, capsys):
    train("run", warm_start=source, warm_start_replay=True, replay_capacity=50, steps=5)
    assert f"oldest {checkpoint(source)['replay']['end'] - 50} rows" in capsys.readouterr().err


def test_a_warm_run_resumes_exactly_without_its_source(source):
    settings = dict(warm_start=shutil.copytree(source, "copy"), warm_start_replay=True, warm_start_optimizer=True)
    train("unbroken", **settings)
    train_until(200, "run", **settings)
    shutil.rmtree("copy")
    assert resume("run") == []
    assert differences("unbroken", "run") == []


def test_a_changed_activation_is_pointed_out(source, capsys):
    train("same", warm_start=source, steps=5)
    assert "other values" not in capsys.readouterr().err
    train("run", warm_start=source, activation="tanh", steps=5)
    assert "computes other values" in capsys.readouterr().err


@pytest.mark.parametrize(
    "settings, words",
    [
        (dict(hidden=(8,)), r"online\.dense\..*weight: \[16, 3\] there, \[8, 3\] here"),
        (dict(hidden=(16, 16)), r"absent there, \[16, 16\] here"),
        (dict(env=lambda: Drift(shape=(5,))), r"\[16, 3\] there, \[16, 5\] here"),
        (dict(env=lambda: Drift(actions=2)), r"online\.head\."),
        (dict(warm_start_optimizer=True, optimizer="rmsprop", rmsprop_centered=True), "optimizer = adam, not rmsprop"),
        (dict(warm_start="nowhere"), "There is no nowhere"),
        (dict(warm_start=7), "warm_start must be a path"),
    ],
)
def test_a_misfit_is_named_before_a_folder_is_made(source, settings, words):
    with pytest.raises(relive.ReliveError, match=words):
        train("run", **dict(warm_start=source) | settings)
    assert not Path("run").exists()


def test_a_policy_file_has_no_replay(source):
    with pytest.raises(relive.ReliveError, match="Give its run's folder"):
        train("run", warm_start=source / "policy.safetensors", warm_start_replay=True)


EVERYTHING = dict(
    env=Scene, env_kwargs=dict(observation="dict+image", masked=True), image_encoder="grid", history=2, resize="none",
    history_actions=True, head="categorical", atoms=11, noisy=True, prioritized=True, executor="eager",
    steps=80, warmup_steps=40, updates_per_step=0.5, validation=False,
)  # fmt: skip


@pytest.fixture(scope="module")
def rich_source(tmp_path_factory):
    return train(tmp_path_factory.mktemp("warm") / "rich", **EVERYTHING).run


@pytest.mark.parametrize(
    "changes",
    [{}, dict(prioritized=False, munchausen=True, exploration="boltzmann", random_shift_pixels=1, envs=3)],
    ids=["the same", "other ways of learning"],
)
def test_a_warm_start_takes_on_the_extensions_and_resumes_exactly(rich_source, changes, capsys):
    settings = EVERYTHING | dict(warm_start=rich_source, warm_start_replay=True, warm_start_optimizer=True)
    settings |= dict(warmup_steps=None, steps=40, log_every_steps=10) | changes
    train_until(0, "run", **settings)
    assert are_equal(weights("run"), weights(rich_source))
    train_until(20, "run", **settings)
    assert resume("run") == []
    assert train("unbroken", **settings).updates == 20
    assert differences("unbroken", "run", ("last.safetensors", "episodes.csv")) == []
    assert "other values" not in capsys.readouterr().err


def test_a_uniform_replay_enters_a_prioritized_one_whole(source):
    train_until(0, "run", warm_start=source, warm_start_replay=True, prioritized=True)
    leaves = checkpoint("run")["learner"]["priorities"]["leaves"]
    assert sorted(set(leaves)) == [0, 1] and leaves.sum() == 300  # one transition for each of that run's steps


@pytest.mark.parametrize(
    "changes, words",
    [
        (dict(head="quantile", atoms=None, quantiles=11), "That run has head = categorical"),
        (dict(noisy=False), "That run has noisy = true"),
        (dict(history=3, atoms=5), "That run has history = 2, atoms = 11"),
        (dict(warm_start_replay=True, action_masks=False), "other fields .* has action_masks = true"),
    ],
)
def test_a_misfit_names_the_settings_that_differ(rich_source, changes, words):
    with pytest.raises(relive.ReliveError, match=words):
        train("run", **EVERYTHING | dict(warm_start=rich_source) | changes)
    assert not Path("run").exists()


@pytest.mark.filterwarnings("error:This policy was trained with action masks")
@pytest.mark.parametrize("name, kwargs, switch", [("image", "image", "pixels"), ("mask", "masked", "action_masks")])
def test_a_run_from_before_images_and_masks_still_starts_another(name, kwargs, switch):
    settings = dict(env=Corridor, env_kwargs={kwargs: True}, hidden=8, steps=20, warmup_steps=None, validation=False)
    settings |= dict(
        warm_start=Path(__file__).parents[1] / f"compat/samples/format_1_{name}/run", warm_start_replay=True
    )
    with pytest.raises(relive.ReliveError, match=f"That run has .*{switch} = false"):
        train("run", **settings | {switch: True})
    assert train("run", **settings, warm_start_optimizer=True).updates == 10


class Watched(Drift):
    """Keeps each observation with the action that it got."""

    def __init__(self, continuous):
        super().__init__(continuous=continuous)
        self.moves = []

    def observe(self):
        self.latest = super().observe()
        return self.latest

    def step(self, action):
        self.moves.append((self.latest, action))
        return super().step(action)


@pytest.mark.parametrize("is_live", [False, True], ids=["train", "Online"])
@pytest.mark.parametrize("agent, continuous", [("dqn", False), ("sac", True), ("sac", False), ("td3", True)])
def test_a_warm_start_acts_as_its_policy_did_from_the_first_step(agent, continuous, is_live):
    quick = dict(executor="eager", report=False, tensorboard=False)
    given = train("source", Watched(continuous), agent, steps=120, warmup_steps=100, validation=False, **quick).policy
    env, settings = Watched(continuous), dict(warm_start="source", out="run", **quick)
    if is_live:
        with relive.Online(env.observation_space, env.action_space, **settings) as live:
            for _ in range(300):
                action, ticket = live.act(env.reset()[0])
                live.reward(ticket, env.step(action)[1])
    else:
        relive.train(env, agent, steps=300, warmup_steps=300, validation=False, progress=False, **settings)
    is_same = [np.allclose(given.act(observation), action, atol=1e-4) for observation, action in env.moves]
    assert 0.9 < np.mean(is_same) <= 1


def test_a_random_action_is_taken_less_often_the_more_it_costs(source):
    env, seen, users = Drift(), np.full(3, 0.8, np.float32), 6000
    values, unit = relive.load(source).values(seen), weights(source, "policy")["scale.unit"]
    regrets = (values.max() - values) / unit
    limit, best = np.sort(regrets)[1] / 2, values.argmax()
    settings = dict(warm_start=source, epsilon=1.0, epsilon_max_regret=float(limit), out="run", report=False)
    with relive.Online(env.observation_space, env.action_space, **settings) as live:
        actions = [action for action, _ in live.act_many(dict.fromkeys(range(users), seen)).values()]
    for action in {0, 1, 2} - {best}:
        assert actions.count(action) / users == pytest.approx(limit / regrets[action] / 3, abs=0.02)


def test_a_warm_start_takes_its_sources_network_and_discount_and_what_is_stated_still_wins():
    train("source", steps=20, gamma=0.5, activation="tanh", head="categorical", atoms=7, validation=False)
    relive.train(Drift, warm_start="source", out="run", steps=5, epsilon_start=0.5, report=False, progress=False)
    config = tomllib.loads(Path("run/config.toml").read_text())
    wanted = dict(hidden=[16], gamma=0.5, activation="tanh", atoms=7, epsilon_start=0.5, learning_rate=5e-5)
    assert {name: config[name] for name in wanted} == wanted


def test_a_warm_start_keeps_the_scale_of_inputs_that_narrow_and_follows_those_that_widen(source):
    env, before = Drift(), weights(source, "policy")
    with relive.Online(env.observation_space, env.action_space, warm_start=source, warmup_steps=390, out="run") as live:
        for step in range(400):
            live.reward(live.act(np.array([0, 0, 9 * (-1) ** step], np.float32))[1], 0)
    center, gain = (next(name for name in before if name.endswith(end)) for end in ("center", "gain"))
    assert np.array_equal(weights("run")[center], before[center])
    assert np.array_equal(weights("run")[gain][:2], before[gain][:2])
    assert weights("run")[gain][2] < before[gain][2] / 5


def test_a_warm_start_with_no_agent_named_takes_its_sources():
    train("source", Watched(True), "td3", steps=20, validation=False)
    relive.train(Watched(True), warm_start="source", out="run", steps=5, report=False, progress=False)
    assert tomllib.loads(Path("run/config.toml").read_text())["agent"] == "td3"


def test_a_live_warm_start_keeps_its_sources_masks():
    env = Scene(masked=True)
    train("source", env, steps=20, validation=False)
    only_last = np.arange(env.action_space.n) == env.action_space.n - 1
    with relive.Online(env.observation_space, env.action_space, warm_start="source", out="run", report=False) as live:
        assert live.act(env.reset(seed=0)[0], mask=only_last)[0] == env.action_space.start + env.action_space.n - 1


@pytest.mark.parametrize("settings", [{}, dict(memory="recurrent", recurrent_size=4, max_items=70)], ids=str)
def test_a_policy_file_alone_gives_its_centring_memory_and_max_items(settings):
    given = dict(env_kwargs=dict(actions="branches", items=True), steps=10)
    shutil.copy(Run(Depot, **given | settings).result.run / "policy.safetensors", "alone.safetensors")
    agent = relive.Training(Depot, warm_start="alone.safetensors", **small(**given))._loop.compiled.settings
    assert {name: getattr(agent, name) for name in ("center_rewards", *settings)} == {"center_rewards": True} | settings
