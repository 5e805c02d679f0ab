"""What a run saves beside its policy: its model, its VAE, and the exhibits that its report draws."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.agents.auxiliary.dynamics.model import Dynamics
from relive.agents.auxiliary.vae.module import SHOWN_FRAMES, Vision
from relive.agents.settings.base import AgentSettings
from relive.core.files import save_state
from relive.core.observation_spec import ACTION, MASK, image_axes
from relive.core.run_dir import RunFolder
from relive.core.types import FIRST, NO_TRANSITION, TRUNCATED, Array, Arrays, State
from relive.engine.dynamic_batch import portable_graph
from relive.engine.executors import Engine
from relive.envs.rendering.grid_view import grid_of
from relive.envs.reward_machine.wrapper import find_task
from relive.envs.spaces import Spaces
from relive.replay.buffer import Ring
from relive.training.learner import Learner
from relive.training.logging.value_probe import read_states
from relive.training.storage.model_files import ModelFile, Territory, VaeFile

_MOST_STARTS, _STARTS_BYTES, _SURVEYED_BYTES = 1000, 2**22, 2**26


class Keepsakes:
    """`env` is one of the run's, and is only looked at."""

    def __init__(self, learner: Learner, settings: AgentSettings, env: Any) -> None:
        model = self._model = learner.model
        self._ring, self._keeper, self._settings = learner.ring, learner.keeper, settings
        self._grid, self._automaton = grid_of(env, model.spaces), find_task(env)
        team = model.team
        self._dynamics = team.dynamics if team and not (team.vision or settings.model_frozen) else None
        self._graph = b""
        if self._dynamics:
            self._graph = model_graph(self._dynamics, model.spaces, model.engine, "model.", model.aid_weights("model"))

    def save(self, folder: RunFolder) -> None:
        model, team = self._model, self._model.team
        if team and team.vision:
            vae_file(team.vision, self._settings, model.aid_weights("vision")).save(folder.vae)
        if self._dynamics and self._ring.transitions:
            hidden = None if self._settings.model_network else self._settings.model_hidden
            weights, territory = model.aid_weights("model"), survey(self._ring)
            ModelFile(model.spaces, hidden, weights, self._graph, territory).save(folder.model)
        exhibits = {"grid": self._values(), "frames": self._reconstructions(), "logic": self._progress()}
        if any(exhibits.values()):
            save_state(folder.exhibits, "exhibits", {name: one for name, one in exhibits.items() if one})

    @functools.cached_property
    def _grid_states(self) -> Arrays:
        assert self._grid
        return read_states(list(self._grid.observations.values()), self._model.spaces.view)

    def _values(self) -> State | None:
        if not self._grid:
            return None
        outputs = self._model.engine.probe(self._model.agent.act, self._grid_states)
        best = outputs["values"][np.arange(len(outputs["action"])), outputs["action"]]
        chosen = {"cells": np.array(list(self._grid.observations)), "values": best, "actions": outputs["action"]}
        return {"rows": self._grid.rows, "arrows": self._grid.arrows} | chosen

    def _reconstructions(self) -> State | None:
        vision, ring = self._model.team and self._model.team.vision, self._ring
        if not vision or not ring.rows:
            return None
        slots = np.linspace(ring.oldest, ring.end - 1, SHOWN_FRAMES).astype(int) % ring.capacity
        frames = np.array(self._keeper.recent) if self._keeper else ring.observation[vision.frame.name][slots]
        return reconstructions(vision, self._model.engine, frames) if len(frames) else None

    def _progress(self) -> State | None:
        progress, automaton = self._model.team and self._model.team.progress, self._automaton
        if not progress:
            return None
        counts = {name: getattr(progress, name) for name in ("visits", "reached", "moves", "episodes", "epsilons")}
        if automaton is None or len(automaton.states) != len(progress.visits):
            return counts | {"states": progress.names}
        edges = [(edge.source, edge.target, edge.text, edge.reward) for edge in automaton.edges]
        ends = {"start": automaton.start, "accept": automaton.accept, "fail": automaton.fail}
        return counts | ends | {"states": automaton.states, "edges": edges}

    def complaint(self) -> str:
        """At the run's end."""
        exhibit = self._progress()
        if not exhibit or "edges" not in exhibit:
            return ""
        needed = [state for state in range(len(exhibit["states"])) if state not in exhibit["fail"]]
        if not (unreached := [exhibit["states"][state] for state in needed if not exhibit["reached"][state]]):
            return ""
        return (
            f"No training episode reached {', '.join(unreached)}. If that is not for want of steps, check that the "
            "environment's info, or the task's detector, gives the events that lead there, under the same names."
        )


def model_graph(dynamics: Dynamics, spaces: Spaces, engine: Engine, prefix: str, weights: Arrays) -> bytes:
    """Empty if the user's network cannot be traced. The engine knows each of `weights` with `prefix` before it."""

    def examples(rows: int) -> Arrays:
        rng = np.random.default_rng(rows)
        seen = {field.name: field.examples(rows, rng) for field in spaces.view.seen}
        masks = {MASK: np.ones_like(seen[MASK])} if spaces.view.masked else {}
        return seen | masks | {ACTION: spaces.actions.stored_field.examples(rows, rng)}

    try:
        return portable_graph(engine, dynamics.outlook, examples, weights, prefix)
    except Exception:  # whoever needs the graph says so
        return b""


def survey(ring: Ring) -> Territory:
    """Of the latest rows, if there are very many."""
    slots = np.arange(max(ring.oldest, ring.end - _SURVEYED_BYTES // ring.row_bytes), ring.end) % ring.capacity
    flags = ring.flags[slots]
    firsts = slots[flags & FIRST > 0][-min(_MOST_STARTS, max(1, _STARTS_BYTES // ring.row_bytes)) :]
    starts = {name: column[firsts if len(firsts) else slots[:1]] for name, column in ring.observation.items()}
    measured = {one.name: ring.observation[one.name][slots] for one in ring.fields if not (one.counts or one.binary)}
    low, high = ({name: np.asarray(end(rows, 0)) for name, rows in measured.items()} for end in (np.min, np.max))
    rewards = ring.reward[slots][flags & NO_TRANSITION == 0]
    limit = max((_length(ring, slot) for slot in slots[flags & TRUNCATED > 0][-5:]), default=0)
    return Territory(starts, low, high, np.array([rewards.min(initial=np.inf), rewards.max(initial=-np.inf)]), limit)


def _length(ring: Ring, slot: int) -> int:
    """Of the episode that ends there."""
    steps = 0
    while ring.previous[slot] >= ring.oldest:
        slot, steps = ring.previous[slot] % ring.capacity, steps + 1
    return steps


def vae_file(vision: Vision, settings: Any, weights: Arrays) -> VaeFile:
    image = next(image for image in vision.view.images if image.name == vision.frame.name)
    given = next(field for field in vision.view.given if field.name == image.name)
    needs = {"vae_latents": settings.vae_latents, "vae_hidden": settings.vae_hidden, "grayscale": image.grayscale}
    needs |= {"resize": image.size, "image_encoder": vision.encoder_kind}
    return VaeFile(image_axes(given.shape, image.layout)[1:], vision.frame.shape, vision.frame.dtype, needs, weights)


def reconstructions(vision: Vision, engine: Engine, frames: Array) -> State:
    reconstruct: Callable[[Any], Any] = vision.reconstruct
    return {"real": frames, "decoded": engine.probe(reconstruct, {"frames": frames})["frames"]}
