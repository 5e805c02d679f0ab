"""Chooses where the networks run, on how many threads, and in what precision."""

import re
from dataclasses import dataclass

import torch

from relive.agents.base import Agent
from relive.agents.planning.settings import Tabular
from relive.agents.settings.base import AgentSettings
from relive.core import machine_code
from relive.core.errors import ReliveError
from relive.core.hardware import usable_cpus
from relive.nets.encoders import has_convolutions

LARGE_UPDATE = 20_000_000  # weights times batch size
WIDE_LAYER = 4_000_000  # the same for one matrix; in a smaller product, a second thread costs more than it saves
MOST_THREADS = 4


@dataclass(frozen=True)
class Placement:
    """Where and how the networks run."""

    device: torch.device
    threads: int
    uses_bfloat16: bool


def place(
    agent: Agent, settings: AgentSettings, executor: str, threads: int | None, device: str, precision: str
) -> Placement:
    """Returns the placement for an agent. The last four arguments are the run's settings, which may be automatic."""
    own = [
        update for update in agent.updates if not update.own_rows
    ]  # an auxiliary module's precision follows the agent's
    trained = [weight for update in own for weight in update.trains.parameters() if weight.requires_grad]
    is_table = isinstance(settings, Tabular)
    is_large = not is_table and sum(weight.numel() for weight in trained) * settings.batch_size > LARGE_UPDATE
    is_wide = not is_table and max((one.numel() for one in trained), default=0) * settings.batch_size > WIDE_LAYER
    has_images = has_convolutions(agent.networks)
    # A user's own module was written for one device and precision, so it moves only when that is asked for.
    may_move = executor not in ("native", "onnx") and not settings.has_own_code()
    wanted = "cuda" if (executor, device) == ("cuda_graph", "auto") else device
    found = _find_device(wanted, is_worth_gpu=may_move and (is_large or has_images))
    # Small convolutions gain too little from the last core to take it from an emulator's threads.
    usual_threads = MOST_THREADS if is_large else min(MOST_THREADS, usable_cpus() - 1) if has_images else 1 + is_wide
    is_native = found.type == "cpu" and executor in ("auto", "native") and not settings.has_own_code()
    gains = is_native and has_images and machine_code.host().gains_from_bfloat16
    uses_bfloat16 = precision == "bfloat16" or (precision == "auto" and gains)
    return Placement(found, max(1, min(threads or usual_threads, usable_cpus())), uses_bfloat16)


def _find_device(name: str, is_worth_gpu: bool) -> torch.device:
    """Returns the device for `name`, which is auto, cpu, cuda or cuda:N."""
    if name == "cpu" or (name == "auto" and not (is_worth_gpu and torch.cuda.is_available())):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "no CUDA GPU was found" if torch.version.cuda else f"PyTorch {torch.__version__} was built without CUDA"
        raise ReliveError(f"device={name} cannot apply: {cause}. Set device=auto or device=cpu.")
    number = re.search(r"\d+", name)
    index = int(number[0]) if number else torch.cuda.current_device()
    count = torch.cuda.device_count()
    if index >= count:
        raise ReliveError(f"device={name} cannot apply: the GPUs are numbered from 0 to {count - 1}.")
    return torch.device("cuda", index)
