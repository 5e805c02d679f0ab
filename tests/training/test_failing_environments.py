"""What a run keeps when its environment fails, and what a resume asks of the environment."""

import itertools

import numpy as np
import pytest
from small_runs import Run, refusal
from toy_envs import Constant, Counter, Maker

import relive
from relive.core.run_dir import RunFolder


class Faulty(Constant):
    """Spoils one part of what its 33rd step returns."""

    def __init__(self, part=None, value=None):
        super().__init__(length=10)
        self.part, self.value = part, value

    def step(self, action):
        outcome = list(super().step(action))
        if len(self.actions) == 33 and self.part is not None:
            outcome[self.part] = self.value
        return tuple(outcome)


@pytest.mark.parametrize(
    ("part", "value"), [(1, np.nan), (0, np.full(3, np.inf)), (0, np.ones(4)), (4, {"count": "x"})]
)
def test_a_bad_step_leaves_the_run_saved_at_the_last_good_one(part, value):
    assert "saved at step 32" in refusal(Faulty(part, value), out="run", info_sum=["count"])
    assert relive.load("run", "last").step == 32
    resumed, whole = relive.resume("run", env=Faulty(), progress=False), Run(Faulty(), info_sum=["count"]).result
    for name in ("episodes.csv", "last.safetensors"):
        assert (resumed.run / name).read_bytes() == (whole.run / name).read_bytes()


def test_an_exception_in_a_game_leaves_the_run_saved_at_the_last_good_step():
    tictactoe = pytest.importorskip("pettingzoo.classic.tictactoe.tictactoe")

    def game(fails_at=None):
        env, moves = tictactoe.env(), itertools.count(1)
        step = env.step

        def failing(action):
            if action is not None and next(moves) == fails_at:
                raise ConnectionError("The table is gone")
            step(action)

        env.step = failing
        return env

    with pytest.raises(ConnectionError):
        Run(game(33), out="run")
    assert relive.load("run", "last").step == 32
    resumed, whole = relive.resume("run", env=game(), progress=False), Run(game()).result
    for name in ("episodes.csv", "last.safetensors"):
        assert (resumed.run / name).read_bytes() == (whole.run / name).read_bytes()


class Vanishing(Counter):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return None if terminated or truncated else observation, reward, terminated, truncated, info


def test_no_observation_is_needed_at_termination():
    run = Run(Vanishing, validation=True)
    assert [(one.reward, one.end) for one in run.transitions()[3:6]] == [(4, ""), (5, "terminated"), (1, "")]
    assert run.result.validation_return == 15


def test_no_observation_at_a_time_limit_is_refused_with_the_remedy():
    assert "terminated=True" in refusal(Vanishing(ending="truncated"))


@pytest.mark.parametrize("envs", [1, 2])
def test_the_resume_of_a_finished_run_takes_no_step(envs):
    first, maker = (
        Run(Maker(Constant, length=None), envs=envs, validation=True, validation_max_steps=9).result,
        Maker(Constant, length=None),
    )
    files = {name: (first.run / name).read_bytes() for name in ("policy.safetensors", "score.json", "validation.csv")}
    again = relive.resume(first.run, env=maker, progress=False)
    assert [env.actions for env in maker.made] == [[]] * (envs + 1)
    assert again.validation_return == first.validation_return == 9
    assert files == {name: (first.run / name).read_bytes() for name in files}
    extended = relive.resume(first.run, env=maker, steps=70, progress=False)
    assert extended.episodes == 0 and sum(len(env.actions) for env in maker.made[envs + 1 : -1]) == 70


def test_a_resume_says_beforehand_how_many_actions_it_repeats():
    run, env = Run(Constant(25)).result.run, Constant(25)
    training = relive.Training(env, out=run, resume=True, steps=70)
    said = [(len(env.actions), event.message) for event in training if "repeated" in event.message]
    assert len(said) == 1 and said[0][0] == 0 and "10 of their actions" in said[0][1]
    assert len(env.actions) == 20


def test_a_change_of_task_keeps_the_earlier_policy():
    run = Run(Constant, validation=True).result.run
    before = (run / "policy.safetensors").read_bytes()
    training = relive.Training(out=run, resume=True, steps=100)
    training._loop.change_task(["prices.csv"])
    assert "prices.csv" in " ".join(event.message for event in training)
    assert RunFolder(run).policy_before(60).read_bytes() == before != (run / "policy.safetensors").read_bytes()
