"""Artifacts: what a run saves beside its policy, such as a dynamics model, a VAE, and the data of its figures."""

import functools

import numpy as np

from relive.agents.base import Agent, RunContext
from relive.core.files import save_state
from relive.core.run_dir import RunFolder
from relive.core.types import Arrays, State
from relive.envs.rendering.grid_view import grid_of
from relive.training.logging.value_probe import read_states


class ArtifactWriter:
    """Saves the agent's own artifacts, and for a grid world the value of each cell."""

    def __init__(self, agent: Agent, context: RunContext) -> None:
        self._agent = agent
        self._context = context
        self._grid = grid_of(context.env, context.spaces)

    def save(self, folder: RunFolder) -> None:
        self._agent.save_artifacts(folder, self._context)
        if figures := self._grid_values() | self._agent.figures(self._context):
            save_state(folder.figures_file, "exhibits", figures)

    def warning(self) -> str:
        """Returns what the agent finds wrong at the run's end."""
        return self._agent.final_warning(self._context)

    @functools.cached_property
    def _grid_states(self) -> Arrays:
        assert self._grid
        return read_states(list(self._grid.observations.values()), self._context.spaces.obs_spec)

    def _grid_values(self) -> State:
        if not self._grid:
            return {}
        outputs = self._context.engine.probe(self._agent.act, self._grid_states)
        best = outputs["values"][np.arange(len(outputs["action"])), outputs["action"]]
        chosen = {"cells": np.array(list(self._grid.observations)), "values": best, "actions": outputs["action"]}
        return {"grid": {"rows": self._grid.rows, "arrows": self._grid.arrows} | chosen}
