"""What learns beside an agent: a model, a VAE, a heuristic's estimate or a task's logic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn

from relive.core.types import Batch, State, Steps
from relive.engine.update import Update
from relive.replay.sampler import Sampler

Observation = dict[str, Tensor]
Losses = tuple[Tensor, dict[str, Tensor]]


@dataclass
class BatchPipeline:
    """A sampler, and what is then done to each batch. Every stage fills the same arrays on each call."""

    sampler: Sampler
    batch: Batch
    stages: list[Callable[[], object]] = field(default_factory=list)

    def draw(self, beta: float = 1.0) -> Batch:
        self.sampler.sample(beta)
        for stage in self.stages:
            stage()
        return self.batch


class Auxiliary:
    """`observe`, `prepare`, `readings`, `state` and `restore` are as an Agent's."""

    networks: nn.Module
    updates: Sequence[Update] = ()  # each with a batch of its own
    spare: Sequence[nn.Module] = ()  # the parts that acting does without

    def observe(self, steps: Steps) -> None:
        pass

    def see(self, batch: Batch) -> None:
        """Each batch, in arrays, before its update."""

    def prepare(self) -> None:
        pass

    def diagnostics(self) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
