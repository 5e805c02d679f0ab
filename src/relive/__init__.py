"""Deep reinforcement learning from replayed experience. docs/reference/python.md describes each public name."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from relive.core.garbage import gc_paused

if TYPE_CHECKING:
    from relive.actors.external.pending_steps import Ticket
    from relive.agents.actor_critic.settings import DDPG, SAC, TD3
    from relive.agents.custom.settings import Algorithm
    from relive.agents.dqn.settings import DQN
    from relive.agents.offline.settings import CQL, IQL
    from relive.agents.on_policy.ppo_settings import PPO
    from relive.agents.on_policy.settings import A3C
    from relive.agents.planning.settings import Lookahead, Tabular
    from relive.api.check import CheckResult, check
    from relive.api.explain import Explanation, explain
    from relive.api.explain_log import LogExplanation
    from relive.api.export import ExportResult, export
    from relive.api.model_env import Simulated
    from relive.api.online.agent import Online
    from relive.api.pretrain.train import Pretrained, train_model, train_vae
    from relive.api.replay import Replay
    from relive.api.report import report
    from relive.api.train import Result, Training, resume, train
    from relive.builder.load_policy import load
    from relive.core.errors import ReliveError
    from relive.core.log_estimate import LogEstimate
    from relive.core.types import Batch
    from relive.envs.atari import make_atari
    from relive.envs.bundled.bit_flipping import BitFlipping
    from relive.envs.bundled.grid_world import GridWorld
    from relive.envs.checker.rollout import Problem
    from relive.envs.reward_machine.machine import Automaton
    from relive.evaluation.evaluate import evaluate
    from relive.evaluation.record import Recording, record
    from relive.evaluation.result import Evaluation
    from relive.policy.policy import Policy
    from relive.reporting.write import Report
    from relive.settings.base import setting
    from relive.training.events import Event

# ONNX Runtime's official builds report usage to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "A3C",
    "CQL",
    "DDPG",
    "DQN",
    "IQL",
    "PPO",
    "SAC",
    "TD3",
    "Algorithm",
    "Automaton",
    "Batch",
    "BitFlipping",
    "CheckResult",
    "Evaluation",
    "Event",
    "Explanation",
    "ExportResult",
    "GridWorld",
    "LogEstimate",
    "LogExplanation",
    "Lookahead",
    "Online",
    "Policy",
    "Pretrained",
    "Problem",
    "Recording",
    "ReliveError",
    "Replay",
    "Report",
    "Result",
    "Simulated",
    "Tabular",
    "Ticket",
    "Training",
    "check",
    "evaluate",
    "explain",
    "export",
    "load",
    "make_atari",
    "record",
    "report",
    "resume",
    "setting",
    "train",
    "train_model",
    "train_vae",
]

# Names load on first use, so that `relive --help` does not wait for torch.
_HOMES = {
    "agents.on_policy.ppo_settings": ("PPO",),
    "agents.on_policy.settings": ("A3C",),
    "agents.actor_critic.settings": ("DDPG", "SAC", "TD3"),
    "agents.custom.settings": ("Algorithm",),
    "agents.dqn.settings": ("DQN",),
    "agents.offline.settings": ("CQL", "IQL"),
    "agents.planning.settings": ("Lookahead", "Tabular"),
    "api.pretrain.train": ("Pretrained", "train_model", "train_vae"),
    "api.model_env": ("Simulated",),
    "envs.reward_machine.machine": ("Automaton",),
    "envs.bundled.grid_world": ("GridWorld",),
    "actors.external.pending_steps": ("Ticket",),
    "api.online.agent": ("Online",),
    "evaluation.record": ("Recording", "record"),
    "evaluation.evaluate": ("evaluate",),
    "evaluation.result": ("Evaluation",),
    "builder.load_policy": ("load",),
    "api.check": ("CheckResult", "check"),
    "api.explain": ("Explanation", "explain"),
    "api.explain_log": ("LogExplanation",),
    "core.log_estimate": ("LogEstimate",),
    "api.export": ("ExportResult", "export"),
    "api.report": ("report",),
    "envs.checker.rollout": ("Problem",),
    "reporting.write": ("Report",),
    "api.replay": ("Replay",),
    "api.train": ("Result", "Training", "resume", "train"),
    "envs.atari": ("make_atari",),
    "envs.bundled.bit_flipping": ("BitFlipping",),
    "core.errors": ("ReliveError",),
    "core.types": ("Batch",),
    "training.events": ("Event",),
    "policy.policy": ("Policy",),
    "settings.base": ("setting",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with gc_paused():
                return getattr(importlib.import_module(f"relive.{home}"), name)
    raise AttributeError(f"module 'relive' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
