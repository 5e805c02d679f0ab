"""relive's agents and replay buffer under PyTorch Lightning. docs/guides/lightning.md describes both names."""

from relive.core.errors import import_extra

import_extra("lightning", "relive.lightning", "lightning")

from relive.lightning.dataset import ReplayDataset  # noqa: E402
from relive.lightning.module import AgentModule  # noqa: E402

__all__ = ["AgentModule", "ReplayDataset"]
