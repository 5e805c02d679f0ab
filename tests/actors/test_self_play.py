"""PettingZoo games through relive.train."""

import tomllib
from pathlib import Path

import minari
import numpy as np
import pytest
from helpers import command, read_rows
from player_envs import Crowded, Rounds, Unequal
from run_tools import differences, train, train_until
from small_runs import Run, refusal

import relive
from relive.envs.multi_agent import PettingZooAdapter


def stored(run):
    """Without the actions, which are drawn at random."""
    return sorted((one.observation, round(one.reward, 3), one.next_observation, one.end) for one in run.transitions())


def test_a_player_earns_all_that_it_gained_between_its_turns_and_the_loser_sees_the_end():
    run = Run(Rounds, steps=5, warmup_steps=5)
    assert stored(run) == [
        ([0, 0], 10 + 2 + 3, [0, 3], ""),
        ([0, 3], 40 - 100, [0, 5], "terminated"),
        ([1, 1], 20 + 3, [1, 3], "terminated"),
        ([2, 2], 30 + 4, [2, 4], ""),
        ([2, 4], 100, [2, 5], "terminated"),
    ]
    assert run.returns == [pytest.approx((-45 + 24 + 137) / 3)]  # with what was gained before a first turn


def test_players_of_a_parallel_game_leave_and_join():
    run = Run(Crowded, steps=6, warmup_steps=6)
    assert stored(run) == [
        ([0, 0], 0.1, [0, 1], "terminated"),
        ([1, 0], 1.1, [1, 1], ""),
        ([1, 1], 1.2, [1, 2], ""),
        ([1, 2], 1.3, [1, 3], "truncated"),
        ([2, 1], 2.2, [2, 2], ""),
        ([2, 2], 2.3, [2, 3], "truncated"),
    ]


def test_copies_of_a_game_keep_their_players_apart_and_no_move_is_illegal():
    one, many = Run(Rounds, steps=5, warmup_steps=5), Run(Rounds, steps=60, envs=3, warmup_steps=0, validation=True)
    assert stored(many) == sorted(stored(one) * 12)
    assert many.result.updates == 30


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Crowded, dict(env_kwargs={"noisy": True}, envs=2, history=2, history_actions=True, prioritized=True)),
        ("classic/tictactoe-v3", dict(agent="sac")),
    ],
)
def test_resume_is_exact_in_the_middle_of_a_game(env, settings):
    settings = settings | dict(steps=160, warmup_steps=40, checkpoint_every_steps=67, validation_episodes=2)
    train("unbroken", env, **settings)
    assert train_until(67, "broken", env, **settings).steps == 67
    train_until(10**9, "broken", env, **settings)
    assert differences("unbroken", "broken") == []


@pytest.mark.parametrize(("opposed", "others"), [(False, "policy"), (True, "random")])
def test_the_rewards_decide_who_takes_the_other_seats(opposed, others):
    train("run", Crowded, env_kwargs=dict(noisy=True, opposed=opposed), steps=20, validation_episodes=30)
    assert tomllib.loads(Path("run/config.toml").read_text())["other_players"] == others
    lengths = relive.evaluate("run", Crowded, episodes=30).lengths
    assert set(lengths) == ({1, 2, 3} if opposed else {6})  # each seat's own steps, or everyone's
    assert set(relive.evaluate("run", Crowded, episodes=3, other_players="policy").lengths) == {6}


def test_against_random_players_a_return_is_one_seats_own():
    game, returns = PettingZooAdapter(Rounds(), "random"), {}
    for seed in range(12):
        observation, info = game.reset(seed=seed)
        seat, total, is_over = int(observation[0]), 0, False
        while not is_over:
            observation, reward, is_over, _, info = game.step(int(np.argmax(info["action_mask"])))
            total += reward
        returns[seat] = total
    assert returns == {0: -45, 1: 24, 2: 137}


def test_in_evaluation_each_player_has_its_own_history():
    policy = train("run", Crowded, steps=20, history=3, hidden=(64,), normalize_observations=False).policy
    relive.evaluate(policy, Crowded, episodes=1, other_players="policy", csv="steps.csv")
    rows = [row.split(",") for row in Path("steps.csv").read_text().splitlines()[1:]]
    for player in ("0.0", "1.0", "2.0"):
        policy.reset()
        own = [row for row in rows if row[3] == player]
        assert [int(row[5]) for row in own] == [policy.act([float(row[3]), float(row[4])]) for row in own] != []


def test_the_commands_take_a_game():
    train("run", "player_envs:Rounds", steps=20, other_players="policy")
    assert command("check", "classic/tictactoe-v3").status == 0
    assert command("play", "run", "--video", "game.gif", "--episodes", 1).status == 0
    assert command("record", "run", "--steps", 10, "--out", "set").status == 0
    rewards = sorted(episode.rewards.tolist() for episode in minari.MinariDataset("set/data"))
    assert rewards == [[15, -60]] * 2 + [[23]] * 2 + [[34, 100]] * 2


def test_what_one_policy_cannot_play_is_refused():
    assert "p2 has Discrete(4)" in refusal(Unequal)
    assert "not a PettingZoo one" in refusal("CartPole-v1", other_players="random")


def test_self_play_learns_tic_tac_toe():
    result = relive.train("classic/tictactoe-v3", steps=8000, report=False, progress=False, validation=False)
    scores = relive.evaluate(result.run, episodes=200, baseline="random")
    assert scores.mean_return > 0.5 > 0.25 > abs(scores.baseline.mean_return)
    assert {row["return"] for row in read_rows(result.run / "episodes.csv")} == {0}  # an illegal move would cost 1
