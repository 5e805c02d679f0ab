"""Automata, what an agent makes of logic states, and counterfactual experience."""

import itertools
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import command, quick_flags, read_rows
from hypothesis import given
from hypothesis import strategies as st
from small_runs import Run, refusal
from toy_envs import value_iteration

import relive
from relive.envs.reward_machine.formulas import parse

TASK = dict(
    events=["key", "door"], states=["locked", "open", "out", "stuck"], accept="out", fail="stuck",
    edges=[("locked", "key", "open", 1), ("open", "door", "out", 2), ("locked", "door", "stuck", -1)],
    exclusive_events=True,
)  # fmt: skip
TOML = """
events = ["key", "door"]
states = ["locked", "open", "out", "stuck"]
accept = "out"
fail = "stuck"

[[edges]]
from = "locked"
when = "key & !door"
to = "open"
reward = 1

[[edges]]
from = "open"
when = "door"
to = "out"
reward = 2

[[edges]]
from = "locked"
when = "door"
to = "stuck"
reward = -1
"""


class Hall(gym.Env):
    """Four cells, with a key at one end and a door at the other. Each step costs 0.1."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.time = int(self.np_random.integers(1, 3)), 0
        return self.cell, {}

    def step(self, action):
        self.cell, self.time = min(3, max(0, self.cell + 2 * int(action) - 1)), self.time + 1
        return self.cell, -0.1, False, self.time == 9, {"key": self.cell == 0, "door": self.cell == 3}


def by_hand(cell, state, action):
    """The next cell and state, the reward, and whether that ends the episode."""
    cell = min(3, max(0, cell + 2 * action - 1))
    following, pay = {(0, 0): (1, 1), (3, 1): (2, 2), (3, 0): (3, -1)}.get((cell, state), (state, 0))
    return cell, following, pay - 0.1, following > 1


def true_values(gamma):
    def way(*start):
        cell, state, reward, ends = by_hand(*start)
        return [(1, None if ends else 2 * cell + state, reward)]

    return value_iteration([[way(cell, state, action) for action in (0, 1)] for cell, state in np.ndindex(4, 2)], gamma)


FORMULAS = st.recursive(
    st.sampled_from(["a", "b", "c", "True", "False"]),
    lambda part: st.one_of(
        st.builds("not {}".format, part), st.builds("({})".format, part),
        st.builds("{} and {}".format, part, part), st.builds("{} or {}".format, part, part),
    ),
    max_leaves=8,
)  # fmt: skip


@given(FORMULAS)
def test_a_formula_means_what_it_does_in_python_in_either_spelling(text):
    signs = text.replace("and", "&").replace("or", "||").replace("not ", "!")
    for values in itertools.product([False, True], repeat=3):
        happened = dict(zip("abc", values, strict=True))
        assert parse(text, "abc").holds(happened) == parse(signs, "abc").holds(happened) == eval(text, {}, happened)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (dict(edges=[("locked", "kye", "out")]), r"edge 1 .* no event kye\. Did you mean key\?"),
        (
            dict(edges=[("locked", "key", "open"), ("opne", "door", "out")]),
            r"edge 2 .* no state opne\. Did you mean open",
        ),
        (dict(exclusive_events=False), r"From locked, edge 1 .* and edge 3 .* conflict: both hold on door and key"),
        (dict(edges=TASK["edges"][::2]), "The goal out cannot be reached from locked: .* only to locked, open, stuck"),
        (dict(edges=[("locked", "key and door", "out")]), "edge 1 .* can never hold"),
        (dict(edges=[*TASK["edges"], ("out", "key", "open")]), "edge 4 .* out ends the episode"),
        (dict(edges=[("locked", "key and (door", "out")]), "expected a closing bracket, but found its end"),
        (dict(edges=[("locked", "key or open('made', 'w')", "out")]), "no event open"),
        (dict(edges=[("locked", "key.__class__", "out")]), r"found '\.' at character 4"),
        (dict(edges=[("locked", "(" * 5000 + "key", "out")]), "nested more than 50 deep"),
        (dict(edges=[dict(to="out", when="key")]), "Edge 1 lacks from"),
        (dict(start="nowhere"), "In start, there is no state nowhere"),
    ],
)
def test_a_faulty_automaton_is_refused_with_the_place(changes, cause):
    with pytest.raises(relive.ReliveError, match=cause):
        relive.Automaton(**TASK | changes)
    assert not Path("made").exists()


@pytest.mark.parametrize("history", [1, 2])
def test_each_step_is_replayed_from_every_state_with_that_states_own_outcome(history):
    run = Run(
        Hall, task=relive.Automaton(**TASK), n_step=1, gamma=0.5, history=history, batch_size=300, warmup_steps=58
    )
    learner = run.training._loop.learner
    batch, latest = learner.sampler.sample(), learner.sampler.reader.obs_spec.latest
    now, then = latest(batch.observation), latest(batch.next_observation)
    for row in range(300):
        cell, state, reward, ends = by_hand(now["observation"][row], now["logic_state"][row], batch.action[row])
        assert (then["observation"][row], then["logic_state"][row]) == (cell, state)
        assert (batch.reward[row], batch.discount[row]) == (pytest.approx(reward), 0 if ends else 0.5)
    assert now["logic_state"].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("conditioning", ["append", "scale_shift", "heads"])
def test_each_conditioning_learns_the_values_of_value_iteration(conditioning):
    plan = dict(steps=1500, hidden=(32,), batch_size=32, learning_rate=0.01, gamma=0.8, epsilon=1, executor="auto")
    policy = Run(Hall, task=relive.Automaton(**TASK), conditioning=conditioning, **plan).result.policy
    values = [policy.values({"observation": cell, "logic_state": state}) for cell, state in np.ndindex(3, 2)]
    np.testing.assert_allclose(values, true_values(0.8)[:6], atol=0.15)


def test_heads_are_separate_for_each_joint_state_and_none_is_blind():
    class Flags(gym.ObservationWrapper):
        def __init__(self):
            super().__init__(Hall())
            parts = dict(
                cell=gym.spaces.Discrete(4), a=gym.spaces.Discrete(2, start=5), b=gym.spaces.MultiDiscrete([3])
            )
            self.observation_space = gym.spaces.Dict(parts)

        def observation(self, cell):
            return {"cell": cell, "a": 5 + cell % 2, "b": np.array([cell % 3])}

    states = [{"cell": 1, "a": a, "b": np.array([b])} for a in (5, 6) for b in range(3)]
    blind = Run(Flags, logic_keys="a,b", conditioning="none").result.policy
    assert len({tuple(blind.values(state)) for state in states}) == 1
    training = Run(Flags, logic_keys="a,b", conditioning="heads").training
    before = [training.policy.values(state) for state in states]
    with torch.no_grad():
        training._loop.compiled.agent.agent.online.head.linear.weight[:, 4 * 8 : 5 * 8] += 1
    assert [any(training.policy.values(one) != old) for one, old in zip(states, before, strict=True)] == [
        0,
        0,
        0,
        0,
        1,
        0,
    ]


def test_each_logic_state_has_an_epsilon_that_falls_as_it_is_visited():
    plan = dict(logic_epsilon=True, logic_epsilon_visits=400, epsilon_end=0, steps=300, updates_per_step=1)
    run = Run(Hall, task=relive.Automaton(**TASK), executor="auto", **plan)
    visits = np.bincount([step.observation for step in run.transitions("logic_state")], minlength=4)
    compiled, seen = run.training._loop.compiled, {"observation": np.ones(4, int), "logic_state": np.arange(4)}
    np.testing.assert_allclose(
        compiled.engine.probe(compiled.agent.explore, seen)["epsilon"], 1 - visits / 400, atol=1e-6
    )

    explorer, outputs = compiled.agent.explorer(2, 0), {"action": np.zeros(2, int), "epsilon": np.array([0.0, 1.0])}
    choices = [explorer.choose([0, 1], run.training._loop.counters, lambda: outputs, None) for _ in range(50)]
    assert [any(choice[stream][1] for choice in choices) for stream in (0, 1)] == [False, True]


def test_the_predictor_is_also_judged_on_just_the_changes():
    plan = dict(logic_predictor=True, steps=400, log_every_steps=24, epsilon=1, executor="auto")
    run = Run(Hall, task=relive.Automaton(**TASK), **plan)
    first, *_, last = (event.metrics for event in run.of_kind("progress"))
    assert first["logic_change_accuracy"] < 0.5 < first["logic_accuracy"]
    assert first["logic_change_loss"] > first["logic_loss"]
    assert last["logic_change_accuracy"] == last["logic_accuracy"] == 1


def test_a_run_keeps_its_task_and_its_report_draws_how_often_each_state_was_reached():
    Path("task.toml").write_bytes(TOML.replace("stuck", "<b>stuck").replace("\n", "\r\n").encode("utf-8-sig"))
    assert command("train", f"{__file__}:Hall", "--set=task=task.toml", "--out=run", *quick_flags()).status == 0
    Path("task.toml").unlink()
    assert command("resume", "run", "--steps", 450).status == 0
    assert 0 <= command("eval", "run", "--episodes", 5, "--json").json["success_rate"] <= 1
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "key &amp; !door / +1" in page and "<b>" not in page
    successes = sum(row["success"] for row in read_rows("run/episodes.csv"))
    assert int(re.search(r"<td>out</td><td>(\d+)", page)[1]) == successes > 0


def test_a_detector_gives_the_events_and_one_that_never_comes_is_noticed():
    def detect(env, observation, info):
        return {"key": observation == 0}

    assert "No training episode reached out." in Run(Hall, task=relive.Automaton(**TASK, detector=detect)).notices
    message = refusal(Hall, task=relive.Automaton(**TASK, detector=lambda *_: ["keys"]))
    assert "gave 'keys', which is not in its events. Did you mean key?" in message
    assert "happened in one step" in refusal(Hall, task=relive.Automaton(**TASK, detector=lambda *_: ["key", "door"]))


def test_what_needs_logic_states_is_refused_without_them():
    assert "conditioning cannot apply: there are no logic states" in refusal(Hall, conditioning="heads")
    assert "logic_keys names stage, which the observation lacks" in refusal("relive/Errands-v0", logic_keys="stage")
    assert "not Discrete" in refusal("relive/Errands-v0", logic_keys="observation")
    assert "Could not read" in refusal(Hall, task="gone.toml")


def test_a_wrapper_that_may_change_rewards_turns_counterfactual_steps_off():
    def richer():
        return gym.wrappers.TransformReward(relive.Automaton(**TASK).wrap(Hall()), lambda reward: 100 * reward)

    run = Run(richer)
    assert "counterfactual = false" in (run.result.run / "config.toml").read_text(encoding="utf-8")
    assert any("TransformReward lies outside" in notice.message for notice in run.of_kind("notice"))
    assert "TransformReward lies outside" in refusal(richer, counterfactual=True)


def test_a_table_learns_each_real_step_as_it_was():
    plan = dict(task=TASK, hidden=..., batch_size=..., warmup_steps=..., planning_steps=0, epsilon=1, steps=60)
    policies = [Run(Hall, "tabular", counterfactual=is_on, **plan).result.policy for is_on in (True, False)]
    seen = [{"observation": cell, "logic_state": state} for cell in range(4) for state in range(2)]
    np.testing.assert_equal(*([policy.values(one) for one in seen] for policy in policies))


def test_a_check_names_the_events_that_never_happened():
    Path("task.toml").write_text(TOML)
    assert "check their names: key, door" in command("check", "CartPole-v1", "--set", "task=task.toml").out
