"""A trained policy. Loading and acting need no torch, and run none of the user's code."""

import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.seeds import derive_seed
from relive.core.types import Array, Arrays
from relive.engine.runtime import bind, open_session
from relive.envs.actions.discrete import DiscreteActions
from relive.envs.actions.masks import legal_actions, observed_mask
from relive.envs.actions.spec import ActionSpec
from relive.envs.atari import is_raw_screen
from relive.envs.names import Naming
from relive.envs.spaces import Spaces, action_space_of, check_playable, space_of
from relive.envs.table import Table
from relive.exploration.base import GREEDY, ExplorationLevel, draw_by_value, perturbed
from relive.policy.acting import ActingStep, PolicyState
from relive.policy.batch import BatchPolicy, count_of
from relive.policy.file import PolicyFile
from relive.policy.ranges import Ranges, checked_ranges
from relive.policy.rollout import Player, Rule
from relive.policy.signature import Signature


class Policy:
    """Acts on observations as the environment gives them. Get one from `relive.load` or a training's result."""

    def __init__(
        self,
        obs_spec: ObservationSpec,
        actions: ActionSpec,
        signature: Signature,
        compile: Callable[[Arrays, Arrays], Callable[[], object]],
        exploration: ExplorationLevel = GREEDY,
        step: int = 0,
        ranges: Callable[[], Ranges | None] = lambda: None,
        table: Table | None = None,
    ) -> None:
        self.step = step  # of training, when these weights were taken
        self._obs_spec = obs_spec
        self._actions = actions
        self._exploration = exploration
        self._state = PolicyState()
        self._signature = signature
        self._compile = compile
        self._ranges = ranges
        self._table = table or Table.of_names(obs_spec.given)
        self._batch: BatchPolicy | None = None
        inputs, self._outputs, forward = self._network(rows=1)
        self._stored = {field.name: field.zeros(1) for field in obs_spec.stored} if signature.state else inputs
        self._acting = ActingStep(obs_spec, inputs, forward)
        self._rng = np.random.default_rng()
        self._file: PolicyFile | None = None
        self._lock = threading.Lock()  # the arrays are shared between calls

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode: clears any history. A `seed` makes exploratory actions repeatable."""
        self._state = PolicyState()
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, explore: bool = False, mask: Any = None) -> Any:
        """Returns the greedy action, as the environment takes it. A policy with history remembers this step.

        One that learned from a table takes a dict or a row by column name, and returns the action's own label.
        With `explore`, it departs from the best as often as training had come to. `mask` has one truth value for
        each action, in the order of `values`; only those marked are chosen.
        """
        exploration = self._exploration if explore else GREEDY
        legal = self._legal(observation, mask)
        select = functools.partial(self._select, legal, exploration, self._rng, explore)
        action, self._state = self._step(observation, legal, self._state, select)
        return action

    def act_batch(self, observations: Any) -> Any:
        """Returns the greedy action for each row of a data frame, a dict of columns or an array.

        For a pandas frame it is a Series with the same index, or a frame if the action has several columns.
        """
        if self._obs_spec.remembers or self._obs_spec.masked:
            raise ReliveError("act_batch cannot apply to a policy with a memory or masks. Call act for each row.")
        states = self._stored_rows(observations)
        actions = []
        if count_of(states):
            with self._lock:
                self._batch = self._batch or BatchPolicy(self)
                stored = self._batch(states)["action"]
            distinct, places = np.unique(stored, axis=0, return_inverse=True)
            decoded = [self._decode(one) for one in distinct]
            actions = [decoded[place] for place in places.ravel().tolist()]
        return _shaped_like(observations, actions, self._table)

    def _stored_rows(self, observations: Any) -> Arrays:
        fields = self._obs_spec.stored
        if self._table and (columns := self._table.columns_of(observations, fields, is_one=False)) is not None:
            coded = self._table.coded(columns)
            _warn_of_unknown(self._table.unknown(coded))
            self._table.refuse_blanks(coded)
            return self._table.by_field(coded, fields)
        if isinstance(observations, Mapping):
            observations = [
                dict(zip(observations, row, strict=True)) for row in zip(*observations.values(), strict=True)
            ]
        rows = observations.to_numpy() if hasattr(observations, "to_numpy") else observations
        states = {field.name: field.zeros(len(rows)) for field in fields}
        with self._lock:
            for index, row in enumerate(rows):
                for name, values in self._store(self._observation(row), None).items():
                    states[name][index] = values[0]
        return states

    def values(self, observation: Any, *, mask: Any = None) -> Array:
        """Returns each action's Q-value, in the environment's reward units; -inf for one that is masked.

        A policy with history takes `observation` as the next, but does not remember it. So call this before `act`.
        """
        if self._actions.is_continuous:
            raise ReliveError("This policy's actions are continuous, so it has no value for each. Use act.")
        legal = self._legal(observation, mask)
        with self._lock:
            stored = self._store(self._observation(observation), legal)
            self._acting.step([stored], [self._state], lambda acting: [acting.forward()])
            values: Array = self._outputs["values"][0].copy()
        return values if legal is None else np.where(legal, values, -np.inf)

    @property
    def observation_space(self) -> Any:
        """The Gymnasium space of its observations, without their bounds."""
        return space_of(self._obs_spec.given)

    @property
    def action_space(self) -> Any:
        """The Gymnasium space of its actions. Where those have a table's labels, it is that of their codes."""
        return action_space_of(self._actions)

    def _spaces(self) -> Spaces:
        naming = Naming.of(self._obs_spec.given, self._actions.fields, self._table)
        return Spaces(self.observation_space, self.action_space, naming=naming)

    @property
    def ranges(self) -> dict[str, Any]:
        """What training saw of each input, by name: a number's (lowest, highest), or a list of categories."""
        return self._known_ranges().describe()

    def out_of_range(self, observation: Any) -> list[str]:
        """Returns the names of the inputs that lie outside `ranges`. Where there are any, the action is a guess."""
        ranges = self._known_ranges()
        observation, unknown = (
            self._table.observation(observation, self._obs_spec.given, True) if self._table else (observation, [])
        )
        with self._lock:
            (is_outside,) = ranges.outside(self._store(observation, None))
        outside = itertools.compress(ranges.names, is_outside) if is_outside.any() else ()
        return list(dict.fromkeys([*unknown, *outside]))

    def _observation(self, given: Any) -> Any:
        """Returns a row of a table as an observation, and any other as it is."""
        if not self._table:
            return given
        observation, unknown = self._table.observation(given, self._obs_spec.given)
        _warn_of_unknown(unknown)
        return observation

    def _decode(self, stored: Any) -> Any:
        action = self._actions.decode(stored)
        return self._table.label(action) if self._table else action

    def _known_ranges(self) -> Ranges:
        return checked_ranges(self._ranges())

    def _network(self, rows: int) -> tuple[Arrays, Arrays, Callable[[], Arrays]]:
        """Returns inputs and outputs for that many rows, and the call that fills the latter from the former."""
        rng = np.random.default_rng(0)
        inputs = {field.name: field.examples(rows, rng) for field in self._signature.inputs}
        if self._obs_spec.masked:
            inputs[MASK][:] = True
        outputs = {field.name: field.zeros(rows) for field in self._signature.outputs}
        run = self._compile(inputs, outputs)

        def forward() -> Arrays:
            run()
            return outputs

        return inputs, outputs, forward

    def _player(self, epsilon: float = 0.0) -> Player:
        return self._explorer(ExplorationLevel(epsilon), is_noisy=False)

    def _explorer(self, exploration: ExplorationLevel, is_noisy: bool) -> Player:
        """Returns a player with a new state for each episode. `is_noisy` also samples from an actor's own std."""
        draws = is_noisy or any(exploration)

        def rule(seed: int) -> Rule:
            rng = np.random.default_rng(derive_seed(seed, "epsilon")) if draws else self._rng
            state = PolicyState()

            def act(observation: Any, legal: Array | None) -> Any:
                nonlocal state
                select = functools.partial(self._select, legal, exploration, rng, is_noisy)
                action, state = self._step(observation, legal, state, select)
                return action

            return act

        return Player(rule, self._obs_spec.masked)

    def _step(
        self, observation: Any, legal: Array | None, state: PolicyState, select: Callable[[ActingStep], list[Any]]
    ) -> tuple[Any, PolicyState]:
        """Returns the action that `select` gives, as the environment takes it, and the next state."""
        observation = self._observation(observation)
        with self._lock:
            (action,), (state,) = self._acting.step([self._store(observation, legal)], [state], select)
        return self._decode(action), state

    def _select(
        self,
        legal: Array | None,
        exploration: ExplorationLevel,
        rng: np.random.Generator,
        is_noisy: bool,
        acting: ActingStep,
    ) -> list[Any]:
        outputs = acting.forward()
        if exploration.epsilon and rng.random() < exploration.epsilon:
            return [self._actions.sample(legal, rng)]
        if self._actions.discrete and self._actions.is_discrete:
            return [self._choice(self._actions.discrete, legal, exploration.temperature, rng)]
        if is_noisy or exploration.noise:
            outputs = outputs if is_noisy else outputs | {"spread": 0 * outputs["spread"]}
            return [perturbed(outputs, 0, rng.standard_normal(self._actions.size), exploration.noise)]
        return [outputs["action"][0].copy()]

    def _choice(
        self, actions: DiscreteActions, legal: Array | None, temperature: float, rng: np.random.Generator
    ) -> Any:
        values = self._outputs["values"][0]
        if temperature:
            return draw_by_value(actions, values, legal, temperature, rng)
        choice = self._outputs["action"][0].tolist()
        if legal is None or self._obs_spec.masked or legal[actions.offsets + choice].all():
            return choice
        return actions.argmax(values, legal)  # it was trained without masks

    def _store(self, observation: Any, legal: Array | None) -> Arrays:
        try:
            self._acting.preprocessor.store(observation, self._stored, 0)
        except ReliveError as error:
            if is_raw_screen(observation, self._obs_spec.given):
                raise ReliveError(f"{error} An Atari policy takes the frames that relive.make_atari gives.") from None
            raise
        if self._obs_spec.masked:
            self._stored[MASK][0] = True if legal is None else legal
        return self._stored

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
        if self._actions.is_continuous:
            raise ReliveError("mask cannot apply: this policy's actions are continuous. Leave it out.")
        if self._actions.is_mixed and not self._obs_spec.masked:
            raise ReliveError("mask cannot apply: this policy was trained without masks. Train with action_masks=True.")
        legal = legal_actions(mask, self._actions)
        if not self._actions.allows_any(legal):
            raise ReliveError("mask allows no action. Mark at least one as legal.")
        return legal

    def _check_fits(self, spaces: Spaces) -> None:
        table = self._table or Table((), ())
        if table.recodes_actions and not spaces.action_space.contains(label := self._decode_first(spaces)):
            raise ReliveError(
                f"The policy's actions are its log's, such as {label!r}, and the environment's are "
                f"{spaces.action_space}. Train it with that environment named, and action_labels in its order."
            )
        # A row in the table's order is checked as it is read.
        fields = spaces.fields if table.recodes_inputs else self._obs_spec.given
        check_playable(spaces, fields, spaces.actions if table.recodes_actions else self._actions)

    def _decode_first(self, spaces: Spaces) -> Any:
        assert self._table
        label = self._table.label(self._actions.first())
        return (
            np.full(spaces.action_space.shape, label) if isinstance(label, int) and spaces.action_space.shape else label
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets it be copied, or sent to another process."""
        if self._file is None:
            raise ReliveError("A policy that acts through PyTorch cannot be copied. Use relive.load in each process.")
        return policy_from_graph, (self._file,), {"_state": self._state}

    def __repr__(self) -> str:
        inputs = sum(field.size for field in self._obs_spec.given)
        kinds = (
            [f"{self._actions.count} {'actions' if self._actions.is_index else 'choices'}"]
            if self._actions.discrete
            else []
        )
        actions = " and ".join([*kinds, f"actions of size {self._actions.size}"] if self._actions.continuous else kinds)
        return f"<relive.Policy from step {self.step:,}: {inputs} inputs, {actions}>"


def _warn_of_unknown(names: list[str]) -> None:
    if names:
        warnings.warn(
            f"{names[0]} has a label that the log never had. It counts as blank if the log had blanks there, and else "
            "as the commonest label. out_of_range names such inputs.",
            stacklevel=2,
        )


def _shaped_like(observations: Any, actions: list[Any], table: Table | None) -> Any:
    """Returns a batch's actions as an array, or by a pandas frame's index."""
    if not (hasattr(observations, "iloc") and hasattr(observations, "index")):
        return np.array(actions, object if actions and isinstance(actions[0], str | dict | tuple) else None)
    import pandas as pd

    names = [one.name for one in table.actions] if table else []
    if actions and (isinstance(actions[0], dict) or np.size(actions[0]) > 1):
        rows = actions if isinstance(actions[0], dict | tuple) else np.reshape(actions, (len(actions), -1))
        return pd.DataFrame(rows, observations.index, names or None)
    cells = [one.item() if isinstance(one, np.ndarray) else one for one in actions]
    return pd.Series(cells, observations.index, name=names[0] if names else "action")


def policy_from_graph(file: PolicyFile) -> Policy:
    """Returns the policy that acts through a file's ONNX graph."""

    def compile(inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
        arrays = {f"input/{name}": array for name, array in inputs.items()}
        arrays |= {f"weight/{name}": array for name, array in file.weights.items()}
        return bind(open_session(file.graph, batch=len(outputs["action"])), arrays, outputs)

    policy = Policy(
        file.obs_spec,
        file.actions,
        file.signature,
        compile,
        file.exploration,
        file.step,
        lambda: file.ranges,
        file.table,
    )
    policy._file = file
    return policy
