"""Plays a run's baselines on the same episodes as its policy. They change neither the training nor what is kept."""

import itertools
import statistics
from collections.abc import Sequence

from relive.core.types import Episode
from relive.core.verdicts import Comparison
from relive.training.limits.bounds import Limit
from relive.training.validation.rollouts import EpisodeRequest, Rollouts

_FEWEST_EPISODES = 5
_STEPS_RATIO = 2  # to the policy's steps. Random play may take far longer to end an episode


class Baselines:
    """`names` are those of the baselines that `rollouts` can play, in its order."""

    def __init__(self, names: Sequence[str], rollouts: Rollouts, limits: Sequence[Limit]) -> None:
        self.names = names
        self._rollouts = rollouts
        self._limits = limits
        self._panels: dict[int, list[Episode]] = {}  # kept only to spare playing them again

    def best_on_panel(self, panel: Sequence[Episode], seed: int, cap: int) -> float | None:
        """Returns the highest of their mean returns on the panel that a policy has played."""
        means = []
        for number in range(len(self.names)):
            known = self._panels.setdefault(number, [])
            if any(one.length > cap or (one.capped and one.length < cap) for one in known):
                known.clear()
            means.append(statistics.fmean(one.total_reward for one in self._beside(panel, number, seed, cap, known)))
        return max(means, default=None)

    def compare(self, ours: Sequence[Episode], seed: int, cap: int) -> tuple[Comparison, ...]:
        """Returns each one's comparison with the policy that played `ours`."""
        comparisons = []
        for number, name in enumerate(self.names):
            theirs = self._beside(ours, number, seed, cap, [])
            returns = [[one.total_reward for one in side[: len(theirs)]] for side in (ours, theirs)]
            checks = [limit.check(limit.values(theirs)) for limit in self._limits]
            comparisons.append(Comparison.of(name, returns[0], returns[1], checks))
        return tuple(comparisons)

    def _beside(self, ours: Sequence[Episode], number: int, seed: int, cap: int, known: list[Episode]) -> list[Episode]:
        """Returns a baseline's side of as many of these episodes as is affordable. It adds to the `known`."""
        budget = _STEPS_RATIO * sum(one.length for one in ours)
        width = self._rollouts.width
        for doublings in itertools.count():
            count = min(len(ours), -(-_FEWEST_EPISODES // width) * width * 2**doublings)
            if len(known) < count:
                del known[len(known) // width * width :]  # environments start side by side
                known += self._rollouts.play([EpisodeRequest(number, seed, len(known), count - len(known))], cap)[0]
            if count == len(ours) or sum(one.length for one in known[:count]) >= budget:
                break
        return known[:count]
