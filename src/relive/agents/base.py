"""What the loop needs from an agent."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor, nn

from relive.agents.settings.base import AgentSettings
from relive.core.types import State, Steps
from relive.engine.optimizers import Adam, Optimizer, RMSprop
from relive.engine.update import Target, Update
from relive.exploration.base import Explorer

PRIORITY = "priority"  # the metric in which a loss gives each sample's new priority


class Agent(Protocol):
    networks: nn.Module  # all its weights and buffers
    least_epsilon: float  # with which a saved policy explores, if training had none

    @property
    def updates(self) -> Sequence[Update]:
        """The first gives the priorities."""

    @property
    def inputs(self) -> Callable[[dict[str, Tensor]], dict[str, Tensor]]:
        """From stored observations to what the networks see."""

    def act(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """For a batch: the greedy `action`'s index, and each action's `values` in reward units.

        A continuous `action` is from -1 to 1. It is the tanh of a `center`, around which draws have a `spread`.
        """

    def value(self, observation: dict[str, Tensor]) -> Tensor:
        """Of the greedy action, in reward units."""

    def explore(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        """The same while training, with any noise that the networks have."""

    def explorer(self, streams: int, seed: int) -> Explorer: ...

    def observe(self, steps: Steps) -> None:
        """Sees each new row. This must not change how the agent acts; `prepare` may."""

    def prepare(self) -> None:
        """Called before each round of updates."""

    def diagnostics(self) -> dict[str, float]:
        """Numbers to log that no update gives."""

    def state_dict(self) -> State:
        """What is neither in `networks` nor an optimiser's."""

    def load_state_dict(self, state: State) -> None: ...


def declare_update(
    settings: AgentSettings, loss: Callable[[Any], Any], online: nn.Module, target: nn.Module | None
) -> Update:
    """The update that the shared settings describe."""
    optimizer: Optimizer = Adam(settings.adam_betas, settings.adam_epsilon)
    if settings.optimizer == "rmsprop":
        optimizer = RMSprop(
            settings.rmsprop_decay,
            settings.rmsprop_epsilon,
            settings.rmsprop_momentum,
            settings.rmsprop_centered,
            settings.rmsprop_epsilon_in_root,
        )
    period = settings.target_period()
    return Update(
        loss,
        online,
        optimizer,
        settings.learning_rates(),
        settings.weight_decay,
        settings.gradient_clip_norm,
        settings.gradient_clip_value,
        None if target is None else Target(target, 0.0 if period else settings.tau, period),
    )
