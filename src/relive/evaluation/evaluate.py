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

import numpy as np

from relive.builder.config import Given
from relive.core.errors import as_command, as_option
from relive.core.output_paths import output_path
from relive.core.types import Episode
from relive.envs.episode_stats import SUCCESS, EpisodeStats, missing_info_message
from relive.envs.spaces import SpaceWriter
from relive.evaluation.baselines import baseline_player, named_baselines
from relive.evaluation.session import EvalSession, episodes_seed, open_session
from relive.evaluation.step_log import StepTable
from relive.policy.policy import Policy
from relive.policy.rollout import Consequence, Move, Player, play
from relive.reporting.charts.chart import Chart, Section, Series
from relive.reporting.contents import without_empty_columns
from relive.reporting.formatting import UNKNOWN, counted, number
from relive.reporting.intervals import mean_interval
from relive.reporting.notebook import Summary
from relive.settings.base import Settings, setting

PATIENCE_STEPS = 100_000  # with no time limit, an episode that outlasts this is taken never to end
_MAX_CHART_POINTS = 101


class EvaluationSettings(Settings):
    """The checked arguments of an evaluation."""

    episodes: int = setting(100, "How many episodes to play.", at_least=1)
    seed: int = setting(0, "The same seed gives the same episodes, which training never saw.", at_least=0)
    epsilon: float = setting(0.0, "The probability of a random action.", at_least=0, at_most=1)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """A policy's returns on fresh episodes, and those of any baselines on the same ones.

    The lists have one entry for each episode. An interval is a 95% one, or None after one distinct episode.
    """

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
        """The mean undiscounted return over the episodes."""
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Student's t interval of `mean_return`."""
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
        """The mean return minus the first baseline's; None without a baseline."""
        return None if self.baseline is None else self.compare(self.baseline)[0]

    @property
    def difference_interval(self) -> tuple[float, float] | None:
        """The paired 95% interval of `difference`."""
        return None if self.baseline is None else self.compare(self.baseline)[1]

    def compare(self, baseline: "Evaluation") -> tuple[float, tuple[float, float] | None]:
        """Returns the mean return minus that of one of `baselines`, and its 95% interval, paired by episode."""
        differences = [ours - theirs for ours, theirs in zip(self.returns, baseline.returns, strict=True)]
        is_varied = max(self.distinct_episodes, baseline.distinct_episodes) > 1
        return statistics.fmean(differences), mean_interval(differences) if is_varied else None

    def __repr__(self) -> str:
        baseline = f", baseline {self.baseline.mean_return:.6g}" if self.baseline else ""
        return f"<relive.Evaluation of {len(self.returns)} episodes: mean return {self.mean_return:.6g}{baseline}>"

    def _repr_html_(self) -> str:
        players = [("policy", self), *((f"baseline {name}", one) for name, one in self.baselines.items())]
        rows = [["", "mean return", "lowest", "highest", "mean length", "success rate", "policy minus baseline"]]
        series = []
        for style, (name, one) in enumerate(players):
            rows.append(
                [
                    name,
                    _with_interval(one.mean_return, one.interval),
                    number(min(one.returns)),
                    number(max(one.returns)),
                    number(statistics.fmean(one.lengths)),
                    UNKNOWN if one.success_rate is None else f"{one.success_rate:.1%}",
                    UNKNOWN if one is self else _with_interval(*self.compare(one)),
                ]
            )
            percentiles = np.linspace(0, 100, min(len(one.returns), _MAX_CHART_POINTS))
            series.append(Series(name, percentiles, np.percentile(one.returns, percentiles), style=style))
        notes = ["Brackets hold 95% intervals." if self.interval else "One distinct episode gives no interval."]
        if any(one.capped for _, one in players):
            notes.append(f"Some episodes were cut off, so every return is of the first {self.max_steps:,} steps.")
        chart = Chart("Episodes from worst to best", "percentile", series)
        return Summary(
            f"Evaluation on {counted(len(self.returns), 'episode')}",
            "" if self.step is None else f"The policy from step {self.step:,}",
            table=without_empty_columns(rows),
            table_styles=range(len(players)),
            notes=notes,
            sections=[Section("returns", "Return", caption="", charts=[chart])],
        ).html()


def _with_interval(mean: float, interval: tuple[float, float] | None) -> str:
    return number(mean) + (f" [{number(interval[0])}, {number(interval[1])}]" if interval else "")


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
    """Scores a policy on episodes that training and validation never saw.

    run: a Result, a run's folder, a policy file or a Policy.
    env: another environment, in any form that `train` takes. Without it, this rebuilds the run's own, and so imports
        the code that its config.toml names.
    which: "best", "last", or the step of a validation whose weights were kept.
    epsilon: the probability that the policy's action is replaced by a random one.
    max_steps: scores only this many steps of an episode. By default, episodes are played to their end.
    baseline: "random"; a function from an observation to an action; a class or object with such an `act`, and perhaps
        a `reset`; any of these as "file.py:Name"; another policy or run; or several in a list or dict.
    csv: a file to write every step to.
    settings: env_kwargs, wrappers, info_sum or info_last, in place of the run's.
    """
    options = EvaluationSettings(episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    evaluation, notices = run_evaluation(run, env, options, which=which, baseline=baseline, csv=csv, given=settings)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return evaluation


def run_evaluation(
    run: str | os.PathLike[str] | Policy,
    env: Any,
    options: EvaluationSettings,
    *,
    which: str | int,
    baseline: Any,
    csv: str | os.PathLike[str] | None,
    given: Given,
) -> tuple[Evaluation, list[str]]:
    """Returns the evaluation, and the warnings that go with it."""
    with (
        open_session(run, env, which, max_steps=options.max_steps, given=given) as session,
        contextlib.ExitStack() as closing,
    ):
        baselines = named_baselines(baseline)
        table = None
        players = [
            baseline_player(one, session.env_batch, session.policy._obs_spec.masked) for one in baselines.values()
        ]
        if csv is not None:
            table = closing.enter_context(
                contextlib.closing(StepTable(output_path(csv, as_option("csv")), session.env_batch.spaces))
            )
        names = ["baseline"] if len(baselines) == 1 else [f"baseline {name}" for name in baselines]
        ours = _PlayerEpisodes("policy", session.policy._player(options.epsilon), session, options=options, table=table)
        theirs = [
            _PlayerEpisodes(name, player, session, options=options, table=table)
            for name, player in zip(names, players, strict=True)
        ]
        length = _play_to_one_length([ours, *theirs], session)
        others = {name: one.result(length) for name, one in zip(baselines, theirs, strict=True)}
        evaluation = dataclasses.replace(ours.result(length), step=session.policy.step, baselines=others)
        notices = [*session.notices, *ours.notices(length), *ours.unseen_keys()]
        for one in theirs:
            notices += one.notices(length)
        if any(one.starts != ours.starts for one in theirs):
            notices.append(
                "The policy and the baseline did not get the same episodes, as the same seed gave another start. "
                f"`{as_command('check')}` shows how to fix the environment."
            )
        if table:
            table.save()
    return evaluation, notices


def _play_to_one_length(players: "list[_PlayerEpisodes]", session: EvalSession) -> int:
    """Plays every player's episodes under one cap on their length, and returns that cap.

    No finished episode is longer, so one that is cut off never gains or loses by having fewer steps.
    """
    if session.is_limited:
        for one in players:
            one.play(session.cap)
        return session.cap
    patience = max(PATIENCE_STEPS, 2 * session.longest_training_episode())
    endless = [one for one in players if not one.play(patience, give_up=True)]
    if not endless:
        return patience
    length = max([session.cap, *(episode.length for one in players for episode in one.episodes)])
    for one in endless:
        one.play(length)
    return length


class _PlayerEpisodes:
    """The episodes of one player: the policy or a baseline."""

    def __init__(
        self, name: str, player: Player, session: EvalSession, *, options: EvaluationSettings, table: StepTable | None
    ) -> None:
        self._name = name
        self._player = player
        self._session = session
        self._options = options
        self._table = table
        self._keys = (*session.keys.summed, *session.keys.last)
        self._reported = EpisodeStats()  # over all episodes, to tell a key that is 0 from one that is absent
        self._writer = SpaceWriter(session.env_batch.spaces.fields)
        self._digests: dict[int, Any] = {}  # by episode, a running hash of its start and rewards
        self.starts: dict[int, bytes] = {}
        self.episodes: list[Episode] = []

    def play(self, cap: int, give_up: bool = False) -> bool:
        """Plays the episodes anew. With `give_up`, returns False at the first that has not ended by `cap`."""
        session = self._session
        self.episodes = []
        if self._table:
            self._table.begin(self._name, cap)
        source = play(
            session.env_batch, self._player, episodes_seed(self._options.seed), cap, session.keys, self._observe
        )
        for episode in itertools.islice(source, self._options.episodes):
            if episode.capped and give_up:
                if self._table:
                    self._table.discard()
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
            distinct_episodes=len({digest.digest() for digest in self._digests.values()}),
            success_rate=None if all(map(math.isnan, successes)) else successes.count(1) / len(played),
        )

    def _observe(self, record: Move | Consequence) -> None:
        if (
            record.episode >= self._options.episodes
        ):  # a vector environment's last round may play more than were asked for
            return
        if isinstance(record, Consequence):
            self._reported.add(0.0, record.info, self._session.keys)
            self._digests[record.episode].update(record.reward.hex().encode())
        elif record.step == 0:
            start = {field.name: field.zeros(1) for field in self._writer.fields}
            self._writer.write(record.observation, start, 0)
            digest = hashlib.sha256(b"".join(array.tobytes() for array in start.values()))
            self._digests[record.episode] = digest
            self.starts[record.episode] = digest.digest()
        if self._table:
            self._table.add(record)

    def notices(self, length: int) -> list[str]:
        if not (capped := sum(episode.capped for episode in self.episodes)):
            return []
        return [
            f"The {self._name} was cut off at {length:,} steps in {capped} of {len(self.episodes)} episodes, so every "
            f"score is of the first {length:,} steps. {as_option('max_steps')} sets this length."
        ]

    def unseen_keys(self) -> list[str]:
        return [missing_info_message(key) for key in self._keys if f"info_{key}" not in self._reported.info]
