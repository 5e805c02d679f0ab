"""Gives any agent a memory. Its encoder computes the state; this passes that on, to the actor and to the replay."""

import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.base import Agent
from relive.core.observation_spec import NEXT_MEMORY
from relive.core.types import FIRST, Field, Steps
from relive.nets.memory.recurrent import RecurrentEncoder
from relive.nets.memory.traces import Traces


class Memory(Auxiliary):
    """The state after each observation is an output of acting, and an extra column of the next row."""

    name = "memory"

    def __init__(self, agent: Agent) -> None:
        self.networks = nn.Module()
        self.extra = Field(NEXT_MEMORY, (), agent.spaces.obs_spec.memory_fields[0].shape, "float32")
        # The online networks come before their targets.
        self._source = next(one for one in agent.networks.modules() if isinstance(one, RecurrentEncoder | Traces))

    def outputs(self, action: Tensor) -> dict[str, Tensor]:
        """Returns the memory after the agent's last call, if it goes on to take `action`."""
        columns = action.float().reshape(len(action), -1)
        return {NEXT_MEMORY: torch.cat([self._source.state, columns, torch.ones_like(columns[:, :1])], 1)}

    def observe(self, steps: Steps) -> None:
        if isinstance(self._source, Traces) and NEXT_MEMORY in steps.extras:
            states = steps.extras[NEXT_MEMORY][steps.flags & FIRST == 0, : self._source.width]
            self._source.normalizer.observe(states.copy())

    def prepare(self) -> None:
        if isinstance(self._source, Traces):
            self._source.normalizer.publish()
