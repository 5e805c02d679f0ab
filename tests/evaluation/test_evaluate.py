import csv
import shutil
import statistics
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import command, quick_train

import relive
from relive.core.intervals import mean_interval

T_9 = 2.262157  # Student's t at 97.5%, with 9 degrees of freedom


class Market(gym.Env):
    """Each step pays the episode's luck plus the action, so a score can be worked out from the actions."""

    observation_space = gym.spaces.Dict(luck=gym.spaces.Box(0, 100, (2,)), day=gym.spaces.Discrete(1000))
    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, days=4, bonus=0.0, seeded=True):
        self.days, self.bonus, self.seeded = days, bonus, seeded
        self.luck = np.zeros(2, np.float32)  # one array for every observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.day = 0
        self.luck[:] = self.np_random.uniform(0, 100), 0
        return {"luck": self.luck, "day": 0}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.day += 1
        self.luck[1] = self.day / 8
        info = {"cost": 2, "books": {"day": self.day}, "memo": '=1+1, "é"\nnext', "pair": np.array([-1.5, 2])}
        if self.day == 3:
            info["late"] = True
        reward = float(self.luck[0]) + int(action) + self.bonus
        return {"luck": self.luck, "day": self.day % 1000}, reward, self.day == self.days, False, info


def always_sell(observation):
    return -1


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = dict(info_sum=["cost"], keep_validation_weights=True, validation_every_steps=200, report=False)
    return quick_train(f"{__file__}:Market", tmp_path_factory.mktemp("runs") / "market", **settings).run


@pytest.fixture(scope="module")
def pole(tmp_path_factory):
    settings = dict(keep_validation_weights=True, validation_every_steps=200, report=False)
    return quick_train("CartPole-v1", tmp_path_factory.mktemp("runs") / "pole", **settings).run


def read_steps(path="steps.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def play_by_hand(env, policy, seed):
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
        total, is_over = total + reward, terminated or truncated
    return total


class Seeds(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.seen = []

    def reset(self, *, seed=None, options=None):
        self.seen.append(seed)
        return super().reset(seed=seed)


@pytest.mark.parametrize(("which", "file"), [("best", "policy"), ("last", "last"), (200, "weights/step_200")])
def test_returns_are_those_of_playing_the_chosen_weights_by_hand(pole, which, file):
    env = Seeds(gym.make("CartPole-v1"))
    result = relive.evaluate(pole, env, episodes=5, which=which)
    policy = relive.load(pole / f"{file}.safetensors")
    assert result.returns == [play_by_hand(env.env, policy, seed) for seed in env.seen]
    assert command("eval", pole, "--episodes", 5, "--which", which, "--json").json["returns"] == result.returns


def test_the_seed_chooses_the_episodes(run):
    first, again, other = (relive.evaluate(run, episodes=3, seed=seed, epsilon=0.5).returns for seed in (1, 1, 2))
    assert first == again
    assert not set(first) & set(other)


@pytest.mark.parametrize(("count", "t"), [(2, 12.7062), (3, 4.30265), (10, T_9), (100, 1.98422), (1001, 1.96234)])
def test_intervals_match_the_t_table(count, t):
    samples = np.random.default_rng(count).normal(5, 2, count)
    low, high = mean_interval(samples.tolist())
    assert (low + high) / 2 == pytest.approx(samples.mean())
    assert (high - low) / 2 == pytest.approx(t * samples.std(ddof=1) / np.sqrt(count), rel=1e-5)


def test_one_episode_has_no_interval(run):
    said = command("eval", run, "--episodes", 1, "--baseline", "random", "--json")
    assert said.json["interval"] is None
    assert said.json["difference_interval"] is None
    assert "One episode cannot show" in said.err


def test_pairing_finds_a_small_difference_under_great_luck(run):
    result = relive.evaluate(run, episodes=10, epsilon=1, baseline=always_sell, csv="steps.csv")
    ours = [row for row in read_steps() if row["player"] == "policy"]
    gains = [sum(int(row["action"]) + 1 for row in ours if row["episode"] == str(n)) for n in range(1, 11)]
    margin = T_9 * statistics.stdev(gains) / 10**0.5
    assert result.difference == pytest.approx(np.mean(gains))
    assert result.difference_interval == pytest.approx((np.mean(gains) - margin, np.mean(gains) + margin), rel=1e-5)
    assert result.difference_interval[0] > 0
    assert result.interval[0] < result.baseline.mean_return  # unpaired, it would not show


def test_the_command_compares_with_a_rule_in_a_file(run):
    said = command("eval", run, "--episodes", 10, "--epsilon", 1, "--baseline", f"{__file__}:always_sell", "--json")
    expected = relive.evaluate(run, episodes=10, epsilon=1, baseline=always_sell)
    assert said.json["mean_return"] == expected.mean_return
    assert said.json["baseline"]["returns"] == expected.baseline.returns
    assert said.json["difference_interval"] == list(expected.difference_interval)
    assert "The policy is better" in said.err


def test_a_policy_is_no_better_than_itself(run):
    result = relive.evaluate(run, episodes=5, baseline=relive.load(run).act)
    assert result.difference_interval == (0, 0)


def test_epsilon_and_the_random_baseline_take_random_actions_at_their_rates(run):
    relive.evaluate(run, episodes=300, epsilon=0.3, baseline="random", csv="steps.csv")
    rows, policy = read_steps(), relive.load(run)

    def is_greedy(row):
        luck = [float(row[f"observation.luck[{i}]"]) for i in (0, 1)]
        return policy.act({"luck": luck, "day": int(row["observation.day"])}) == int(row["action"])

    assert np.mean([is_greedy(row) for row in rows if row["player"] == "policy"]) == pytest.approx(0.8, abs=0.04)
    random = [int(row["action"]) + 1 for row in rows if row["player"] == "baseline"]
    assert np.bincount(random) / 1200 == pytest.approx([1 / 3] * 3, abs=0.05)


@pytest.mark.parametrize("action", [2, -2, 0.5, None, "up", [0, 1], float("nan")])
def test_a_baseline_action_outside_the_space_is_refused_and_leaves_no_file(run, action):
    with pytest.raises(relive.ReliveError, match=r"baseline chose .* not in the action space, Discrete\(3, start=-1\)"):
        relive.evaluate(run, episodes=1, baseline=lambda observation: action, csv="steps.csv")
    assert list(Path().iterdir()) == []


def test_a_baseline_may_answer_with_a_comparison(pole):
    as_bool = relive.evaluate(pole, episodes=3, baseline=lambda seen: seen[2] > 0)
    as_int = relive.evaluate(pole, episodes=3, baseline=lambda seen: 1 if seen[2] > 0 else 0)
    assert as_bool.baseline.returns == as_int.baseline.returns


def test_a_baselines_own_exception_is_kept(run):
    with pytest.raises(KeyError, match="price"):
        relive.evaluate(run, episodes=1, baseline=lambda observation: observation["price"])


def test_unpaired_episodes_are_warned_of(run):
    with pytest.warns(UserWarning, match="did not get the same episodes"):
        relive.evaluate(run, episodes=2, baseline="random", env_kwargs={"seeded": False})


def test_the_cap_is_stated_and_so_is_hitting_it(run, pole, monkeypatch):
    monkeypatch.setattr("relive.evaluation.evaluate.PATIENCE_STEPS", 11_000)
    assert "at most 500 steps" in command("eval", pole, "--episodes", 1).out
    endless = command("eval", run, "--episodes", 1, "--set", "env_kwargs.days=-1", "--json")
    assert (endless.json["lengths"], endless.json["capped"], endless.json["max_steps"]) == ([10_000], 1, 10_000)
    assert "cut off at 10,000 steps in 1 of 1 episodes" in endless.err
    with pytest.warns(UserWarning, match="cut off at 3 steps"):
        relive.evaluate(run, episodes=1, max_steps=3, csv="steps.csv")
    assert [row["capped"] for row in read_steps()] == ["0", "0", "1"]
    assert command("eval", run, "--episodes", 2, "--max-steps", 4, "--json").json["capped"] == 0


def test_chosen_info_keys_stand_beside_the_return(run):
    said = command("eval", run, "--episodes", 2, "--set", "info_last=books.day", "--baseline", "random", "--json")
    assert said.json["info"] == said.json["baseline"]["info"] == {"cost": [8, 8], "books.day": [4, 4]}
    assert "mean cost 8" in said.err
    assert said.json["warnings"] == []
    with pytest.warns(UserWarning, match="never held 'cots'"):
        relive.evaluate(run, episodes=1, info_sum=["cots"])


def test_the_csv_holds_every_step(run):
    returns = command("eval", run, "--episodes", 2, "--csv", "new földer/steps.csv", "--json").json["returns"]
    rows = read_steps("new földer/steps.csv")
    assert [(row["episode"], row["step"]) for row in rows] == [(n, step) for n in "12" for step in "1234"]
    assert [sum(float(row["reward"]) for row in rows[first : first + 4]) for first in (0, 4)] == returns
    for day, row in enumerate(rows[:4]):
        assert (int(row["observation.day"]), float(row["observation.luck[1]"])) == (day, day / 8)
        assert float(row["reward"]) == float(np.float32(row["observation.luck[0]"])) + int(row["action"])
        assert (row["terminated"], row["truncated"]) == (str(int(day == 3)), "0")
        assert (row["info_books.day"], row["info_late"]) == (str(day + 1), "1" if day == 2 else "")
        assert (row["info_pair[0]"], row["info_memo"]) == ("-1.5", '\'=1+1, "é"\nnext')


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_each_lane_of_a_vector_environment_plays_a_fixed_share(run, mode):
    env = gym.vector.SyncVectorEnv([lambda: Market(days=1), lambda: Market(days=9)], autoreset_mode=mode)
    result = relive.evaluate(run, env, episodes=5, baseline="random", csv="steps.csv")
    assert result.lengths == result.baseline.lengths == [1, 9, 1, 9, 1]
    assert len(read_steps()) == 2 * 21


def test_another_environment_may_be_named_in_any_way(run):
    Path("longer.py").write_text(
        f"import runpy\nmarket = runpy.run_path({__file__!r})['Market']\ndef make(days=6): return market(days)"
    )
    for words in (["longer.py:make"], ["--env", "longer.py:make"], ["--set", "env=longer.py:make"]):
        assert command("eval", run, "--episodes", 1, *words, "--json").json["lengths"] == [6]
    plain, richer = (relive.evaluate(run, episodes=2, env_kwargs={"bonus": bonus}) for bonus in (0, 10))
    assert richer.mean_return == pytest.approx(plain.mean_return + 40)


class Branching(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def forward(self, observation):
        return super().forward(observation if observation.sum() > 0 else 2 * observation)


def test_a_network_that_has_no_graph_is_rebuilt_from_the_runs_config():
    result = quick_train(
        "CartPole-v1", "run", network=f"{__file__}:Branching", steps=120, validation=False, report=False
    )
    assert "could not be saved as a graph" in command("export", "run", "--out", "p.onnx").err
    env = Seeds(gym.make("CartPole-v1"))
    returns = relive.evaluate("run", env, episodes=3).returns
    assert returns == [play_by_hand(env.env, result.policy, seed) for seed in env.seen]


def test_a_lone_policy_needs_an_environment(run):
    shutil.copy(run / "policy.safetensors", "lone.safetensors")
    with pytest.raises(relive.ReliveError, match="Give an environment"):
        relive.evaluate("lone.safetensors")
    expected = relive.evaluate(run, episodes=2).returns
    assert relive.evaluate("lone.safetensors", Market, episodes=2).returns == expected
    assert relive.evaluate(relive.load(run), Market(), episodes=2).returns == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--episodes", "0"], "episodes must be at least 1"),
        (["--epsilon", "2"], "epsilon must be at most 1"),
        (["--max-steps", "many"], "max_steps must be a whole number"),
        (["--which", "7"], "kept step: 200, 400"),
        (["--baseline", "greedy"], 'must be "random", or a function'),
        (["--baseline", "absent.py:rule"], "There is no file"),
        (["--baseline", f"{__file__}:play_by_hand"], "is called with one argument"),
        (["CartPole-v1"], "same observation and action spaces"),
        (["CartPole-v1", "--env", "Acrobot-v1"], "given twice"),
        (["--env", "CartPole-v1", "--env=Acrobot-v1"], "--env is given twice"),
        (["--set", "gamma=0.5"], "gamma cannot apply"),
        (["--set", "episodes=5"], "Use --episodes"),
        (["--csv", "."], "is the folder"),
    ],
)
def test_mistakes_are_explained(run, words, message):
    said = command("eval", run, *words)
    assert said.status == 2
    assert message in said.err


def test_the_csv_cannot_replace_a_runs_own_log(run):
    before = (run / "episodes.csv").read_bytes()
    assert "run's own files" in command("eval", run, "--csv", run / "episodes.csv").err
    assert (run / "episodes.csv").read_bytes() == before


class Fixed(Market):
    """Every episode is the same."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=1)


def test_one_distinct_episode_gives_no_interval_and_no_verdict(run):
    said = command("eval", run, f"{__file__}:Fixed", "--baseline", f"{__file__}:always_sell", "--json")
    assert (said.json["distinct_episodes"], len(said.json["returns"])) == (1, 100)
    assert said.json["interval"] is said.json["baseline"]["interval"] is said.json["difference_interval"] is None
    assert "one distinct episode" in said.err
    assert "95%" not in said.err
    assert "cannot show which is better" in said.err
    against_chance = relive.evaluate(run, Fixed, episodes=20, baseline="random")
    assert against_chance.interval is None
    assert against_chance.baseline.interval[0] < against_chance.baseline.interval[1]


def test_the_step_of_the_policy_is_named(pole):
    said = command("eval", pole, "--episodes", 1, "--which", "last", "--json")
    assert said.json["step"] == 400
    assert "from step 400" in said.err


class Chore(Market):
    """It costs 1 a step, and lasts the next of `lengths`. Selling never gets it done."""

    def __init__(self, lengths, can_stall=False):
        super().__init__()
        self.lengths, self.can_stall, self.seeds = lengths, can_stall, {}

    def reset(self, *, seed=None, options=None):
        self.left = self.lengths[self.seeds.setdefault(seed, len(self.seeds))]
        return super().reset(seed=seed)

    def step(self, action):
        self.left -= not (self.can_stall and action == -1)
        return {"luck": self.luck, "day": 0}, -1.0, self.left == 0, False, {}


def test_long_episodes_are_played_to_their_end(run):
    result = relive.evaluate(run, Chore([5, 12_000]), episodes=2)
    assert (result.returns, result.capped) == ([-5, -12_000], 0)


def test_an_episode_that_never_ends_is_counted_for_as_long_as_the_longest_that_does(run, monkeypatch):
    monkeypatch.setattr("relive.evaluation.evaluate.PATIENCE_STEPS", 500)
    monkeypatch.setattr("relive.evaluation.session.DEFAULT_CAP_STEPS", 100)
    with pytest.warns(UserWarning, match="every score is of the first 300 steps"):
        result = relive.evaluate(run, Chore([300, -1, 5]), episodes=3, csv="steps.csv")
    assert (result.returns, result.is_whole) == ([-300, -300, -5], [True, False, True])
    assert len(read_steps()) == 605
    with pytest.warns(UserWarning, match="The baseline was cut off"):
        result = relive.evaluate(run, Chore([100, 250], True), episodes=2, epsilon=1, baseline=always_sell)
    assert result.capped == 0
    assert result.baseline.lengths == [max(result.lengths)] * 2


class Countdown:
    """Buys on an episode's first two days, if it knows when an episode begins."""

    def __init__(self):
        self.days = 0

    def __call__(self, observation):
        self.days += 1
        return int(self.days <= 2)


class Resettable:
    def reset(self):
        self.rule = Countdown()

    def act(self, observation):
        return self.rule(observation)


def with_memory(observation):
    return with_memory.rule(observation)


with_memory.reset = lambda: setattr(with_memory, "rule", Countdown())


def gains(result):
    """Over the first baseline, which always sells and so loses 4."""
    lucks = np.add(result.baseline.returns, 4)
    return [pytest.approx(np.subtract(one.returns, lucks).tolist(), abs=1e-6) for one in result.baselines.values()]


def test_every_baseline_is_scored_and_begins_each_episode_afresh(run):
    rules = [always_sell, Countdown, Resettable, Resettable(), Resettable().act, with_memory]
    assert gains(relive.evaluate(run, episodes=3, baseline=rules)) == [[-4] * 3, *[[2] * 3] * 5]


def test_episodes_that_are_played_at_once_do_not_share_a_baselines_memory(run):
    env = gym.vector.SyncVectorEnv([Market] * 2)
    result = relive.evaluate(run, env, episodes=4, baseline=[always_sell, Resettable, Resettable()])
    assert gains(result) == [[-4] * 4, [2] * 4, [2] * 4]
    with pytest.raises(relive.ReliveError, match="Write it as a class"):
        relive.evaluate(run, env, baseline=with_memory)


def test_the_command_takes_several_baselines(run):
    names = [f"{__file__}:always_sell", f"{__file__}:Resettable", str(run)]
    flags = [f"--baseline={name}" for name in names]
    said = command("eval", run, "--episodes", 3, *flags, "--csv", "steps.csv", "--json")
    sold, bought, itself = (said.json["baselines"][name] for name in names)
    assert bought["mean_return"] - sold["mean_return"] == pytest.approx(6)
    assert (sold["difference"], itself["difference"]) == (said.json["difference"], 0)
    assert said.err.count("Policy less baseline") == 3
    assert {row["player"] for row in read_steps()} == {"policy", *(f"baseline {name}" for name in names)}
