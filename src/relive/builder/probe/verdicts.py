"""What the default rules ask of random play. Each answer is worked out once, and only if a rule asks."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.agents.facts import Verdict
from relive.agents.settings.base import AgentSettings
from relive.builder.probe.action_range import useful_shares
from relive.builder.probe.random_play import RandomPlay
from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.core.types import Array, Episode
from relive.envs.checker.markov import Transitions, gains_from_the_past, unexplained_shares
from relive.policy.rollout import Player, Rule

MOST_INPUTS = 128  # for the test of memory
MOST_COUNTED_INPUTS = 4096  # for a novelty bonus
# The further share of the variance that counts. Small errors in a model of the dynamics are like a hidden state.
_REWARD_GAIN, _CHANGE_GAIN = 0.06, 0.2
_FEW_REWARDS = 3
_RANGE_EPISODES, _RANGE_CAP_STEPS = 5, 60


class Probe:
    """`evidence` has a sentence for each setting that was tested."""

    def __init__(self, random_play: RandomPlay) -> None:
        self.evidence: dict[str, str] = {}
        self._play = random_play
        self._spaces = random_play.env_batch.spaces
        self._tests = {
            "action_range": self._action_range,
            "memory": self._memory,
            "novelty_bonus": self._novelty,
            "noise_free": self._noise_free,
            "failure": self._failure,
        }
        self._verdicts: dict[str, Verdict] = {}
        self._steps: list[Transitions] = []
        self._stages: Iterator[Transitions] | None = None

    def __call__(self, name: str, agent: AgentSettings) -> Verdict:
        """Returns the verdict of the test with that name."""
        if name not in self._verdicts:
            try:
                verdict = self._tests[name](agent)
            except ReliveError:  # the environment's fault, which training will report better
                self._play.env_batch.abandon()
                verdict = Verdict(None, "")
            self._verdicts[name] = verdict
            self.evidence |= {name: verdict.evidence} if verdict.evidence else {}
        return self._verdicts[name]

    def _random_steps(self, agent: AgentSettings, are_all: bool) -> Transitions:
        actions = agent.acting_spaces(self._spaces).actions
        self._stages = self._stages or self._play.transitions(actions, bool(agent.action_masks))
        while len(self._steps) <= are_all:
            if not (steps := next(self._stages, None)):
                raise ReliveError("Random play has failed before.")
            self._steps.append(steps)
        return self._steps[are_all]

    def _has_at_most(self, numbers: int) -> bool:
        both = (self._spaces.observation_space, self._spaces.action_space)
        return all(space.is_np_flattenable and spaces.flatdim(space) <= numbers for space in both)

    def _memory(self, agent: AgentSettings) -> Verdict:
        if not self._has_at_most(MOST_INPUTS):
            return Verdict(
                None,
                f"The need for a memory is tested only with observations and actions of up to {MOST_INPUTS} numbers. "
                "If the past matters, state memory=traces or recurrent.",
            )
        steps = self._random_steps(agent, are_all=False)
        if steps.is_first.all():
            return Verdict(None, "Episodes have one step, so there is nothing to remember.")
        # Most physics is predicted from the present alone, which a few steps show.
        if shares := self("noise_free", agent).value:
            return Verdict(
                None,
                f"In {len(steps.reward):,} random steps, the present left only {shares[0]:.0%} of the reward's "
                f"variance for the past to explain, and up to {shares[1]:.0%} of that of an input's change.",
            )
        steps = self._random_steps(agent, are_all=True)
        reward, *changes = gains_from_the_past(steps).clip(0, 1)
        return Verdict(
            "traces" if reward >= _REWARD_GAIN or max(changes) >= _CHANGE_GAIN else None,
            f"In {len(steps.reward):,} random steps, the past explained a further {reward:.0%} of the reward's "
            f"variance, and up to {max(changes):.0%} of that of an input's change.",
        )

    def _noise_free(self, agent: AgentSettings) -> Verdict:
        """If the present predicts nearly all, the shares of the reward's variance and of a change's that it leaves."""
        if not self._has_at_most(MOST_INPUTS):
            return Verdict(None, "")
        reward, *changes = unexplained_shares(self._random_steps(agent, are_all=False))
        return Verdict((reward, max(changes)) if reward < _REWARD_GAIN and max(changes) < _CHANGE_GAIN else None, "")

    def _novelty(self, agent: AgentSettings) -> Verdict:
        if not self._has_at_most(MOST_COUNTED_INPUTS):
            return Verdict(None, "")
        for are_all in (False, True):
            steps = self._random_steps(agent, are_all)
            if steps.reward.max() > 0 or len(np.unique(steps.reward)) > _FEW_REWARDS:
                return Verdict(None, "")
        count, rewards = len(steps.reward), steps.reward[~steps.is_terminal]
        # If doing nothing is free, the bonus must far outweigh the costs, or the agent would stay where it is.
        is_idling_free = len(rewards) and rewards.max() == 0
        is_countable = 2 * len({row.tobytes() for row in steps.observation}) < count
        cost = float(f"{-rewards.min():.3g}") if is_idling_free and is_countable else 0.0
        return Verdict(
            {"cost": cost}, f"Random play earned nothing in {count:,} steps, so the agent seeks what is new."
        )

    def _failure(self, agent: AgentSettings) -> Verdict:
        """Whether episodes terminate at varying times, as when a body falls. It is assumed where that is not tested."""
        if not self._has_at_most(MOST_COUNTED_INPUTS):
            return Verdict(True, "")
        steps = self._random_steps(agent, are_all=False)
        starts = np.flatnonzero(steps.is_first)
        ends = np.append(starts[1:], len(steps.is_first)) - 1
        return Verdict(
            steps.is_terminal.any() and len({*zip(ends - starts, steps.is_terminal[ends], strict=True)}) > 1, ""
        )

    def _action_range(self, agent: AgentSettings) -> Verdict:
        box = self._spaces.actions.continuous
        assert box
        for sign, corner in ((1, box.low), (-1, box.high)):
            if found := useful_shares(functools.partial(self._near_corner, agent, sign), box.size):
                shares, evidence = found
                ends = np.array([float(f"{one:.3g}") for one in shares * (box.high - box.low)])
                other = (corner + sign * np.where(shares < 1, ends, np.inf)).clip(box.low, box.high)
                return Verdict([tuple(end.tolist()) for end in (corner, other)[::sign]], evidence)
        return Verdict(None, "")

    def _near_corner(self, agent: AgentSettings, sign: int, shares: Array, duty: float) -> Sequence[Episode]:
        actions = self._spaces.actions

        def rule(seed: int) -> Rule:
            rng = np.random.default_rng(derive_seed(seed, "epsilon"))

            def choose(observation: Any, legal: Array | None) -> Any:
                stored = actions.sample(legal, rng)
                numbers = stored[-actions.size :]
                numbers[:] = sign * ((numbers + 1) * shares * (rng.random() < duty) - 1)
                return actions.decode(stored)

            return choose

        return self._play.episodes(Player(rule, bool(agent.action_masks)), _RANGE_EPISODES, _RANGE_CAP_STEPS)
