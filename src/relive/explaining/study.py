"""Plays a policy and its baselines, and works out the figures of an explanation."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.core.types import Arrays
from relive.core.verdicts import RANDOM
from relive.envs.episode_stats import InfoKeys
from relive.evaluation.evaluate import EvaluationSettings, players_of, score_players
from relive.evaluation.result import Evaluation
from relive.evaluation.session import EvalSession
from relive.explaining.columns import Columns
from relive.explaining.effects import Effect, effects_of
from relive.explaining.episodes import ShownEpisode, TraceLog, chosen_episodes
from relive.explaining.figures import Estimate, Figures, Quantity, Tree, Verdict
from relive.explaining.findings import reach
from relive.explaining.importance import Importance, input_importance
from relive.explaining.scenarios import novelty_of
from relive.explaining.states import SAMPLE_SIZE, StateSample, Tap, tapped_player
from relive.explaining.tree import TreeFitter
from relive.explaining.visits import BadEpisodes, PlayerVisits, VisitLog
from relive.policy.batch import BatchPolicy
from relive.policy.rollout import play

_USUAL_EPISODES, _FEWEST_EPISODES, _USUAL_STEPS = 100, 10, 50_000
_CHARTED_INPUTS, _TREE_INPUTS = 6, 12
_LEAST_IMPORTANCE, _LEAST_CHARTED = 0.005, 0.02
_LISTED_OBSERVATIONS = 12
_BAD_SHARE = 0.1  # of the episodes, at most


def usual_episodes(session: EvalSession) -> int:
    """Returns 100, or fewer if they would be long."""
    pilot = next(play(session.env_batch, session.policy._player(), 0, session.cap, InfoKeys()))
    return max(_FEWEST_EPISODES, min(_USUAL_EPISODES, _USUAL_STEPS // pilot.length))


class Study:
    """The policy and its baselines in one session's environment. They are played when it is made."""

    def __init__(self, session: EvalSession, baseline: Any, options: EvaluationSettings) -> None:
        self._session = session
        self._policy = policy = session.policy
        self._baselines = players_of(baseline, session) or players_of(RANDOM, session)
        self.columns = Columns(session.env_batch.spaces, policy._obs_spec, policy._actions)
        self._sample = StateSample(policy)
        self._visits = VisitLog(self.columns)
        self.evaluation, self.notices = score_players(
            session, self._baselines, options, self._visits, self._sample.player()
        )
        self.states = self._sample.inputs()
        self.traced: list[str] = []  # the inputs that `figures` found worth tracing
        # From here on, every player is cut off where these were.
        self._options = options
        self._fixed = dataclasses.replace(session, cap=self.evaluation.max_steps, is_limited=True)

    def verdict(self, name: str = "", arguments: dict[str, Any] | None = None) -> Verdict:
        """Returns how the policy fared."""
        return Verdict.of(name, arguments or {}, self.evaluation, novelty_of(self._policy, self.columns, self.states))

    def figures(self, command: Callable[[int, int | None], str]) -> Figures:
        """Returns all but the scenarios. `command` gives an episode's, from its number and any cap on its length."""
        inputs = input_importance(self._policy, self.columns, self._sample.in_order(), self.states)
        network = BatchPolicy(self._policy)
        notes = list(self.notices)
        quantities = self._quantities(inputs)
        ranked = self._ranked(inputs, _LEAST_IMPORTANCE)
        bad = self._bad_episodes()
        traced = [*(bad.inputs if bad else ()), *(self.columns.inputs[index].name for index in ranked)]
        traced += [one.name for one in quantities if one.side == "observation"]
        self.traced = list(dict.fromkeys(traced))[:_CHARTED_INPUTS]
        episodes = self.episodes(chosen_episodes(self.evaluation), self.traced, command)
        if not all(map(self._is_repeated, episodes)):
            notes.append(
                "An episode went differently when it was played again, so its traces are not of the one that was "
                "scored. The environment or a baseline does not follow its seed."
            )
        tree = self._tree(network, ranked[:_TREE_INPUTS], notes)
        charted = [i for i in self._ranked(inputs, _LEAST_CHARTED) if not self.columns.inputs[i].field.items]
        effects = self._effects(network, charted)
        return Figures(self._policy.step, self.verdict(), quantities, bad, inputs, effects, tree, episodes, [], notes)

    def _is_repeated(self, shown: ShownEpisode) -> bool:
        played = zip(
            (self.evaluation, *self.evaluation.baselines.values()),
            (shown.policy, *shown.baselines.values()),
            strict=True,
        )
        return all(scored.returns[shown.episode - 1] == trace.total_reward for scored, trace in played)

    def _bad_episodes(self) -> BadEpisodes | None:
        returns = np.array(self.evaluation.returns)
        name, baseline = next(iter(self.evaluation.baselines.items()))
        gains = returns - baseline.returns
        is_lost = name.lower() != RANDOM and gains.min() < 0
        scores = gains if is_lost else returns
        is_bad = scores < min(np.quantile(scores, _BAD_SHARE), 0 if is_lost else np.inf)
        inputs = self._visits.players["policy"].setting_apart(is_bad) if is_bad.any() else {}
        return BadEpisodes(name if is_lost else None, int(is_bad.sum()), inputs) if inputs else None

    def _ranked(self, inputs: Importance, least: float) -> list[int]:
        """Returns the columns that matter, the most important first."""
        shares = [inputs.share_of(column) for column in self.columns.inputs]
        return sorted((i for i, share in enumerate(shares) if share >= least), key=lambda i: -shares[i])

    def _theirs(self) -> dict[str, PlayerVisits]:
        return dict(zip(self._baselines, list(self._visits.players.values())[1:], strict=True))

    def _quantities(self, inputs: Importance) -> list[Quantity]:
        """Of the observations, it keeps a few that the actions affect: those that go furthest or matter most."""
        theirs = {name: one.spans() for name, one in self._theirs().items()}
        quantities = []
        for side, spans in self._visits.players["policy"].spans().items():
            found = [
                Quantity(side, name, span, {key: own[side][name] for key, own in theirs.items() if name in own[side]})
                for name, span in spans.items()
            ]
            if side == "observation":
                found = [one for one in found if any(span != one.policy for span in one.baselines.values())]
                found.sort(key=lambda one: -max(reach(one)[0], inputs.shares.get(one.name, 0)))
            quantities += found[:_LISTED_OBSERVATIONS] if side == "observation" else found
        return quantities

    def _effects(self, network: BatchPolicy, ranked: list[int]) -> list[Effect]:
        ours = self.columns.of_seen(self.states), self.columns.of_stored_actions(network(self.states)["action"])
        theirs = {name: one.sample() for name, one in self._theirs().items() if name.lower() != RANDOM}
        return [
            effect
            for index in ranked[:_CHARTED_INPUTS]
            for effect in effects_of(index, self.columns, network, self.states, ours, theirs)
        ]

    def episodes(
        self, titles: dict[int, str], traced: list[str], command: Callable[[int, int | None], str]
    ) -> list[ShownEpisode]:
        """Plays the episodes of these numbers again, and records the `traced` inputs among the rest."""
        played = [self.evaluation, *self.evaluation.baselines.values()]
        cap = self.evaluation.max_steps if any(one.capped for one in played) else self._options.max_steps
        shown = []
        for number, title in titles.items():
            log = TraceLog(self.columns, traced, [one.lengths[number - 1] for one in played])
            score_players(self._fixed, self._baselines, self._options.replace(episode=number), log)
            ours, *theirs = log.traces()
            baselines = dict(zip(self._baselines, theirs, strict=True))
            total_reward = self.evaluation.returns[number - 1]
            shown.append(ShownEpisode(title, number, total_reward, command(number, cap), ours, baselines))
        return shown

    def _tree(self, network: BatchPolicy, usable: list[int], notes: list[str]) -> Tree | None:
        if not usable:
            notes.append("There is no decision tree, as the action depends on no input that is a plain number.")
            return None
        try:
            fitter = TreeFitter(self.columns, network, usable)
        except ReliveError as lack:
            notes.append(str(lack))
            return None
        rounds = itertools.count()
        fitter.fit(
            self.states, lambda choose: self._visited(choose, derive_seed(self._options.seed, "tree", next(rounds)))
        )
        player = tapped_player(self._policy, lambda: fitter.choose)
        played, _ = score_players(self._fixed, {}, self._options, player=player)
        root = fitter.described(self.columns.of_seen(self.states))
        difference = Estimate(*played.compare(self.evaluation))
        fidelity, agreement = fitter.fidelity(self.states)
        reference, gain = _clear_gain(self.evaluation)
        return Tree(
            root=root,
            text="\n".join(root.lines()),
            fidelity=fidelity,
            agreement=agreement,
            mean_return=played.mean_return,
            interval=played.interval,
            difference=difference,
            gain_share=1 + difference.mean / gain if reference else None,
            reference=reference,
            limits=list(played.limits),
        )

    def _visited(self, choose: Tap, seed: int) -> Arrays:
        sample, steps = StateSample(self._policy), 0
        for episode in play(self._session.env_batch, sample.player(choose), seed, self._fixed.cap, InfoKeys()):
            if (steps := steps + episode.length) >= min(SAMPLE_SIZE, sum(self.evaluation.lengths)) / 2:
                break
        return sample.inputs()


def _clear_gain(evaluation: Evaluation) -> tuple[str | None, float]:
    """Returns the first baseline that the policy clearly beats, and by how much."""
    for name, baseline in evaluation.baselines.items():
        gain, interval = evaluation.compare(baseline)
        if (interval[0] if interval else gain) > 0:
            return name, gain
    return None, 0.0
