"""Scores a policy on fresh episodes, and baselines on the same ones."""

import contextlib
import dataclasses
import hashlib
import itertools
import math
import os
import warnings
from typing import Any

from relive.builder.baselines import baseline_player, named_baselines
from relive.builder.config import Given
from relive.core.errors import as_command, as_option
from relive.core.output_paths import output_path
from relive.core.types import Episode
from relive.envs.episode_stats import SUCCESS, EpisodeStats
from relive.envs.spaces import SpaceWriter
from relive.evaluation.result import Evaluation
from relive.evaluation.session import EvalSession, episodes_seed, open_session
from relive.evaluation.step_log import StepLog, StepTable
from relive.policy.policy import Policy
from relive.policy.rollout import Consequence, Move, Player, play
from relive.settings.base import Settings, setting

PATIENCE_STEPS = 100_000  # with no time limit, an episode that outlasts this is taken never to end


class EvaluationSettings(Settings):
    """The checked arguments of an evaluation."""

    episodes: int = setting(100, "How many episodes to play.", at_least=1)
    episode: int | None = setting(None, "Play only the episode of this number, from 1.", at_least=1)
    seed: int = setting(0, "The same seed gives the same episodes, which training never saw.", at_least=0)
    epsilon: float = setting(0.0, "The probability of a random action.", at_least=0, at_most=1)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    data: Any = None,
    episodes: int = 100,
    episode: int | None = None,
    seed: int = 0,
    which: str | int = "best",
    epsilon: float = 0.0,
    max_steps: int | None = None,
    baseline: Any = None,
    csv: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Any:
    """Scores a policy on episodes that training and validation never saw, and returns an Evaluation.

    run: a Result, a run's folder, a policy file or a Policy.
    env: another environment, in any form that `train` takes. Without it, this rebuilds the run's own, and so imports
        the code that its config.toml names.
    data: a log to judge it from, in place of an environment. The result is then a LogEstimate. `data_columns` are the
        run's own, unless they are given.
    episode: plays only the one of that number, from 1, as it is in a whole evaluation with the same seed.
    which: "best", "last", or the step of a validation whose weights were kept.
    epsilon: the probability that the policy's action is replaced by a random one.
    max_steps: scores only this many steps of an episode. By default, episodes are played to their end.
    baseline: "random"; a function from an observation to an action; a class or object with such an `act`, and perhaps
        a `reset`; any of these as "file.py:Name"; a constant action; another policy or run; or several in a list or
        dict.
    csv: a file to write every step to.
    settings: env_kwargs, wrappers, info_sum and its like, limits or names, in place of the run's.
    """
    options = EvaluationSettings(episodes=episodes, episode=episode, seed=seed, epsilon=epsilon, max_steps=max_steps)
    if data is not None:
        from relive.evaluation.from_log import open_log  # loads Numba

        return open_log(
            run, data, which, settings | playing_arguments(env, options, baseline=baseline, csv=csv)
        ).estimate()
    evaluation, notices = run_evaluation(run, env, options, which=which, baseline=baseline, csv=csv, given=settings)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return evaluation


def playing_arguments(env: Any, options: EvaluationSettings, **others: Any) -> Given:
    """Returns the arguments that were given and that need an environment, for a log to refuse."""
    return options.changed() | {name: one for name, one in {"env": env, **others}.items() if one is not None}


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
        baselines = players_of(baseline, session)
        if csv is None:
            return score_players(session, baselines, options)
        table = StepTable(output_path(csv, as_option("csv")), session.env_batch.spaces)
        closing.enter_context(contextlib.closing(table))
        outcome = score_players(session, baselines, options, table)
        table.save()
    return outcome


def players_of(baseline: Any, session: EvalSession) -> dict[str, Player]:
    """Returns the baselines' players by name."""
    env_batch = session.env_batch
    baselines = named_baselines(baseline, env_batch.spaces)
    return {name: baseline_player(one, env_batch, session.policy._obs_spec.masked) for name, one in baselines.items()}


def score_players(
    session: EvalSession,
    baselines: dict[str, Player],
    options: EvaluationSettings,
    log: StepLog | None = None,
    player: Player | None = None,
) -> tuple[Evaluation, list[str]]:
    """Returns the evaluation of the session's policy, or of `player` in its place, and the warnings that go with it."""
    names = ["baseline"] if len(baselines) == 1 else [f"baseline {name}" for name in baselines]
    players = zip(
        ["policy", *names], [player or session.policy._player(options.epsilon), *baselines.values()], strict=True
    )
    ours, *theirs = (_PlayerEpisodes(name, one, session, options=options, log=log) for name, one in players)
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
        self, name: str, player: Player, session: EvalSession, *, options: EvaluationSettings, log: StepLog | None
    ) -> None:
        self._name = name
        self._player = player
        self._session = session
        self._options = options
        self._log = log
        self._numbers = range(options.episode - 1, options.episode) if options.episode else range(options.episodes)
        self._reported = EpisodeStats()  # over all episodes, to tell a key that is 0 from one that is absent
        self._writer = SpaceWriter(session.env_batch.spaces.fields)
        self._digests: dict[int, Any] = {}  # by episode, a running hash of its start and rewards
        self.starts: dict[int, bytes] = {}
        self.episodes: list[Episode] = []

    def play(self, cap: int, give_up: bool = False) -> bool:
        """Plays the episodes anew. With `give_up`, returns False at the first that has not ended by `cap`."""
        session = self._session
        self.episodes = []
        if self._log:
            self._log.begin(self._name, cap)
        numbers = self._numbers
        first = numbers.start - numbers.start % session.env_batch.count  # environments start side by side
        seed = episodes_seed(self._options.seed)
        source = play(session.env_batch, self._player, seed, cap, session.keys, self._observe, first)
        for episode in itertools.islice(source, numbers.start - first, numbers.stop - first):
            if episode.capped and give_up:
                if self._log:
                    self._log.discard()
                return False
            self.episodes.append(episode)
        return True

    def result(self, length: int) -> Evaluation:
        played = self.episodes
        limits = [limit for limit in self._session.limits if limit.column in self._reported.info]
        successes = [one.info[SUCCESS] for one in played]
        return Evaluation(
            returns=[one.total_reward for one in played],
            lengths=[one.length for one in played],
            info={figure.name: [one.info[figure.column] for one in played] for figure in self._session.keys.figures},
            is_whole=[not one.capped for one in played],
            max_steps=length,
            distinct_episodes=len({digest.digest() for digest in self._digests.values()}),
            success_rate=None if all(map(math.isnan, successes)) else successes.count(1) / len(played),
            limits=tuple(limit.check(limit.values(played)) for limit in limits),
        )

    def _observe(self, record: Move | Consequence) -> None:
        if record.episode not in self._numbers:  # a vector environment plays a whole round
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
        if self._log:
            self._log.add(record)

    def notices(self, length: int) -> list[str]:
        if not (capped := sum(episode.capped for episode in self.episodes)):
            return []
        return [
            f"The {self._name} was cut off at {length:,} steps in {capped} of {len(self.episodes)} episodes, so every "
            f"score is of the first {length:,} steps. {as_option('max_steps')} sets this length."
        ]

    def unseen_keys(self) -> list[str]:
        return self._session.keys.unseen(self._reported.info)
