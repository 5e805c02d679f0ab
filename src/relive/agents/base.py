"""The base class of agents. An agent writes its networks, losses and choice of action; the rest has defaults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from relive.agents.sampling import SamplerFactory
from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.base import AgentSettings
from relive.core.hyperparameters import Hyperparameters
from relive.core.run_dir import RunFolder
from relive.core.types import Arrays, Field, State, Steps
from relive.engine.executors import Engine
from relive.engine.optimizers import Adam, Optimizer, RMSprop
from relive.engine.target_network import Target
from relive.engine.update import Update
from relive.envs.actions.spec import ActionSpec
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.nets.scaling.value_offset import ValueOffset
from relive.ops.td_targets import gather_action
from relive.replay.buffer import ReplayBuffer
from relive.replay.novelty import NoveltyBonus
from relive.replay.sampler import Sampler

PRIORITY = "priority"  # the metric in which a loss gives each sample's new priority

Observation = dict[str, Tensor]  # [batch, ...] for each field
Losses = tuple[Tensor, dict[str, Tensor]]  # one for each sample, and metrics to log


@dataclass(frozen=True)
class RunContext:
    """What an agent may see of its run, for the files and figures that it saves."""

    settings: AgentSettings
    spaces: Spaces
    buffer: ReplayBuffer
    engine: Engine
    env: Any  # one of the run's, only to be looked at
    auxiliary_weights: Callable[[str], Arrays]  # a copy of those of the auxiliary module of that name
    actions: ActionSpec  # the environment's own, where `spaces` may have a narrower range


class Component:
    """The hooks that agents and auxiliary modules share. Each does nothing by default."""

    networks: nn.Module  # all its weights and buffers
    updates: Sequence[Update] = ()
    spare: Sequence[nn.Module] = ()  # the networks that acting does without, apart from target networks

    def observe(self, steps: Steps) -> None:
        """Sees each new row of the replay buffer. This must not change how the agent acts; `prepare` may."""

    def prepare(self) -> None:
        """Called before each run of updates, which for an on-policy agent is once for each rollout."""

    def diagnostics(self) -> dict[str, float]:
        """Returns numbers to log that no update gives."""
        return {}

    def save_artifacts(self, folder: RunFolder, context: RunContext) -> None:
        """Writes any file of its own, at each checkpoint."""

    def figures(self, context: RunContext) -> State:
        """Returns the data of the figures that it adds to the report, by name."""
        return {}

    def final_warning(self, context: RunContext) -> str:
        """Returns what looks wrong at the run's end, if anything does."""
        return ""

    def state_dict(self) -> State:
        """Returns what a checkpoint needs that is neither in `networks` nor an optimiser's."""
        return {}

    def load_state_dict(self, state: State) -> None:
        """Takes back what `state_dict` gave."""


class Agent(Component):
    """An algorithm. A subclass sets `networks`, `inputs` and `updates`, whose first gives the priorities."""

    inputs: Callable[[Observation], Observation]  # from stored observations to the networks' inputs
    # Extra replay columns. `explore` returns each by its name, and a loss reads it from `batch.extras`.
    extras: tuple[Field, ...] = ()
    offset: ValueOffset | None = None  # with reward centring
    least_epsilon = 0.0  # with which a saved policy explores, if training had none

    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self.settings = settings
        self.spaces = spaces
        self.hyperparameters = Hyperparameters(settings.converted)
        self.gamma = self.hyperparameters.declare("gamma", settings.gamma)

    def act(self, observation: Observation) -> dict[str, Tensor]:
        """Returns the greedy `action`, [batch], and the Q-`values`, [batch, actions], in unscaled reward units.

        A continuous `action`, [batch, size], is from -1 to 1. It is the tanh of `center`, which is the mean of a
        Gaussian whose standard deviation is `spread`. Those two take the place of `values`.
        With several branches `action` is [batch, branches], and each choice's value is that of `action` with this
        choice in its branch. A mixed action has all these outputs, and its columns are as `ActionSpec` stores them.
        """
        raise NotImplementedError

    def explore(self, observation: Observation) -> dict[str, Tensor]:
        """Returns what `act` does while training, with any noise that the networks have, and the `extras`."""
        return self.act(observation)

    def value(self, observation: Observation) -> Tensor:
        """Returns the greedy action's Q-value, [batch], in unscaled reward units."""
        return greedy_value(self.act(observation))

    def explorer(self, streams: int, seed: int) -> Explorer:
        """Returns the exploration rule for that many environments, players or users."""
        raise NotImplementedError

    def input_layers(self) -> list[tuple[Tensor, Update]]:
        """Returns the weights, [outputs, features], that `input_penalty` shrinks, each with its update."""
        return []

    def reward_size(self) -> float:
        """Returns the size of a typical reward."""
        return 1.0

    def sampler(self, factory: SamplerFactory) -> Sampler:
        """Returns the sampler of its batches."""
        sampler = factory.sampler()
        if isinstance(self.settings, AdaptationSettings) and self.settings.novelty_bonus:
            self.hyperparameters.declare("novelty_bonus", self.settings.novelty_bonuses())
            bonus = NoveltyBonus(factory.buffer, lambda: self.hyperparameters["novelty_bonus"] * self.reward_size())
            sampler.transforms.append(bonus)
        return sampler

    def samplers(self, factory: SamplerFactory) -> list[Sampler]:
        """Returns the sampler for each of `updates`. Those that share the first one's learn from the same batch."""
        sampler = self.sampler(factory)
        spec = sampler.reader.spec
        # An actor's weights lag, so on-policy it is the learner that says which actions were greedy.
        if self.settings.fresh and spec.n_step > 1 and spec.stop_before_explored and self.spaces.actions.is_discrete:
            act = factory.engine.compile_with_outputs(self.act, sampler.batch.observation)
            sampler.rejudge_exploration(lambda: act()["action"])
        self.bind_sampler(sampler, factory.engine)
        return [sampler] * len(self.updates)

    def bind_sampler(self, sampler: Sampler, engine: Engine) -> None:
        """Called once its sampler has all its transforms, and so the arrays that its batches will fill."""

    def to_stored(self, steps: Steps) -> Steps:
        """Returns new experience as the replay buffer should hold it."""
        return steps

    def declare_update(self, loss: Callable[[Any], Losses], online: nn.Module, target: nn.Module | None) -> Update:
        """Returns the update of `online` that the shared settings describe, with its target network if it has one."""
        settings = self.settings
        declare = self.hyperparameters.declare
        period = settings.target_period()
        return Update(
            loss,
            online,
            _optimizer(settings),
            learning_rate=declare("learning_rate", settings.learning_rates()),
            weight_decay=declare("weight_decay", settings.weight_decay),
            clip_norm=settings.gradient_clip_norm,
            clip_value=settings.gradient_clip_value,
            target=None if target is None else Target(target, None if period else declare("tau", settings.tau), period),
        )


def greedy_value(outputs: dict[str, Tensor]) -> Tensor:
    """Returns the Q-value, [batch], of the action among the outputs of `Agent.act`, which has a discrete part."""
    action = outputs["action"]
    return gather_action(outputs["values"], action if action.ndim == 1 else action[:, 0].long())


def _optimizer(settings: AgentSettings) -> Optimizer:
    if settings.optimizer == "adam":
        return Adam(settings.adam_betas, settings.adam_epsilon)
    return RMSprop(
        decay=settings.rmsprop_decay,
        epsilon=settings.rmsprop_epsilon,
        momentum=settings.rmsprop_momentum,
        centered=settings.rmsprop_centered,
        epsilon_in_root=settings.rmsprop_epsilon_in_root,
    )
