"""No illegal action, wherever the mask comes from and whoever acts."""

import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
from brief_checks import shorten_checks  # noqa: F401
from gymnasium import spaces
from helpers import command
from policy_tools import Exported
from run_tools import differences, resume, train, train_until
from small_runs import Run, refusal
from toy_envs import AnySpaces

import relive
from relive.core.observation_spec import MASK
from relive.data.dataset import Dataset
from relive.data.match_spaces import convert_to_spaces
from relive.envs.actions.masks import legal_actions
from relive.envs.spaces import Spaces, action_spec_of

SOURCES = ("info", "observation", "method")
MODES = [mode.value for mode in gym.vector.AutoresetMode]


def marks(state):
    """For four actions, the bits of a state from 1 to 15."""
    return np.array([state >> bit & 1 for bit in range(4)], np.int8)


class Strict(gym.Env):
    """Raises on an illegal action. The observation spells out the mask, which is new at each step."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, source="info", fault="", key="state", render_mode=None):
        self.source, self.fault, self.key, self.render_mode = source, fault, key, render_mode
        parts = {key: spaces.Discrete(16)} | ({"action_mask": spaces.MultiBinary(4)} if source == "observation" else {})
        self.observation_space, self.action_space = spaces.Dict(parts), spaces.Discrete(4, start=-1)
        self.state, self.steps, self.terminated = 15, 0, False
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        assert not (self.terminated and self.fault == "no mask after the end")
        return {"short": [1, 1], "text": "all", "probs": marks(self.state) / 2}.get(self.fault, marks(self.state))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.terminated = 0, False
        return self.move()

    def step(self, action):
        if not marks(self.state)[action + 1] and self.fault != "lenient":
            raise PermissionError("an illegal action")
        self.steps += 1
        self.terminated, truncated = bool(self.np_random.random() < 0.15), self.steps == 4
        observation, info = self.move()
        return observation, float(action), self.terminated, truncated, info

    def move(self):
        is_stuck = self.steps == {"stuck": 2, "stuck at the limit": 4}.get(self.fault)
        self.state = 0 if is_stuck else int(self.np_random.integers(1, 16))
        is_silent = self.fault == ("none on step" if self.steps else "none on reset")
        given = {} if self.source == "method" or is_silent else {"action_mask": self.mask()}
        return ({self.key: self.state} | given, {}) if self.source == "observation" else ({self.key: self.state}, given)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def strict(source="info", mode=None, kind="Sync", **arguments):
    def wrapped():
        return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.OrderEnforcing(Strict(source, **arguments)))

    return getattr(gym.vector, f"{kind}VectorEnv")([wrapped] * 3, autoreset_mode=mode) if mode else wrapped()


STRICT = f"{__file__}:strict"


def rows(run):
    return run.buffer.read(run.buffer.oldest, run.buffer.end)


@pytest.mark.parametrize(
    ("source", "mode", "kind"),
    [*itertools.product(SOURCES, [None, *MODES], ["Sync"]), ("method", "NextStep", "Async")],
)
def test_nobody_takes_an_illegal_action(brief_check, source, mode, kind):
    arguments = {"source": source} | ({"mode": mode, "kind": kind} if mode else {})
    validated = dict(validation=True, validation_episodes=4, validation_epsilon=0.3)
    run = Run(STRICT, env_kwargs=arguments, envs=3, steps=100, updates_per_step=0.1, history=2, **validated)
    is_blind_at_the_end = (source, mode) == ("method", "SameStep")
    assert ("SAME_STEP" in run.notices) == is_blind_at_the_end
    ends = []
    for step, mask in zip(
        run.transitions("state"), rows(run)[f"observation/{MASK}"][rows(run)["flags"] & 1 == 0], strict=True
    ):
        if step.end != "terminated" and not (step.end and is_blind_at_the_end):
            assert mask.tolist() == marks(step.next_observation).tolist()
            ends.append(step.end)
    assert "truncated" in ends or is_blind_at_the_end

    relive.evaluate(run.result.run, episodes=7, epsilon=0.5, baseline="random")
    assert command("play", run.result.run, "--episodes", 3, "--video", "play.gif").status == 0
    if kind == "Sync":
        said = command("check", STRICT, *(f"--set=env_kwargs.{key}={value}" for key, value in arguments.items()))
        assert said.status == 0 and source in said.out.split("Action masks: from")[1].splitlines()[0]


@pytest.mark.parametrize("settings", [{"exploration": "boltzmann"}, {"noisy": True}, {"executor": "native"}])
def test_no_kind_of_exploration_takes_an_illegal_action(settings):
    assert Run(Strict, steps=150, updates_per_step=0.1, **settings).result.steps == 150


def test_random_play_is_uniform_over_the_legal_actions():
    policy = Run(Strict).result.policy
    policy._exploration = policy._exploration._replace(epsilon=1.0)
    policy.reset(seed=0)
    chosen = [policy.act({"state": 13}, explore=True, mask=marks(13)) for _ in range(900)]
    assert np.bincount(np.add(chosen, 1)) == pytest.approx([300, 0, 300, 300], rel=0.15)


def test_a_masked_action_is_left_out_of_the_target():
    class Lure(gym.Env):
        """Action 1 pays 1 and ends the episode, but is illegal in state 1, where action 0 costs 1."""

        observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.state = 0
            return 0, {"action_mask": [True, True]}

        def step(self, action):
            reward, is_over = (1.0 if action else -float(self.state)), bool(action or self.state)
            self.state = 1
            return 1, reward, is_over, False, {"action_mask": [not is_over, False]}

    settings = dict(steps=700, gamma=0.5, n_step=1, learning_rate=0.01, target_sync_updates=20, batch_size=16)
    policy = Run(Lure, executor="auto", updates_per_step=1, **settings).result.policy
    assert policy.values(0, mask=[1, 1]) == pytest.approx([-0.5, 1], abs=0.05)
    assert policy.values(1, mask=[1, 0]) == pytest.approx([-1, -np.inf], abs=0.05)


@pytest.mark.parametrize(
    ("arguments", "history", "name"),
    [({}, 1, "mask"), ({"key": "mask"}, 1, "input_mask"), *(({"source": "observation"}, n, "") for n in (1, 3))],
)
def test_a_loaded_policy_and_an_exported_one_choose_the_best_legal_action(arguments, history, name):
    folder = Run(Strict, env_kwargs=arguments, history=history).result.run
    policy, exported, key = relive.load(folder), Exported(folder), arguments.get("key", "state")
    states = np.arange(1, 16)
    masks = np.array([marks(state) for state in states])
    inputs = {key: states} | ({} if name else {"action_mask": masks})
    if history > 1:  # only the latest observation's mask counts
        inputs = {part: np.stack([np.roll(new, 1, 0), np.roll(new, 1, 0), new], 1) for part, new in inputs.items()}
    actions, values = exported(**inputs, **{name: masks.astype(bool)} if name else {})

    assert (np.isfinite(values) == masks).all() and (actions + 1 == values.argmax(1)).all()
    for row, state in enumerate(states):
        policy.reset()
        if history > 1:
            policy.act({key: states[row - 1], "action_mask": masks[row - 1]})
        seen, given = ({key: state}, masks[row]) if name else ({key: state, "action_mask": masks[row]}, None)
        np.testing.assert_allclose(policy.values(seen, mask=given), values[row], atol=1e-5)
        assert policy.act(seen, mask=given) == actions[row]


def test_a_policy_warns_when_its_mask_is_forgotten_and_refuses_a_bad_one():
    policy = Run(Strict).result.policy
    with pytest.warns(UserWarning, match="Pass mask=") as caught:
        policy.act({"state": 3})
    assert caught[0].filename == __file__
    for mask, words in (([0] * 4, "allows no action"), ([1] * 3, "each of the 4"), ([2, 0, 0, 1], "true or false")):
        with pytest.raises(relive.ReliveError, match=words):
            policy.act({"state": 3}, mask=mask)


def test_masks_can_be_turned_off():
    run = Run(Strict, env_kwargs={"fault": "lenient"}, action_masks=False)
    assert not all(marks(step.observation)[step.action] for step in run.transitions("state"))
    with warnings.catch_warnings(action="error"):
        run.result.policy.act({"state": 3})


class Pair(gym.Env):
    """Two elements, each with its own legal choices, which `form` turns into a mask."""

    observation_space = spaces.Discrete(2)

    def __init__(self, form, counts=(3, 4)):
        self.form, self.counts, self.action_space = form, counts, spaces.MultiDiscrete(counts, start=[1, -2])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.deal()

    def step(self, action):
        assert self.legal[0][action[0] - 1] and self.legal[1][action[1] + 2]
        return 0, 1.0, False, self.np_random.random() < 0.2, self.deal()

    def deal(self):
        self.legal = [self.np_random.permutation(count) < count / 2 for count in self.counts]
        return {"action_mask": self.form(self.legal)}


@pytest.mark.parametrize(
    ("form", "counts"),
    [(tuple, (3, 4)), (np.concatenate, (3, 4)), (lambda two: np.outer(*two), (3, 4)), (tuple, (2, 2))],
)
def test_multi_discrete_masks_come_by_element_or_by_combination(form, counts):
    def pairs():
        return gym.vector.SyncVectorEnv([lambda: Pair(form, counts)] * 2)

    run = Run(pairs, validation=True, validation_episodes=4, validation_epsilon=0.5)
    assert not run.notices and len({step.action for step in run.transitions()}) > 3


def test_a_mask_by_element_allows_just_the_combinations_of_legal_choices():
    actions, parts = action_spec_of(spaces.MultiDiscrete([2, 3, 2])), ([1, 1], [0, 1, 1], [1, 0])
    allowed = [[0, 1, 0], [0, 2, 0], [1, 1, 0], [1, 2, 0]]
    for mask in (parts, np.concatenate(parts)):
        assert [actions.decode(index).tolist() for index in np.flatnonzero(legal_actions(mask, actions))] == allowed


@pytest.mark.parametrize("form", [np.concatenate, np.stack])
def test_a_mask_that_could_be_read_two_ways_is_refused(form):
    assert "a tuple of arrays" in refusal(lambda: Pair(form, (2, 2)), action_masks=True)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("stuck", "allows no action, but the episode is not over"),
        ("none on step", "gave no action mask"),
        ("short", "each of the 4 actions, not [1, 1]"),
        ("text", "each of the 4 actions, not 'all'"),
        ("probs", "true or false"),
    ],
)
def test_a_bad_mask_stops_training_and_is_found_by_check(brief_check, fault, words):
    assert words in refusal(Strict, env_kwargs={"fault": fault}, action_masks=True)
    said = command("check", STRICT, f"--set=env_kwargs.fault={fault}", "--json")
    assert [problem["kind"] for problem in said.json["problems"]] == ["action_mask"]
    assert words in said.json["problems"][0]["message"]


def test_check_finds_a_mask_that_training_would_miss(brief_check):
    def late():
        env = Strict(fault="none on reset")
        env.step = lambda action: Strict.step(env, int(marks(env.state).argmax()) - 1)
        return env

    assert "Give one on every reset too" in relive.check(late).problems[0].remedy
    assert relive.check(late, action_masks=False).action_masks is None


def test_a_mask_that_cannot_be_read_is_an_error_unless_masks_are_off():
    def other():
        return gym.wrappers.TransformAction(Strict(fault="lenient"), lambda action: action, spaces.Discrete(2))

    assert "each of the 2 actions" in refusal(other) and "action_masks=False" in refusal(other)
    assert not Run(other, action_masks=False).notices


def padded(rows, filler=False):
    return np.array([[*row, *[filler] * (max(map(len, rows)) - len(row))] for row in rows])


@pytest.mark.parametrize("counts", [(5, 3), (3, 4), (5, 2)])  # the last has as many cells as combinations
@pytest.mark.parametrize("form", [padded, lambda rows: padded(rows).tolist(), lambda rows: padded(rows, -1)])
def test_a_mask_with_a_padded_row_for_each_element_is_kept_to(form, counts):
    run = Run(lambda: Pair(form, counts))  # which asserts that each action is legal
    assert not run.notices and len({step.action for step in run.transitions()}) > 3


def test_a_padded_mask_in_the_observation_is_not_exported_as_one_by_combination():
    rows, space = np.int8([[0, 0, 1, 0, 0], [0, 1, 0, 0, 0]]), spaces.Dict(action_mask=spaces.MultiBinary((2, 5)))
    env = gym.wrappers.TransformObservation(AnySpaces(space, spaces.MultiDiscrete([5, 2])), lambda _: seen, space)
    seen = {"action_mask": rows}
    run = Run(env, steps=10)
    assert {tuple(action) for action in env.unwrapped.actions} == {(2, 1)}
    assert Exported(run.result.run).inputs == ["action_mask", "mask"]


def test_a_padded_mask_with_the_shape_of_one_by_combination_is_refused():
    assert "or a padded row for each element" in refusal(lambda: Pair(padded, (2, 5)))
    assert Run(lambda: Pair(lambda two: np.outer(*two).ravel(), (2, 5))).result.steps == 60


def test_a_mask_by_combination_with_its_axes_swapped_is_refused():
    assert "Put its axes in that order" in refusal(lambda: Pair(lambda two: np.outer(*two).T))


def test_offline_masks_may_be_padded():
    rows, space = np.int8([[0, 0, 1, 1, 0], [0, 1, 0, 0, 0]]), spaces.Dict(action_mask=spaces.MultiBinary((2, 5)))
    steps = {"action_mask": np.array([rows] * 2)}, {"": np.array([[0, 0], [2, 1]])}, np.zeros(2), np.uint8([1, 2])
    logged = convert_to_spaces(Dataset(*steps, None, str), Spaces(space, spaces.MultiDiscrete([5, 2])))
    assert np.flatnonzero(logged.mask[0]).tolist() == [2 * 2 + 1, 3 * 2 + 1]


def test_no_legal_action_at_a_time_limit_leaves_nothing_to_bootstrap_from():
    run = Run(Strict, env_kwargs={"fault": "stuck at the limit"})
    assert {step.end for step in run.transitions("state") if step.next_observation == 0} == {"terminated"}


@pytest.mark.parametrize("mode", [None, "NextStep"])
def test_a_terminated_environment_is_not_asked_for_its_mask(mode):
    run = Run(lambda: strict("method", mode, fault="no mask after the end"))
    assert "terminated" in {step.end for step in run.transitions("state")}


def test_a_vector_environments_own_method_is_asked_once_a_step():
    class Masked(gym.vector.VectorWrapper):
        asked = steps = 0

        def step(self, actions):
            self.steps += 1
            return super().step(actions)

        def action_masks(self):
            self.asked += 1
            return np.array([marks(env.unwrapped.state) for env in self.env.envs])

    Run(env := Masked(strict("method", "NextStep")))
    assert env.steps < env.asked <= env.steps + 2  # and when it was first reset


def test_a_masked_run_resumes_exactly():
    settings = dict(env=STRICT, env_kwargs={"source": "method"}, envs=3, steps=160, warmup_steps=30)
    settings |= dict(log_every_steps=20, validation_episodes=2, executor="eager")
    train("whole", **settings)
    assert train_until(80, "parts", **settings).steps == 80
    assert resume("parts") == []
    assert differences("whole", "parts") == []


def test_a_mask_that_the_first_reset_lacked_is_an_error():
    def late():
        env = Strict(fault="none on reset")
        env.step = lambda action: Strict.step(env, int(marks(env.state).argmax()) - 1)
        return env

    assert "Give one on every reset too" in refusal(late)
    assert Run(late, action_masks=False).result.steps == 60
