"""Reward machine states: their visit counts, an ε for each, and a predictor of the next."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.auxiliary.knowledge.settings import state_count
from relive.agents.base import Losses, Observation, RunContext
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.torso import example_inputs, plain_encoder
from relive.core.schedules import Counters, Schedule
from relive.core.types import FIRST, Array, Batch, Field, State, Steps
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.envs.potentials import StateIndex
from relive.envs.reward_machine.machine import Automaton
from relive.envs.reward_machine.wrapper import find_reward_machine
from relive.envs.spaces import Spaces
from relive.nets.categories import action_encoder
from relive.nets.conditioning import joint_state
from relive.nets.inputs import Inputs
from relive.nets.mlp import dense_layers

_HIDDEN = (128, 128)
_ROWS = 128
_STAYING_LOGIT = 3.0


class MeanEpsilon(Schedule):
    """The ε that is logged: the mean over machine states, weighted by their visits."""

    def __init__(self, start: float) -> None:
        self.value = start

    def __call__(self, counters: Counters) -> float:
        return self.value


class MachineStateCounts(Auxiliary):
    """Counts how often each logic state is reached. The epsilons are a buffer, so actors get them with the weights."""

    name = "progress"

    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self._obs_spec = spaces.obs_spec
        fields = settings.logic_fields(spaces.obs_spec)
        self._state_index = StateIndex(fields)
        states = state_count(fields)
        self.visits, self.reached = np.zeros(states, np.int64), np.zeros(states, np.int64)  # in steps, and in episodes
        self.moves = np.zeros((states, states), np.int64)
        self.episodes = 0
        elements = [
            range(start, start + count)
            for start, count in zip(self._state_index.starts, self._state_index.counts, strict=True)
        ]
        self.names = [", ".join(map(str, values)) for values in itertools.product(*elements)]
        self._pasts: dict[int, list[int]] = {}  # the states of each stream's episode so far, the latest last
        self.networks = nn.Module()
        self.epsilons: Array | None = None
        if settings.logic_epsilon:
            assert isinstance(settings, EpsilonSettings)
            ends = [(0, settings.epsilon_start), (settings.logic_epsilon_visits or 1, settings.epsilon_end)]
            self._schedule, self.mean_epsilon = Schedule(ends, settings.epsilon_decay), MeanEpsilon(ends[0][1])
            self._table = torch.full((states,), settings.epsilon_start)
            self._numbering = torch.tensor(np.array([self._state_index.starts, self._state_index.strides]))
            self.networks.register_buffer("epsilons", self._table)
            self.networks.register_buffer("numbering", self._numbering, persistent=False)
            self.epsilons, self._published = self._table.numpy(), self.visits.copy()

    def epsilon(self, observation: Observation) -> Tensor:
        latest = self._obs_spec.latest(observation)
        (starts, strides) = self._numbering.unbind()
        parts = [latest[name].long().reshape(len(latest[name]), -1) for name in self._state_index.names]
        return self._table.index_select(0, ((torch.cat(parts, 1) - starts) * strides).sum(1))

    def observe(self, steps: Steps) -> None:
        states = self._state_index.indices(steps.observation).tolist() if len(steps.flags) else []
        for stream, flags, state in zip(steps.stream.tolist(), steps.flags.tolist(), states, strict=True):
            if flags & FIRST or stream not in self._pasts:
                self._pasts[stream], self.episodes = [], self.episodes + 1
            past = self._pasts[stream]
            if past:
                self.visits[past[-1]] += 1
                self.moves[past[-1], state] += 1
            if state in past:
                past.remove(state)
            else:
                self.reached[state] += 1
            past.append(state)

    def prepare(self) -> None:
        if self.epsilons is not None:
            for state in np.flatnonzero(self.visits != self._published).tolist():
                self.epsilons[state] = self._schedule(Counters(steps=int(self.visits[state])))
            self._published[:] = self.visits
            self.mean_epsilon.value = float(self.epsilons @ self.visits / max(1, self.visits.sum()))

    def figures(self, context: RunContext) -> State:
        counts = {name: getattr(self, name) for name in ("visits", "reached", "moves", "episodes", "epsilons")}
        if not (machine := self._machine(context)):
            return {"logic": counts | {"states": self.names}}
        edges = [(edge.source, edge.target, edge.text, edge.reward) for edge in machine.edges]
        ends = {"start": machine.start, "accept": machine.accept, "fail": machine.fail}
        return {"logic": counts | ends | {"states": machine.states, "edges": edges}}

    def final_warning(self, context: RunContext) -> str:
        if not (machine := self._machine(context)):
            return ""
        unreached = [name for i, name in enumerate(machine.states) if i not in machine.fail and not self.reached[i]]
        if not unreached:
            return ""
        return (
            f"No training episode reached {', '.join(unreached)}. If that is not for want of steps, check that the "
            "environment's info, or the task's detector, gives the events that lead there, under the same names."
        )

    def _machine(self, context: RunContext) -> Automaton | None:
        """Returns the environment's reward machine, if its states are those that are counted."""
        machine = find_reward_machine(context.env)
        return machine if machine is not None and len(machine.states) == len(self.visits) else None

    def state_dict(self) -> State:
        counts = {"visits": self.visits, "reached": self.reached, "moves": self.moves, "episodes": self.episodes}
        mean = None if self.epsilons is None else self.mean_epsilon.value
        return counts | {"pasts": sorted(self._pasts.items()), "mean_epsilon": mean}

    def load_state_dict(self, state: State) -> None:
        self.visits[:] = state["visits"]
        self.reached[:] = state["reached"]
        self.moves[:] = state["moves"]
        self.episodes, self._pasts = state["episodes"], {stream: list(past) for stream, past in state["pasts"]}
        if self.epsilons is not None:
            self._published[:] = 0
            self.mean_epsilon.value = state["mean_epsilon"]


class NextStatePredictor(Auxiliary):
    """Learns the next logic state from the observation, the logic state and the action. Nothing else depends on it."""

    name = "predictor"

    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self._fields: tuple[Field, ...] = settings.logic_fields(spaces.obs_spec)
        self.inputs = Inputs(spaces.obs_spec, standardize=True)
        actions = spaces.actions
        self.action = action_encoder(actions.stored_field, actions.branches)
        self.encoder = plain_encoder(spaces.obs_spec.features)
        features = self.encoder(example_inputs(spaces, self.inputs)).shape[1] + actions.width
        dense = dense_layers(features, _HIDDEN, "relu", True, nn.Linear)
        self.layers = nn.Sequential(dense, nn.Linear(_HIDDEN[-1], state_count(self._fields)))
        trained = nn.ModuleDict({"encoder": self.encoder, "layers": self.layers})
        self.networks = nn.ModuleDict({"inputs": self.inputs, "action": self.action, "trained": trained})
        self.spare = [self.networks]
        rates = settings.learning_rates(settings.logic_predictor_learning_rate)
        self.updates = [Update(self.loss, trained, Adam(), rates, prefix="logic_", own_rows=_ROWS, summary=_summary)]

    def loss(self, batch: Batch) -> Losses:
        inputs = self.inputs(batch.observation)
        now, then = (joint_state(self._fields, one) for one in (inputs, self.inputs(batch.next_observation)))
        features = torch.cat([self.encoder(inputs).float(), self.action(batch.action)], 1)
        logits = self.layers(features).float() + _STAYING_LOGIT * now
        losses = -(logits.log_softmax(1) * then).sum(1)
        is_right = (logits.argmax(1) == then.argmax(1)).float()
        is_change = 1 - (now * then).sum(1)
        on_change = {"logic_change_loss": losses.detach() * is_change, "logic_change_accuracy": is_right * is_change}
        return losses, {"logic_accuracy": is_right, "logic_change_share": is_change} | on_change

    def observe(self, steps: Steps) -> None:
        self.inputs.observe(steps.observation)

    def prepare(self) -> None:
        self.inputs.publish()


def _summary(means: dict[str, float]) -> dict[str, float]:
    """Returns the metrics with those of state changes taken over changes alone, as those are rare."""
    share = means["logic_change_share"] or np.nan
    return means | {name: means[name] / share for name in ("logic_change_loss", "logic_change_accuracy")}
