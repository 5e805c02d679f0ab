"""Scores a policy on fresh episodes, and a baseline on the same ones."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
import statistics
import warnings
from collections.abc import Callable
from typing import Any

from relive.actors.playing import Consequence, Move, Player, play
from relive.api.baselines import baseline_player
from relive.api.config import Given
from relive.api.intervals import mean_interval
from relive.api.matches import Match, episodes_seed, open_match
from relive.api.step_table import StepTable
from relive.envs.spaces import Writer
from relive.envs.tally import SUCCESS, Tally, never_held
from relive.run.outputs import output_path
from relive.run.policy import Policy
from relive.settings.base import Settings, setting


class EvaluationSettings(Settings):
    episodes: int = setting(100, "How many episodes to play.", at_least=1)
    seed: int = setting(0, "The same seed gives the same episodes, which training never saw.", at_least=0)
    epsilon: float = setting(0.0, "The chance of a random action.", at_least=0, at_most=1)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The lists have one entry for each episode. An interval is a 95% one, or None after a single episode."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, list[float]]  # by the keys in info_sum and info_last
    capped: int  # how many episodes were cut off at `max_steps`
    max_steps: int
    baseline: "Evaluation | None" = None  # on the same episodes
    success_rate: float | None = None  # the share whose last info held a true is_success or success, if any held one

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Around `mean_return`."""
        return mean_interval(self.returns)

    @property
    def difference(self) -> float | None:
        """The mean return less the baseline's; None without a baseline."""
        return None if self.baseline is None else statistics.fmean(self._differences())

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """Around `difference`. Pairing the episodes takes out the luck that both players had."""
        return mean_interval(self._differences())

    def _differences(self) -> list[float]:
        pairs = zip(self.returns, self.baseline.returns, strict=True) if self.baseline else ()
        return [ours - theirs for ours, theirs in pairs]

    def __repr__(self) -> str:
        baseline = f", baseline {self.baseline.mean_return:.6g}" if self.baseline else ""
        return f"<relive.Evaluation of {len(self.returns)} episodes: mean return {self.mean_return:.6g}{baseline}>"


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    which: str | int = "best",
    epsilon: float = 0.0,
    max_steps: int | None = None,
    baseline: str | Callable[[Any], Any] | None = None,
    csv: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays a run's policy, or a loaded one, on episodes that training and validation never saw.

    env: another environment, in any form that `train` takes. Without it, this rebuilds the run's own, and so imports
        the code that its config.toml names.
    which: "best", "last", or the step of a validation whose weights were kept.
    epsilon: the chance that the policy's action is replaced by a random one.
    max_steps: cuts an episode off; by default at the environment's time limit, or else at 10,000 steps.
    baseline: "random", "file.py:function", or a function from an observation to an action.
    csv: a file to write every step to.
    settings: env_kwargs, wrappers, info_sum or info_last, in place of the run's.
    """
    asked = EvaluationSettings(episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    evaluation, notices = score(run, env, which, asked, baseline, csv, settings)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return evaluation


def score(
    run: str | os.PathLike[str] | Policy,
    env: Any,
    which: str | int,
    asked: EvaluationSettings,
    baseline: Any,
    csv: str | os.PathLike[str] | None,
    given: Given,
) -> tuple[Evaluation, list[str]]:
    """The evaluation, and what its reader should be warned of."""
    with open_match(run, env, which, asked.max_steps, given) as match, contextlib.ExitStack() as closing:
        spaces, table = match.lanes.spaces, None
        rival = None if baseline is None else baseline_player(baseline, spaces, match.policy._view.masked)
        if csv is not None:
            table = closing.enter_context(contextlib.closing(StepTable(output_path(csv, "csv"), spaces, match.cap)))
        ours = _Round("policy", match, asked, table)
        evaluation = ours.play(match.policy._player(asked.epsilon))
        notices = ours.notices(evaluation) + ours.unseen_keys()
        if rival:
            theirs = _Round("baseline", match, asked, table)
            other = theirs.play(rival)
            evaluation = dataclasses.replace(evaluation, baseline=other)
            notices += theirs.notices(other)
            if theirs.starts.digest() != ours.starts.digest():
                notices.append(
                    "The policy and the baseline did not get the same episodes, as the same seed gave another start. "
                    "`relive check` shows how to mend the environment."
                )
        if table:
            table.save()
    return evaluation, notices


class _Round:
    """One player's turn at the episodes."""

    def __init__(self, name: str, match: Match, asked: EvaluationSettings, table: StepTable | None) -> None:
        self._name, self._match, self._asked, self._table = name, match, asked, table
        self._keys = (*match.keys.summed, *match.keys.last)
        self._reported = Tally()  # over all episodes, to tell a key that is 0 from one that is absent
        self._writer = Writer(match.lanes.spaces.fields)
        self.starts = hashlib.sha256()

    def play(self, player: Player) -> Evaluation:
        match = self._match
        source = play(match.lanes, player, episodes_seed(self._asked.seed), match.cap, match.keys, self._see)
        played = list(itertools.islice(source, self._asked.episodes))
        info = {key: [one.info[f"info_{key}"] for one in played] for key in self._keys}
        returns, lengths = [one.total_reward for one in played], [one.length for one in played]
        successes = [one.info[SUCCESS] for one in played]
        rate = None if all(map(math.isnan, successes)) else successes.count(1) / len(played)
        return Evaluation(returns, lengths, info, sum(one.capped for one in played), match.cap, success_rate=rate)

    def _see(self, happening: Move | Consequence) -> None:
        if happening.episode >= self._asked.episodes:  # a vector environment's last round may have lanes to spare
            return
        if isinstance(happening, Consequence):
            self._reported.add(0.0, happening.info, self._match.keys)
        elif happening.step == 0:
            start = {field.name: field.zeros(1) for field in self._writer.fields}
            self._writer.write(happening.observation, start, 0)
            self.starts.update(b"".join(array.tobytes() for array in start.values()))
        if self._table:
            self._table.add(self._name, happening)

    def notices(self, result: Evaluation) -> list[str]:
        if not result.capped:
            return []
        return [
            f"The {self._name} was cut off at {result.max_steps:,} steps in {result.capped} of {len(result.returns)} "
            "episodes, whose returns count only that far. max_steps (--max-steps) sets this cap."
        ]

    def unseen_keys(self) -> list[str]:
        return [never_held(key) for key in self._keys if f"info_{key}" not in self._reported.info]
