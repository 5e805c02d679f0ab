"""Target networks, and their soft and hard updates. `Updater` calls these."""

from dataclasses import dataclass

import torch
from numpy import float32
from torch import nn

from relive.core.jit import vector_kernel
from relive.core.schedules import Period, Schedule
from relive.core.types import Array
from relive.engine.optimizers import flushed


@dataclass(frozen=True)
class Target:
    """A target network: updated softly, by Polyak averaging with `tau` at each update, or copied once a `period`."""

    module: nn.Module
    tau: Schedule | None = None
    period: Period | None = None

    @torch.no_grad()
    def copy_from(self, online: nn.Module) -> None:
        """The hard update: makes the target network equal to the online one."""
        for weight, copy in zip(online.parameters(), self.module.parameters(), strict=True):
            copy.copy_(weight)
        self.copy_buffers(online)

    def copy_buffers(self, online: nn.Module) -> None:
        """Copies what is not learned by gradients, such as batch norm's statistics."""
        for buffer, copy in zip(online.buffers(), self.module.buffers(), strict=True):
            copy.copy_(buffer)


@vector_kernel
def polyak_update(target: Array, weights: Array, tau: Array) -> None:
    """Moves the target network's weights the share `tau[0]` of the way to the online network's, in place."""
    rate = float32(tau[0])
    for i in range(len(target)):
        target[i] = flushed(target[i] + rate * (weights[i] - target[i]))
