"""A trained policy. Loading and acting need no torch, and run none of the user's code."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.seeds import derive_seed
from relive.core.types import Array, Arrays
from relive.engine.runtime import bind, open_session
from relive.envs.actions.continuous import ContinuousActions
from relive.envs.actions.masks import legal_actions, observed_mask
from relive.envs.atari import is_plain_screen
from relive.envs.spaces import DiscreteActions, Spaces, check_playable
from relive.exploration.base import GREEDY, ExplorationLevel, draw_by_value, perturbed
from relive.policy.file import PolicyFile, acting_outputs
from relive.policy.preprocessing import ObservationPreprocessor
from relive.policy.rollout import Player, Rule


@dataclass
class _Past:
    """What a policy with history remembers of one episode."""

    seen: Arrays | None = None
    action: Any = None  # as it is stored


class Policy:
    """Acts on observations as the environment gives them. Get one from `relive.load` or a training's result."""

    def __init__(
        self,
        obs_spec: ObservationSpec,
        actions: DiscreteActions | ContinuousActions,
        compile: Callable[[Arrays, Arrays], Callable[[], None]],
        exploration: ExplorationLevel = GREEDY,
        step: int = 0,
    ) -> None:
        self.step = step  # of training, when these weights were taken
        self._obs_spec, self._actions, self._exploration = obs_spec, actions, exploration
        self._preprocessor, self._past = ObservationPreprocessor(obs_spec), _Past()
        rng = np.random.default_rng(0)
        self._inputs = {field.name: field.examples(1, rng) for field in obs_spec.seen}
        if obs_spec.masked:
            self._inputs[MASK][:] = True
        self._stored = {field.name: field.zeros(1) for field in obs_spec.stored} if obs_spec.remembers else self._inputs
        self._outputs = acting_outputs(actions, 1)
        self._run = compile(self._inputs, self._outputs)
        self._rng = np.random.default_rng()
        self._file: PolicyFile | None = None
        self._lock = threading.Lock()  # the arrays are shared between calls

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start: it clears any history. A `seed` makes exploratory actions repeatable."""
        self._past = _Past()
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, explore: bool = False, mask: Any = None) -> Any:
        """The best action, as the environment takes it. A policy with history remembers both.

        With `explore`, it departs from the best as often as training had come to. `mask` has one truth value for
        each action, in the order of `values`; only those marked are chosen.
        """
        exploration = self._exploration if explore else GREEDY
        return self._act(observation, self._legal(observation, mask), exploration, self._rng, self._past, explore)

    def values(self, observation: Any, *, mask: Any = None) -> Array:
        """Each action's expected discounted return, in the environment's reward units; -inf for one that is masked.

        A policy with history takes `observation` as the next, but does not remember it. So call this before `act`.
        """
        if self._actions.size:
            raise ReliveError("This policy's actions are continuous, so it has no value for each. Use act.")
        legal = self._legal(observation, mask)
        with self._lock:
            self._evaluate(observation, legal, self._past)
            values: Array = self._outputs["values"][0].copy()
        return values if legal is None else np.where(legal, values, -np.inf)

    def _player(self, epsilon: float = 0.0) -> Player:
        return self._explorer(ExplorationLevel(epsilon), is_noisy=False)

    def _explorer(self, exploration: ExplorationLevel, is_noisy: bool) -> Player:
        """Each of its episodes has a history of its own. `is_noisy` also draws from an actor's own spread."""
        draws = is_noisy or any(exploration)

        def rule(seed: int) -> Rule:
            rng, past = np.random.default_rng(derive_seed(seed, "epsilon")) if draws else self._rng, _Past()
            return lambda observation, legal: self._act(observation, legal, exploration, rng, past, is_noisy)

        return Player(rule, self._obs_spec.masked)

    def _act(
        self,
        observation: Any,
        legal: Array | None,
        exploration: ExplorationLevel,
        rng: np.random.Generator,
        past: _Past,
        is_noisy: bool = False,
    ) -> Any:
        with self._lock:
            self._evaluate(observation, legal, past)
            choice: Any
            if exploration.epsilon and rng.random() < exploration.epsilon:
                choice = self._actions.draw(legal, rng)
            elif self._actions.count:
                choice = self._index(legal, exploration.temperature, rng)
            elif is_noisy or exploration.noise:
                outputs = self._outputs if is_noisy else self._outputs | {"spread": 0 * self._outputs["spread"]}
                choice = perturbed(outputs, 0, rng.standard_normal(self._actions.size), exploration.noise)
            else:
                choice = self._outputs["action"][0].copy()
            if self._obs_spec.remembers:
                past.seen, past.action = {name: array.copy() for name, array in self._inputs.items()}, choice
        return self._actions.decode(choice)

    def _index(self, legal: Array | None, temperature: float, rng: np.random.Generator) -> int:
        index: int = self._outputs["action"].item()
        values = self._outputs["values"][0]
        if temperature:
            return draw_by_value(values, legal, temperature, rng)
        return index if legal is None or legal[index] else int(np.where(legal, values, -np.inf).argmax())

    def _evaluate(self, observation: Any, legal: Array | None, past: _Past) -> None:
        try:
            self._preprocessor.store(observation, self._stored, 0)
        except ReliveError as error:
            if is_plain_screen(observation, self._obs_spec.given):
                raise ReliveError(f"{error} An Atari policy takes the frames that relive.make_atari gives.") from None
            raise
        if self._obs_spec.masked:
            self._stored[MASK][0] = True if legal is None else legal
        if self._obs_spec.remembers:
            for name, array in (past.seen or {}).items():
                self._inputs[name][...] = array
            self._preprocessor.see(self._stored, 0, past.action, self._inputs, 0)
        self._run()

    def _legal(self, observation: Any, mask: Any) -> Array | None:
        if mask is None and self._obs_spec.mask_fields:
            mask = observed_mask(observation)
        if mask is None:
            if self._obs_spec.masked and not self._obs_spec.mask_fields:
                warnings.warn(
                    "This policy was trained with action masks, so it never learned what illegal actions are worth. "
                    "Pass mask=..., or train with action_masks=False.",
                    stacklevel=3,
                )
            return None
        if isinstance(self._actions, ContinuousActions):
            raise ReliveError("mask cannot apply: this policy's actions are continuous. Leave it out.")
        legal = legal_actions(mask, self._actions)
        if not legal.any():
            raise ReliveError("mask allows no action. Mark at least one as legal.")
        return legal

    def _check_fits(self, spaces: Spaces) -> None:
        check_playable(spaces, self._obs_spec.given, self._actions)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be copied, or sent to another process."""
        if self._file is None:
            raise ReliveError("A policy that acts through PyTorch cannot be copied. Use relive.load in each process.")
        return policy_from_graph, (self._file,), {"_past": _Past(self._past.seen, self._past.action)}

    def __repr__(self) -> str:
        inputs = sum(field.size for field in self._obs_spec.given)
        actions = f"{self._actions.count} actions" if self._actions.count else f"actions of size {self._actions.size}"
        return f"<relive.Policy from step {self.step:,}: {inputs} inputs, {actions}>"


def policy_from_graph(file: PolicyFile) -> Policy:
    def compile(inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
        arrays = {f"input/{name}": array for name, array in inputs.items()}
        arrays |= {f"weight/{name}": array for name, array in file.weights.items()}
        return bind(open_session(file.graph, batch=1), arrays, outputs)

    policy = Policy(file.obs_spec, file.actions, compile, file.exploration, file.step)
    policy._file = file
    return policy
