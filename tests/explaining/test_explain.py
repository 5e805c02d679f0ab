"""Explanations of policies that are known by construction."""

import json
import re
import shlex
import statistics
import subprocess
import sys
from inspect import getsource
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from browser import browsing, needs_chromium
from helpers import command
from known_policies import BARE, THRESHOLD, ByThreshold, Flawed, Gauges, best_rule, planted
from switches import Depot, Scene

import relive
from relive.explaining.scenarios import read_scenarios

NORMAL = statistics.NormalDist(55, 15)
STOPPED = 1 - NORMAL.cdf(THRESHOLD)


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    return planted(ByThreshold, tmp_path_factory.mktemp("best") / "my run")


@pytest.fixture(scope="module")
def explained(best):
    return relive.explain(best, baseline=0, episodes=200, info_sum=["stops"], scenarios={"hot": {"mean": 110.0}})


def test_only_the_input_that_is_read_matters_though_others_are_its_copies(explained):
    assert next(iter(explained.importance.items())) == ("observation[7]", 1)
    assert len(explained.importance) == 52 and sum(explained.importance.values()) == 1
    # The action changes when exactly one of two independent readings is above the threshold.
    assert explained.figures.inputs.changes["observation[7]"] == pytest.approx(2 * STOPPED * (1 - STOPPED), abs=0.04)


def test_the_effect_is_a_step_at_the_threshold(explained):
    ((response,),) = [effect.responses for effect in explained.figures.effects]
    for curve in (response.observed, response.alone):
        x, y = np.array(curve.x), np.array(curve.y)
        assert y[x < THRESHOLD - 5] == pytest.approx(0, abs=0.05) and y[x > THRESHOLD + 5] == pytest.approx(1, abs=0.05)
    assert set(response.baselines["always 0"].y) == {0}


def test_the_tree_is_the_threshold_and_earns_what_the_policy_does(explained):
    tree = explained.tree
    assert (tree.root.input, tree.root.threshold) == ("observation[7]", pytest.approx(THRESHOLD, abs=0.1))
    assert re.fullmatch(r"if observation\[7\] ≤ 6[12][.\d]*:\n    action = 0\nelse:\n    action = 1", tree.text)
    assert tree.gain_share == pytest.approx(1, abs=1e-3) and tree.root.no.share == pytest.approx(STOPPED, abs=0.04)


def test_the_verdict_is_that_of_eval(best, explained):
    played = relive.evaluate(best, baseline=0, episodes=200)
    (comparison,) = explained.baselines
    assert (comparison.gain, comparison.interval) == (played.difference, played.difference_interval)
    assert comparison.won == np.mean(np.array(played.returns) > 0)
    figures = explained.figures.verdict.figures
    assert figures["return, worst 5%"].policy.mean == pytest.approx(np.mean(sorted(played.returns)[:10]))
    assert figures["stops"].differences["always 0"].mean == pytest.approx(10 * STOPPED, abs=0.3)


def test_each_episodes_command_plays_it_again(explained):
    episodes = explained.figures.episodes
    assert [one.title for one in episodes[:2]] == ["A typical episode", "The worst episode"]
    assert episodes[1].total_reward == min(explained.evaluation.returns)
    for episode in episodes:
        assert command(*shlex.split(episode.command)[1:], "--json").json["returns"] == [episode.total_reward]
        *rows, theirs = Path(f"episode_{episode.episode}.csv").read_text().splitlines()[:12]
        assert theirs.startswith("baseline,")
        column = rows[0].split(",").index("observation[7]")
        seen = episode.policy.observations["observation[7]"].y
        assert [float(row.split(",")[column]) for row in rows[1:]] == pytest.approx(seen)
        assert episode.policy.actions["action"].y == [one > THRESHOLD for one in seen] == episode.policy.info["stops"].y


def test_a_command_keeps_the_environment_and_the_seed_that_were_given(best):
    words = ["known_policies:Gauges", "--seed", 3, "--set", "env_kwargs.mean=70", "--episodes", 5, "--out", "p.html"]
    episode = command("explain", best.run, *words, "--json").json["episodes"][0]
    assert command(*shlex.split(episode["command"])[1:], "--json").json["returns"] == [episode["total_reward"]]


def test_a_scenario_says_how_far_it_lies_outside_training(best, explained):
    hot = explained.scenarios["hot"]
    assert hot.mean_return == pytest.approx(10 * (110 - THRESHOLD), rel=0.03) and hot.novelty.share > 0.99
    excursion = next(one for one in hot.novelty.inputs if one.input == "observation[7]")
    assert excursion.seen == best.policy.ranges["observation[7]"]
    assert excursion.share == pytest.approx(1 - statistics.NormalDist(110, 15).cdf(excursion.seen[1]), abs=0.04)
    assert any("never saw" in one and "In the scenario hot" in one for one in explained.warnings)


def test_a_planted_flaw_shows_in_the_verdict_the_inputs_and_the_tree():
    found = relive.explain(planted(Flawed, env_kwargs={"seasons": 1.0}), baseline=best_rule)
    assert found.warnings[0].startswith("The policy loses to its baseline") and found.baselines[0].won == 0
    assert [name for name, share in found.importance.items() if share] == ["observation[7]", "observation[30]"]
    assert "observation[30]" in found.figures.bad_episodes.inputs
    assert re.search(r"if observation\[30\] ≤ 7[45]", found.tree.text)
    assert found.page == Path("run/explain.html") and "loses to" in found.page.read_text(encoding="utf-8")


def test_the_baseline_is_the_runs_own_and_the_json_holds_the_figures():
    planted(ByThreshold, validation=True, baseline=["known_policies:best_rule", 1], limits={}, validation_episodes=2)
    data = command("explain", "run", "--episodes", 10, "--json").json
    gains = {one["name"]: one["gain"] for one in data["verdict"]["baselines"]}
    assert list(gains) == ["known_policies:best_rule", "always 1"] and gains["known_policies:best_rule"] == 0
    assert data == json.loads(json.dumps(relive.explain("run", episodes=10).to_dict()))


class Cue(gym.Env):
    """The first observation's second number says which action pays at the last step."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.float32([0, 2 * self.cue - 1, *self.np_random.uniform(-1, 1, 2)]), {}

    def step(self, action):
        self.time += 1
        reward = float(self.time == 3 and action == self.cue)
        return np.float32([self.time / 3, 0, *self.np_random.uniform(-1, 1, 2)]), reward, self.time == 3, False, {}


def test_an_input_that_acts_through_the_memory_ranks_first():
    small = dict(steps=2500, warmup_steps=200, hidden=32, learning_rate=0.005, gamma=0.9, tensorboard=False)
    found = relive.explain(relive.train(Cue, memory="traces", progress=False, report=False, **small))
    assert found.evaluation.mean_return > 0.9
    assert found.importance["observation[1]"] > 3 * (
        found.importance["observation[2]"] + found.importance["observation[3]"]
    )


class Lamp(gym.Env):
    """A noisy picture. The action that pays is whether the lamp in its top right corner is on."""

    observation_space, action_space = gym.spaces.Box(0, 255, (16, 16, 1), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_on = int(self.np_random.integers(2))
        picture = self.np_random.integers(0, 40, (16, 16, 1), np.uint8)
        picture[2:4, 12:14] = 255 * self.is_on
        return picture, {}

    def step(self, action):
        return np.zeros((16, 16, 1), np.uint8), float(action == self.is_on), True, False, {}


def test_an_images_map_is_brightest_where_the_lamp_is():
    small = dict(steps=600, warmup_steps=100, pixels=True, history=1, random_shift_pixels=0, updates_per_step=0.5)
    found = relive.explain(relive.train(Lamp, progress=False, report=False, tensorboard=False, **small))
    heat = np.array(found.figures.inputs.maps["observation"])
    assert np.unravel_index(heat.argmax(), heat.shape) == (1, 6) and found.tree is None
    assert "data:image/png" in found.page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("env", "arguments", "settings"),
    [
        (Depot, dict(actions="mixed", masked=True), dict(history=2, history_actions=True)),
        (Depot, dict(actions="mixed branches", items=True), dict(memory="recurrent", sequence_steps=4)),
        (Depot, dict(actions="branches", masked=True), dict(memory="traces")),
        (Scene, dict(observation="dict+image", masked=True), dict(history=2)),
        (Scene, dict(observation="dict", continuous=True), {}),
        (Gauges, dict(inputs=500), {}),
        ("FrozenLake-v1", {}, dict(agent="tabular", batch_size=None)),
    ],
)
def test_every_kind_of_policy_has_a_page(env, arguments, settings):
    given = {name: value for name, value in (BARE | settings).items() if value is not None}
    result = relive.train(env, env_kwargs=arguments, progress=False, **given)
    found = relive.explain(result, episodes=12)
    assert found.evaluation.returns == relive.evaluate(result, episodes=12).returns
    assert all(one.policy.total_reward == one.total_reward for one in found.figures.episodes)
    assert sum(found.importance.values()) in (0, pytest.approx(1)) and json.dumps(found.to_dict(), allow_nan=False)


def test_a_vector_environment_and_a_loaded_policy():
    result = relive.train("CartPole-v1", progress=False, **BARE)
    found = relive.explain(result.policy, gym.make_vec("CartPole-v1", 3), episodes=8)
    assert all(one.policy.total_reward == one.total_reward for one in found.figures.episodes)
    assert found.figures.episodes[0].command.startswith("relive.evaluate(policy, env, episode=")


def test_it_needs_no_torch_and_without_scikit_learn_only_the_tree_is_missing():
    planted(ByThreshold, env_kwargs={"inputs": 8})
    Path("gauges.py").write_text(f"import gymnasium as gym\nimport numpy as np\n{THRESHOLD = }\n{getsource(Gauges)}")
    script = "import sys; sys.modules['torch'] = sys.modules['sklearn'] = None; import relive"
    script += "; found = relive.explain('run', 'gauges.py:Gauges', episodes=5); print(found.tree, found.figures.notes)"
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.startswith("None") and "pip install" in said


def test_scenarios_are_read_as_typed():
    texts = ["cold:year=2024,load=1.5", "a b:years=[1,2],site=north,inner={a=1,b=2}"]
    assert read_scenarios(texts) == {
        "cold": {"year": 2024, "load": 1.5},
        "a b": {"years": [1, 2], "site": "north", "inner": {"a": 1, "b": 2}},
    }


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--scenario", "year=2024"], "A scenario is a name"),
        (["--scenario", "a:mean=1", "--scenario", "a:mean=2"], "two scenarios called a"),
        (["--scenario", "a:mean=1 steps=2"], "A scenario is a name"),
        (["--scenario", "a:mean=1,5"], "A scenario is a name"),
        (["--scenario", "a:maen=1"], "maen"),
        (["--out", "page.txt"], "must end in .html"),
        (["--baseline", "7"], "a constant action such as 0"),
    ],
)
def test_a_mistake_is_refused(best, words, said):
    done = command("explain", best.run, *words)
    assert done.status == 2 and said in done.err


MARKUP = "<script>x</script>"


@pytest.fixture
def marked_up(best):
    names = dict(observation_names={"7": f"{MARKUP} in"}, action_names=[MARKUP], action_labels=["a", f"{MARKUP} label"])
    scenarios = {f"{MARKUP} case": {"mean": 99.0}}
    baseline = {"<img src=x>": 0, "other": best_rule}
    return relive.explain(best, baseline=baseline, scenarios=scenarios, episodes=20, out="page.html", **names).page


def check_is_text(html):
    assert "<script" not in html and "<img" not in html and re.findall(r'(?:src|href)="([^"]*)', html) == ["data:,"]
    assert all(f"&lt;script&gt;x&lt;/script&gt; {word}" in html for word in ("in", "label", "case"))


def test_users_text_stays_text(marked_up):
    check_is_text(marked_up.read_text(encoding="utf-8"))


@needs_chromium
def test_a_browser_logs_no_error_and_fetches_nothing(marked_up, tmp_path):
    with browsing(tmp_path) as visit:
        document, console, requests = visit("page.html")
    assert (console, requests) == ([], ["/page.html"])
    check_is_text(re.sub(r'aria-label="[^"]*"', "", document))  # a browser writes attributes back unescaped
