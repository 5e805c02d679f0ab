"""Scores a policy on fresh episodes, and baselines on the same ones."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
import statistics
import warnings
from typing import Any

from relive.builder.config import Given
from relive.core.output_paths import output_path
from relive.core.types import Episode
from relive.envs.episode_stats import SUCCESS, EpisodeStats, never_held
from relive.envs.spaces import SpaceWriter
from relive.evaluation.baselines import baseline_player, named_baselines
from relive.evaluation.session import EvalSession, episodes_seed, open_match
from relive.evaluation.step_log import StepTable
from relive.policy.policy import Policy
from relive.policy.rollout import Consequence, Move, Player, play
from relive.reporting.intervals import mean_interval
from relive.settings.base import Settings, setting

PATIENCE_STEPS = 100_000  # with no time limit, an episode that outlasts this is taken never to end


class EvaluationSettings(Settings):
    episodes: int = setting(100, "How many episodes to play.", at_least=1)
    seed: int = setting(0, "The same seed gives the same episodes, which training never saw.", at_least=0)
    epsilon: float = setting(0.0, "The chance of a random action.", at_least=0, at_most=1)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The lists have one entry for each episode. An interval is a 95% one, or None after one distinct episode."""

    returns: list[float]
    lengths: list[int]
    info: dict[str, list[float]]  # by the keys in info_sum and info_last
    is_whole: list[bool]  # whether it ended within `max_steps`
    max_steps: int  # every return, the baselines' too, counts the steps up to here
    distinct_episodes: int  # how many differ in their start or in a reward
    success_rate: float | None = None  # the share whose last info held a true is_success or success, if any held one
    step: int | None = None  # of training, when the policy's weights were taken; None for a baseline
    baselines: "dict[str, Evaluation]" = dataclasses.field(default_factory=dict)  # by name, on the same episodes

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """Around `mean_return`."""
        return mean_interval(self.returns) if self.distinct_episodes > 1 else None

    @property
    def capped(self) -> int:
        """How many episodes had not ended at `max_steps`."""
        return self.is_whole.count(False)

    @property
    def baseline(self) -> "Evaluation | None":
        """The first of `baselines`."""
        return next(iter(self.baselines.values()), None)

    @property
    def difference(self) -> float | None:
        """The mean return less the first baseline's; None without a baseline."""
        return None if self.baseline is None else self.compare(self.baseline)[0]

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """Around `difference`."""
        return None if self.baseline is None else self.compare(self.baseline)[1]

    def compare(self, baseline: "Evaluation") -> tuple[float, tuple[float, float] | None]:
        """The mean return less that of one of `baselines`, and its interval. Pairing takes out the luck of both."""
        differences = [ours - theirs for ours, theirs in zip(self.returns, baseline.returns, strict=True)]
        is_varied = max(self.distinct_episodes, baseline.distinct_episodes) > 1
        return statistics.fmean(differences), mean_interval(differences) if is_varied else None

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
    baseline: Any = None,
    csv: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays a run's policy, or a loaded one, on episodes that training and validation never saw.

    env: another environment, in any form that `train` takes. Without it, this rebuilds the run's own, and so imports
        the code that its config.toml names.
    which: "best", "last", or the step of a validation whose weights were kept.
    epsilon: the chance that the policy's action is replaced by a random one.
    max_steps: scores only this many steps of an episode. By default, episodes are played to their end.
    baseline: "random"; a function from an observation to an action; a class or object with such an `act`, and perhaps
        a `reset`; any of these as "file.py:Name"; another policy or run; or several in a list or dict.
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
        rivals, table = named_baselines(baseline), None
        players = [baseline_player(one, match.env_batch, match.policy._obs_spec.masked) for one in rivals.values()]
        if csv is not None:
            table = closing.enter_context(
                contextlib.closing(StepTable(output_path(csv, "csv"), match.env_batch.spaces))
            )
        names = ["baseline"] if len(rivals) == 1 else [f"baseline {name}" for name in rivals]
        ours = _Round("policy", match.policy._player(asked.epsilon), match, asked, table)
        theirs = [_Round(name, player, match, asked, table) for name, player in zip(names, players, strict=True)]
        length = _play_to_one_length([ours, *theirs], match)
        others = {name: one.result(length) for name, one in zip(rivals, theirs, strict=True)}
        evaluation = dataclasses.replace(ours.result(length), step=match.policy.step, baselines=others)
        notices = [*match.notices, *ours.notices(length), *ours.unseen_keys()]
        for one in theirs:
            notices += one.notices(length)
        if any(one.starts != ours.starts for one in theirs):
            notices.append(
                "The policy and the baseline did not get the same episodes, as the same seed gave another start. "
                "`relive check` shows how to mend the environment."
            )
        if table:
            table.save()
    return evaluation, notices


def _play_to_one_length(rounds: "list[_Round]", match: EvalSession) -> int:
    """Returns the length. No whole episode is longer, so a cut one never gains or loses by having fewer steps."""
    if match.is_limited:
        for one in rounds:
            one.play(match.cap)
        return match.cap
    patience = max(PATIENCE_STEPS, 2 * match.longest_training_episode())
    endless = [one for one in rounds if not one.play(patience, gives_up=True)]
    if not endless:
        return patience
    length = max([match.cap, *(episode.length for one in rounds for episode in one.episodes)])
    for one in endless:
        one.play(length)
    return length


class _Round:
    """One player's turn at the episodes."""

    def __init__(
        self, name: str, player: Player, match: EvalSession, asked: EvaluationSettings, table: StepTable | None
    ) -> None:
        self._name, self._player, self._match, self._asked, self._table = name, player, match, asked, table
        self._keys = (*match.keys.summed, *match.keys.last)
        self._reported = EpisodeStats()  # over all episodes, to tell a key that is 0 from one that is absent
        self._writer = SpaceWriter(match.env_batch.spaces.fields)
        self._courses: dict[int, Any] = {}  # by episode, a running hash of its start and rewards
        self.starts: dict[int, bytes] = {}
        self.episodes: list[Episode] = []

    def play(self, cap: int, gives_up: bool = False) -> bool:
        """Returns False if it gave up, at the first episode that had not ended by `cap`."""
        match, self.episodes = self._match, []
        if self._table:
            self._table.begin(self._name, cap)
        source = play(match.env_batch, self._player, episodes_seed(self._asked.seed), cap, match.keys, self._see)
        for episode in itertools.islice(source, self._asked.episodes):
            if episode.capped and gives_up:
                if self._table:
                    self._table.take_back()
                return False
            self.episodes.append(episode)
        return True

    def result(self, length: int) -> Evaluation:
        played = self.episodes
        successes = [one.info[SUCCESS] for one in played]
        return Evaluation(
            returns=[one.total_reward for one in played],
            lengths=[one.length for one in played],
            info={key: [one.info[f"info_{key}"] for one in played] for key in self._keys},
            is_whole=[not one.capped for one in played],
            max_steps=length,
            distinct_episodes=len({course.digest() for course in self._courses.values()}),
            success_rate=None if all(map(math.isnan, successes)) else successes.count(1) / len(played),
        )

    def _see(self, happening: Move | Consequence) -> None:
        if happening.episode >= self._asked.episodes:  # a vector environment's last round may have lanes to spare
            return
        if isinstance(happening, Consequence):
            self._reported.add(0.0, happening.info, self._match.keys)
            self._courses[happening.episode].update(happening.reward.hex().encode())
        elif happening.step == 0:
            start = {field.name: field.zeros(1) for field in self._writer.fields}
            self._writer.write(happening.observation, start, 0)
            course = hashlib.sha256(b"".join(array.tobytes() for array in start.values()))
            self._courses[happening.episode], self.starts[happening.episode] = course, course.digest()
        if self._table:
            self._table.add(happening)

    def notices(self, length: int) -> list[str]:
        if not (capped := sum(episode.capped for episode in self.episodes)):
            return []
        return [
            f"The {self._name} was cut off at {length:,} steps in {capped} of {len(self.episodes)} episodes, so every "
            f"score is of the first {length:,} steps. max_steps (--max-steps) sets this length."
        ]

    def unseen_keys(self) -> list[str]:
        return [never_held(key) for key in self._keys if f"info_{key}" not in self._reported.info]
