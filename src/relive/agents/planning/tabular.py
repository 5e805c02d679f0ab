"""Q-learning in a table (Watkins, 1989), with n-step returns, double learning and Dyna-Q's planning.

A batch is the real steps whose returns have just become whole, and then the planning steps: see replay/dyna_q.py.
"""

import torch
from torch import Tensor, nn

from relive.agents.base import Agent, Losses, Observation
from relive.agents.planning.discretizer import Discretizer
from relive.agents.planning.settings import Tabular
from relive.agents.sampling import SamplerFactory
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.types import Batch
from relive.engine.optimizers import SGD
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.exploration.epsilon_greedy import EpsilonGreedy
from relive.ops.losses import squared_loss, td_error
from relive.ops.td_targets import gather_action, masked_argmax
from relive.replay.dyna_q import DynaQSelector
from relive.replay.sampler import Sampler


class QTable(nn.Module):
    """One table of Q-values, or two for double Q-learning."""

    def __init__(self, copies: int, states: int, actions: int, start: float) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.full((copies, states, actions), start))

    def forward(self, copy: Tensor | int, state: Tensor) -> Tensor:
        """Returns the Q-values, [batch, actions], of each state in one of the tables."""
        return self.values.detach().flatten(0, 1).index_select(0, copy * self.values.shape[1] + state)


class TabularAgent(Agent):
    """Tabular Q-learning."""

    settings: Tabular

    def __init__(self, settings: Tabular, spaces: Spaces) -> None:
        super().__init__(settings, spaces)
        self._actions = spaces.actions.count
        self.binning = Discretizer(settings, spaces)
        self.inputs = nn.Identity()
        self.table = QTable(1 + settings.double, self.binning.states, self._actions, settings.initial_value)
        self.networks = nn.ModuleDict({"binning": self.binning, "table": self.table})
        rates = self.hyperparameters.declare("learning_rate", settings.learning_rates())
        self.updates = [Update(self.loss, self.table, SGD(), rates)]

    def loss(self, batch: Batch) -> Losses:
        state = self.binning(batch.observation)
        next_state = self.binning(batch.next_observation)
        learner: Tensor | int = 0
        evaluator: Tensor | int = 0
        if self.settings.double:  # a coin says which table learns, and the other prices its choice (van Hasselt, 2010)
            learner = (torch.rand_like(batch.reward) < 0.5).long()
            evaluator = 1 - learner
        best = masked_argmax(self.table(learner, next_state), batch.next_observation.get(MASK))
        target = batch.reward + batch.discount * gather_action(self.table(evaluator, next_state), best)

        entry = (learner * self.binning.states + state) * self._actions + batch.action
        is_same_entry = (entry.unsqueeze(1) == entry).float()
        q_values = self.table.values.flatten().gather(0, entry)
        if q_values.is_cuda:
            # There gather adds duplicates' gradients in no fixed order. So each row reads the first of its duplicates,
            # which
            # gets their sum, and the others add exact zeros.
            is_first = is_same_entry.tril(-1).sum(1) == 0
            q_values = (is_same_entry * is_first * q_values).sum(1)
        error = td_error(q_values, target)
        # So each entry moves the share learning_rate of the way to the mean of its targets, however many it has.
        duplicates = (is_same_entry * batch.weight).sum(1)
        losses = squared_loss(error) * batch.weight * len(entry) / duplicates.clamp(min=1)
        return losses, {"target": target, "td_error": error.detach()}

    @torch.no_grad()
    def act(self, observation: Observation) -> dict[str, Tensor]:
        state = self.binning(observation)
        values = (self.table(0, state) + self.table(1, state)) / 2 if self.settings.double else self.table(0, state)
        return {"action": masked_argmax(values, observation.get(MASK)), "values": values}

    def explore(self, observation: Observation) -> dict[str, Tensor]:
        """Returns a greedy action. Ties, of which a new table is full, are broken at random."""
        outputs = self.act(observation)
        values = outputs["values"]
        is_best = values >= gather_action(values, outputs["action"]).unsqueeze(1)
        return {"action": masked_argmax(is_best.float() * (1 + torch.rand_like(values)), observation.get(MASK))}

    def explorer(self, streams: int, seed: int) -> Explorer:
        settings = self.settings
        randomness = (settings.epsilons(), settings.random_steps(), settings.hold_weights())
        return EpsilonGreedy(*randomness, self._actions, streams, seed)

    def sampler(self, factory: SamplerFactory) -> Sampler:
        """Returns each real step once, and then Dyna-Q's planning steps."""
        if factory.obs_spec.images:
            raise ReliveError("A table needs latents that stay as they are. Give a vae_file, and leave it frozen.")
        n_step = self.settings.n_step
        selector = DynaQSelector(factory.buffer, factory.obs_spec, n_step, self.binning.states_of)
        return factory.sampler(size=n_step + self.settings.planning_steps, selector=selector, real_rows=n_step)
