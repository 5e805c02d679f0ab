"""Q-learning in a table, against a naive version and value iteration; and the grid world."""

import collections
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from small_runs import Run, refusal
from torch.utils._python_dispatch import TorchDispatchMode
from toy_envs import AnySpaces, Tabular, value_iteration

import relive
from relive.replay.sampler import Sampler

TABLE = dict(hidden=..., batch_size=..., warmup_steps=..., executor="auto")
SLIPPERY = ["...G", ".#.X", "S..."]


def run(env, **settings):
    return Run(env, "tabular", **TABLE | settings)


def table_of(policy, states):
    return np.array([policy.values(state) for state in range(states)])


def slippery_table(slip, step_reward):
    """Worked out from the map, apart from GridWorld."""

    def outcome(y, x, way):
        down, across = [(-1, 0), (0, 1), (1, 0), (0, -1)][way % 4]
        if 0 <= y + down < 3 and 0 <= x + across < 4 and SLIPPERY[y + down][x + across] != "#":
            y, x = y + down, x + across
        pay = {"G": 1, "X": -1}.get(SLIPPERY[y][x], 0)
        return None if pay else 4 * y + x, step_reward + pay

    turns = [(1 - slip, 0), (slip / 2, 1), (slip / 2, -1)]
    return [
        [[(probability, *outcome(y, x, action + turn)) for probability, turn in turns] for action in range(4)]
        for y, x in np.ndindex(3, 4)
    ]


@pytest.mark.parametrize("n_step", [1, 3])
def test_without_planning_it_is_the_textbook_rule(n_step):
    chain = [[[(1, min(state + 1, 7), state)], [(0.5, None, -1), (0.5, state // 2, 2)]] for state in range(8)]
    plan = dict(learning_rate=0.3, learning_rate_schedule="constant", gamma=0.9, cut_n_step=False, initial_value=1)
    done = run(lambda: Tabular(chain, limit=6), steps=300, planning_steps=0, n_step=n_step, **plan)
    values, window = np.ones((8, 2)), []
    for step in done.transitions():
        window.append(step)
        targets = collections.defaultdict(list)
        while len(window) == n_step or (step.end and window):
            later = 0 if step.end == "terminated" else 0.9 ** len(window) * values[step.next_observation].max()
            first = window[0]
            targets[first.observation, first.action].append(
                later + sum(0.9**i * one.reward for i, one in enumerate(window))
            )
            window.pop(0)
        for entry, its in targets.items():
            values[entry] += 0.3 * (np.mean(its) - values[entry])
    np.testing.assert_allclose(table_of(done.result.policy, 8), values, atol=1e-4)


@pytest.mark.parametrize("settings", [{}, dict(double=True, n_step=2)])
def test_it_matches_value_iteration_on_a_slippery_grid(settings):
    world = dict(map=[row.replace(".", "S") for row in SLIPPERY], slip=0.2, step_reward=-0.04)
    policy = run(relive.GridWorld, env_kwargs=world, steps=7000, gamma=0.9, epsilon=1, **settings).result.policy
    floor = [0, 1, 2, 4, 6, 8, 9, 10, 11]
    learned, true = table_of(policy, 12)[floor], value_iteration(slippery_table(0.2, -0.04), 0.9)[floor]
    assert np.abs(learned - true).mean() < 0.04
    assert (true.max(1) - true[np.arange(9), learned.argmax(1)]).max() < 0.06


def test_it_finds_the_edge_of_the_cliff_and_the_report_pictures_it():
    result = run("CliffWalking-v1", steps=3000, report=True).result
    assert relive.evaluate(result.run, episodes=1).returns == [-13]
    page = (result.run / "report.html").read_text(encoding="utf-8")
    start = re.search(r"<title>row 3, column 0: (\S+)</title>.*?>(.)</text>", page)
    assert (float(start[1].replace("−", "-")), start[2]) == (pytest.approx(-(1 - 0.99**13) / 0.01, abs=0.05), "↑")


def test_planning_is_even_over_what_was_tried_and_not_over_how_often():
    loop = [[[(1, 0, 0)], [(1, None, 0)]]]
    learner = run(lambda: Tabular(loop, limit=100), steps=400, epsilon=0, planning_steps=500).training._loop.learner
    learner.buffer.action[:] = 0
    learner.buffer.action[learner.buffer.next_ids[0]] = 1  # tried once in 400 steps
    fresh = type(learner.sampler.selector)(
        learner.buffer, learner.sampler.reader.obs_spec, 1, learner.sampler.selector._states_of
    )
    assert Sampler(learner.sampler.reader, learner.sampler.generator, fresh).sample().action[
        1:
    ].mean() == pytest.approx(0.5, abs=0.08)


def test_a_box_is_cut_into_equal_bins_whose_ends_take_the_rest():
    env = AnySpaces(gym.spaces.Box(-1, 1, (2,)), gym.spaces.Discrete(2))
    binning = run(env, bins=(4, 2), bin_ranges=((-1, 1), (0, 10))).training._loop.compiled.agent.binning
    seen = np.array([[-5, 0], [-0.51, 4.9], [-0.49, 5.1], [0.2, -3], [1, 99]], np.float32)
    assert binning.states_of({"observation": seen}).tolist() == [0, 0, 3, 4, 7]


def test_what_a_table_cannot_do_is_refused_with_the_cause():
    assert "Element 1 of observation has no finite bounds" in refusal("CartPole-v1", "tabular", **TABLE)
    message = refusal("Acrobot-v1", "tabular", **TABLE, bins=100)
    assert "3,000,000,000,000 entries: 100 × 100" in message and "fewer bins" in message
    assert "bins has 2 entries, but there are 6" in refusal("Acrobot-v1", "tabular", **TABLE, bins=(3, 4))
    assert "discrete already" in refusal("Taxi-v4", "tabular", **TABLE, bins=3)
    assert "cannot hold images" in refusal("relive/PixelGrid-v0", "tabular", **TABLE)
    assert "tau cannot apply: a table needs no target network" in refusal("Taxi-v4", "tabular", **TABLE, tau=0.1)


@pytest.mark.parametrize(
    "content",
    [
        b"...G\n.#.X\nS...",
        b"\xef\xbb\xbf\r\n  ...g \r\n\t.#.x\r\n s...\r\n\r\n",
        ". . . G\n. # . X\nS . . .".encode("utf-16"),
    ],
)
def test_a_map_reads_the_same_however_it_was_saved(content):
    Path("maze.txt").write_bytes(content)
    assert relive.GridWorld("maze.txt").rows == relive.GridWorld("...G/.#.X/S...").rows == SLIPPERY


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        ("\nS..\n.G\n...", "ragged: line 3 has 2 cells, and line 2 has 3"),
        ("S.?G", r"'\?' in line 1, cell 3"),
        ("S..", "no G"),
        ("S#G", "no goal can be reached from the S in row 1, cell 1"),
        ("gone.txt", "Could not read the map gone.txt"),
    ],
)
def test_a_faulty_map_is_refused_with_the_place(drawn, cause):
    with pytest.raises(relive.ReliveError, match=cause):
        relive.GridWorld(drawn)


def test_on_a_gpu_no_entry_gets_two_gradients_whose_order_could_matter(monkeypatch):
    class Scatters(TorchDispatchMode):
        most = 0

        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if "scatter_add" in operation.__name__:
                _, _, entries, gradients = arguments
                Scatters.most = max(Scatters.most, int(entries[gradients != 0].bincount(minlength=1).max()))
            return operation(*arguments, **options or {})

    def table():
        chain = [[[(0.5, 1 - state, 1), (0.5, state, -2)]] * 2 for state in range(2)]
        with Scatters():
            return table_of(
                run(lambda: Tabular(chain, limit=6), steps=20, executor="eager", epsilon=1).training.policy, 2
            )

    on_cpu = table()
    assert Scatters.most > 1
    Scatters.most = 0
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    np.testing.assert_allclose(table(), on_cpu, atol=1e-5)
    assert Scatters.most == 1
