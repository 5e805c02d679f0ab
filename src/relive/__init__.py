"""Deep reinforcement learning from replayed experience. docs/python.md describes each public name."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from relive.actors.ledger import Ticket
    from relive.agents.a3c_settings import A3C
    from relive.agents.actor_critic_settings import DDPG, SAC, TD3
    from relive.agents.algorithm_settings import Algorithm
    from relive.agents.dqn_settings import DQN
    from relive.agents.offline_settings import CQL, IQL
    from relive.agents.planner_settings import Lookahead, Tabular
    from relive.api.evaluation import Evaluation, evaluate
    from relive.api.loading import load
    from relive.api.modelling import Pretrained, train_model, train_vae
    from relive.api.online import Online
    from relive.api.recording import Recording, record
    from relive.api.replay import Replay
    from relive.api.simulation import Simulated
    from relive.api.training import Result, Training, resume, train
    from relive.envs.atari import make_atari
    from relive.envs.automaton import Automaton
    from relive.envs.bundled.bit_flipping import BitFlipping
    from relive.envs.bundled.grid_world import GridWorld
    from relive.errors import ReliveError
    from relive.experience import Batch
    from relive.run.events import Event
    from relive.run.policy import Policy
    from relive.settings.base import setting

# ONNX Runtime's official builds report usage to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "A3C",
    "CQL",
    "DDPG",
    "DQN",
    "IQL",
    "SAC",
    "TD3",
    "Algorithm",
    "Automaton",
    "Batch",
    "BitFlipping",
    "Evaluation",
    "Event",
    "GridWorld",
    "Lookahead",
    "Online",
    "Policy",
    "Pretrained",
    "Recording",
    "ReliveError",
    "Replay",
    "Result",
    "Simulated",
    "Tabular",
    "Ticket",
    "Training",
    "evaluate",
    "load",
    "make_atari",
    "record",
    "resume",
    "setting",
    "train",
    "train_model",
    "train_vae",
]

# Names load on first use, so that `relive --help` does not wait for torch.
_HOMES = {
    "agents.a3c_settings": ("A3C",),
    "agents.actor_critic_settings": ("DDPG", "SAC", "TD3"),
    "agents.algorithm_settings": ("Algorithm",),
    "agents.dqn_settings": ("DQN",),
    "agents.offline_settings": ("CQL", "IQL"),
    "agents.planner_settings": ("Lookahead", "Tabular"),
    "api.modelling": ("Pretrained", "train_model", "train_vae"),
    "api.simulation": ("Simulated",),
    "envs.automaton": ("Automaton",),
    "envs.bundled.grid_world": ("GridWorld",),
    "actors.ledger": ("Ticket",),
    "api.online": ("Online",),
    "api.recording": ("Recording", "record"),
    "api.evaluation": ("Evaluation", "evaluate"),
    "api.loading": ("load",),
    "api.replay": ("Replay",),
    "api.training": ("Result", "Training", "resume", "train"),
    "envs.atari": ("make_atari",),
    "envs.bundled.bit_flipping": ("BitFlipping",),
    "errors": ("ReliveError",),
    "experience": ("Batch",),
    "run.events": ("Event",),
    "run.policy": ("Policy",),
    "settings.base": ("setting",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"relive.{home}"), name)
    raise AttributeError(f"module 'relive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
