"""Going live by degrees: who gets the policy and who the rule, and whether the policy must be withdrawn."""

import dataclasses
import hashlib
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relive.core.choices import rounded
from relive.core.intervals import critical_value
from relive.core.types import Array, State

FIRST_SHARE = 0.1
_FEW_USERS = 10  # with fewer, each takes turns between the two, or the users' own differences would decide
_TURN_STEPS = 100  # while no episode has ended
_LONGEST_EPISODE = 1000  # steps, after which its return so far counts
_CLUSTERS = 256
_FEWEST_CLUSTERS = 5
_SETTLING_STEPS = 50  # for each cluster, before rewards by the step are compared
_STANDARD_ERRORS = 3.3  # more than a single test needs, as this one is repeated at every episode
_REMEMBERED = 2000  # episodes, or fifty times as many steps, after which the past counts half


class Difference(NamedTuple):
    """The policy's users' mean less the rule's."""

    policy: float
    rule: float
    error: float
    clusters: int  # of the smaller group
    unit: str

    def margin(self, standard_errors: float) -> float:
        """Returns that many standard errors, widened for few clusters."""
        return float(
            standard_errors * self.error * (critical_value(self.clusters - 1) / 1.96) ** (standard_errors / 1.96)
        )


@dataclass
class Visit:
    """An episode, from its first action until it has been counted."""

    has_policy: bool
    cluster: int
    belief: float  # the probability that it has the policy, given its actions so far
    given: int = 0  # actions
    length: int = 0  # steps that are complete
    total: float = 0.0
    is_mixed: bool = False  # it changed sides
    is_over: bool = False


class Deployment:
    """It decides by a hash of the user, so a user keeps a side, and a larger share keeps those who had the policy."""

    def __init__(self) -> None:
        self.share, self.is_shadow, self.withdrawn = FIRST_SHARE, False, ""
        self.counts = dict.fromkeys(("policy_actions", "rule_actions", "unfamiliar", "agreed", "overridden"), 0)
        self.asked: list[Any] = [None, None]  # the program's `shadow` and `share` when it last started
        self._is_ready = True
        self._users: list[str] = []
        self._has_episodes = False
        self._visits: dict[int, Visit] = {}  # by episode, in the order of their starts
        # By episodes or steps, by the rule or the policy, a sum or a count, and by cluster.
        self._sums = np.zeros((2, 2, 2, _CLUSTERS))

    @property
    def live_share(self) -> float:
        """The share of users who get the policy now."""
        return self.share if self._is_ready and not (self.is_shadow or self.withdrawn) else 0.0

    def go_live(self, share: float) -> None:
        """Gives the policy this share. After shadow mode or a withdrawal, the comparison starts anew."""
        if not self.live_share:
            self._forget(share)
        self.share, self.is_shadow, self.withdrawn = share or self.share, not share, ""

    def start_as(self, shadow: bool | None, share: float | None) -> None:
        """Follows the program's arguments, unless a resumed one has the same as before."""
        if [shadow, share] != self.asked and (shadow is not None or share is not None):
            self.asked = [shadow, share]
            if shadow or not self.withdrawn:
                self.is_shadow = bool(shadow)
            if not (shadow or self.withdrawn):
                self._forget(share or self.share)
                self.go_live(self.share if share is None else share)

    def set_ready(self, is_ready: bool) -> None:
        """Until the policy has learned from something, it stays in the shadow."""
        if is_ready and not self._is_ready:
            self._forget(self.share)
        self._is_ready = is_ready

    def _forget(self, share: float) -> None:
        self._sums[:, 1 if share == 1 else slice(None)] = 0  # with nobody left on the rule, its past must serve

    def assign(self, user: Hashable, episode: int) -> Visit:
        """Returns the user's episode, with the side that its next action is on."""
        name, visit = repr(user), self._visits.get(episode)
        is_new_user = name not in self._users and len(self._users) < _FEW_USERS
        if is_new_user:
            self._users.append(name)
        draw, cluster = _hashed(name)
        if len(self._users) < _FEW_USERS and not is_new_user:
            turn = visit.given // _TURN_STEPS if visit and not self._has_episodes else 0
            is_next_turn = visit is None or (turn and visit.given % _TURN_STEPS == 0) or not 0 < self.live_share < 1
            if visit and not is_next_turn:
                draw, cluster = 1.0 - visit.has_policy, visit.cluster
            else:
                draw, cluster = _hashed(f"{name} {episode} {turn}")
        has_policy = draw < self.live_share
        if visit is None:
            self._visits[episode] = visit = Visit(has_policy, cluster, self.live_share)
        elif has_policy != visit.has_policy or not 0 < self.live_share < 1:
            visit.is_mixed |= has_policy != visit.has_policy
            visit.belief = self.live_share
        visit.has_policy, visit.cluster = has_policy, cluster
        visit.given += 1
        return visit

    def count(self, episode: int, side: tuple[bool, int], reward: float | None, is_last: bool) -> None:
        """Takes in a step that has stopped waiting, and withdraws the policy if it is now clearly worse."""
        visit = self._visits.get(episode)
        if visit is None:
            return
        if reward is not None:
            self._add(1, *side, reward)
            visit.total += reward
        visit.length += 1
        visit.is_mixed |= reward is None
        visit.is_over, self._has_episodes = is_last, self._has_episodes or is_last
        if visit.length == _LONGEST_EPISODE and not (is_last or visit.is_mixed):
            self._add(0, *side, visit.total)
            visit.is_mixed = True
        if is_last:
            self._count_finished()
        if self.live_share and (is_last or visit.length % 10 == 0):
            self._test()

    def _count_finished(self) -> None:
        """Episodes count in the order of their starts, or the short ones would speak for all."""
        counted = []
        for episode, visit in self._visits.items():
            if not (visit.is_over or visit.is_mixed):
                break
            if visit.is_over:
                counted.append(episode)
        for visit in map(self._visits.pop, counted):
            if not visit.is_mixed:
                self._add(0, visit.has_policy, visit.cluster, visit.total)

    def _add(self, by_step: int, has_policy: bool, cluster: int, value: float) -> None:
        sums = self._sums[by_step, int(has_policy)]
        sums[0, cluster] += value
        sums[1, cluster] += 1
        if sums[1, cluster] > 8 and sums[1].sum() > _REMEMBERED * (50 if by_step else 1):
            sums /= 2

    def difference(self) -> Difference | None:
        """Returns the comparison of returns, or of rewards while no episode has ended; None if it is too early."""
        sums = self._sums[0 if self._has_episodes else 1]
        clusters = (sums[:, 1] > 0).sum(1)
        least = 0 if self._has_episodes else _SETTLING_STEPS
        if clusters.min() < _FEWEST_CLUSTERS or (sums[:, 1].sum(1) < least * clusters).any():
            return None
        (rule, rule_variance), (policy, policy_variance) = (_mean_and_variance(*side) for side in sums)
        # A few episodes that agree by chance, as all-or-nothing rewards do, must not look certain.
        sizes = sums[:, 1].sum(1)
        pooled = (rule_variance * sizes[0] ** 2 + policy_variance * sizes[1] ** 2) / sizes.sum() * (1 / sizes).sum()
        error = math.sqrt(max(rule_variance + policy_variance, pooled))
        return Difference(policy, rule, error, int(clusters.min()), "an episode" if self._has_episodes else "a step")

    def _test(self) -> None:
        found = self.difference()
        if found and found.rule - found.policy > found.margin(_STANDARD_ERRORS) + 1e-9 * abs(found.rule):
            self.withdrawn = (
                f"The policy is withdrawn, and the rule acts for everyone: the policy's users earned "
                f"{rounded(found.policy)} {found.unit}, and the rule's {rounded(found.rule)}. go_live tries it again."
            )

    def status(self) -> dict[str, Any]:
        """Returns the mode, the share, the counts and the comparison so far."""
        mode = "withdrawn" if self.withdrawn and not self.is_shadow else "live" if self.live_share else "shadow"
        actions = self.counts["policy_actions"] + self.counts["rule_actions"]
        counts = {name: count for name, count in self.counts.items() if name != "agreed"}
        status: dict[str, Any] = {"mode": mode, "share": self.live_share, **counts}
        status |= {"agreement": self.counts["agreed"] / actions if actions else None, "gain": None, "interval": None}
        if found := self.difference():
            gain, margin = found.policy - found.rule, found.margin(1.96)
            status |= {"gain": gain, "interval": (gain - margin, gain + margin)}
        return status | {"per": found and found.unit.split()[1]}

    def state_dict(self) -> State:
        return {
            "mode": [self.share, self.is_shadow, self.withdrawn, self._has_episodes, self._is_ready, self.asked],
            "counts": self.counts,
            "users": self._users,
            "visits": [[episode, *dataclasses.astuple(visit)] for episode, visit in self._visits.items()],
            "sums": self._sums,
        }

    def load_state_dict(self, state: State) -> None:
        self.share, self.is_shadow, self.withdrawn, self._has_episodes, self._is_ready, self.asked = state["mode"]
        self.counts, self._users, self._sums = dict(state["counts"]), list(state["users"]), state["sums"].copy()
        self._visits = {episode: Visit(*values) for episode, *values in state["visits"]}


def _hashed(name: str) -> tuple[float, int]:
    """Returns a uniform number below 1, and a cluster."""
    digest = hashlib.blake2b(name.encode(errors="backslashreplace"), digest_size=7).digest()
    return int.from_bytes(digest[:6], "big") / 2**48, digest[6] % _CLUSTERS


def _mean_and_variance(totals: Array, counts: Array) -> tuple[float, float]:
    """Returns the mean, and the cluster-robust variance of that estimate."""
    mean, clusters = totals.sum() / counts.sum(), np.count_nonzero(counts)
    return float(mean), float(np.square(totals - mean * counts).sum() / counts.sum() ** 2 * clusters / (clusters - 1))
