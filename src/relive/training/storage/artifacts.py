"""What a run saves beside its policy: its model, its VAE, and the exhibits that its report draws."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relive.agents.auxiliary.dynamics.model import Dynamics
from relive.agents.auxiliary.vae.module import SHOWN_FRAMES, VaeModule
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
from relive.replay.buffer import ReplayBuffer
from relive.training.learner import Learner
from relive.training.logging.value_probe import read_states
from relive.training.storage.model_files import DataRange, ModelFile, VaeFile

_MOST_STARTS, _STARTS_BYTES, _SURVEYED_BYTES = 1000, 2**22, 2**26


class ArtifactWriter:
    """`env` is one of the run's, and is only looked at."""

    def __init__(self, learner: Learner, settings: AgentSettings, env: Any) -> None:
        compiled = self._compiled = learner.compiled
        self._buffer, self._latent_encoder, self._settings = learner.buffer, learner.latent_encoder, settings
        self._grid, self._automaton = grid_of(env, compiled.spaces), find_task(env)
        composite = compiled.composite
        self._dynamics = composite.dynamics if composite and not (composite.vision or settings.model_frozen) else None
        self._graph = b""
        if self._dynamics:
            self._graph = model_graph(
                self._dynamics, compiled.spaces, compiled.engine, "model.", compiled.auxiliary_weights("model")
            )

    def save(self, folder: RunFolder) -> None:
        compiled, composite = self._compiled, self._compiled.composite
        if composite and composite.vision:
            vae_file(composite.vision, self._settings, compiled.auxiliary_weights("vision")).save(folder.vae)
        if self._dynamics and self._buffer.transitions:
            hidden = None if self._settings.model_network else self._settings.model_hidden
            weights, data_range = compiled.auxiliary_weights("model"), survey(self._buffer)
            ModelFile(compiled.spaces, hidden, weights, self._graph, data_range).save(folder.model)
        exhibits = {"grid": self._values(), "frames": self._reconstructions(), "logic": self._progress()}
        if any(exhibits.values()):
            save_state(folder.exhibits, "exhibits", {name: one for name, one in exhibits.items() if one})

    @functools.cached_property
    def _grid_states(self) -> Arrays:
        assert self._grid
        return read_states(list(self._grid.observations.values()), self._compiled.spaces.obs_spec)

    def _values(self) -> State | None:
        if not self._grid:
            return None
        outputs = self._compiled.engine.probe(self._compiled.agent.act, self._grid_states)
        best = outputs["values"][np.arange(len(outputs["action"])), outputs["action"]]
        chosen = {"cells": np.array(list(self._grid.observations)), "values": best, "actions": outputs["action"]}
        return {"rows": self._grid.rows, "arrows": self._grid.arrows} | chosen

    def _reconstructions(self) -> State | None:
        vision, buffer = self._compiled.composite and self._compiled.composite.vision, self._buffer
        if not vision or not buffer.rows:
            return None
        slots = np.linspace(buffer.oldest, buffer.end - 1, SHOWN_FRAMES).astype(int) % buffer.capacity
        frames = (
            np.array(self._latent_encoder.recent)
            if self._latent_encoder
            else buffer.observation[vision.frame.name][slots]
        )
        return reconstructions(vision, self._compiled.engine, frames) if len(frames) else None

    def _progress(self) -> State | None:
        progress, automaton = self._compiled.composite and self._compiled.composite.progress, self._automaton
        if not progress:
            return None
        counts = {name: getattr(progress, name) for name in ("visits", "reached", "moves", "episodes", "epsilons")}
        if automaton is None or len(automaton.states) != len(progress.visits):
            return counts | {"states": progress.names}
        edges = [(edge.source, edge.target, edge.text, edge.reward) for edge in automaton.edges]
        ends = {"start": automaton.start, "accept": automaton.accept, "fail": automaton.fail}
        return counts | ends | {"states": automaton.states, "edges": edges}

    def warning(self) -> str:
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
        seen = {field.name: field.examples(rows, rng) for field in spaces.obs_spec.seen}
        masks = {MASK: np.ones_like(seen[MASK])} if spaces.obs_spec.masked else {}
        return seen | masks | {ACTION: spaces.actions.stored_field.examples(rows, rng)}

    try:
        return portable_graph(engine, dynamics.outlook, examples, weights, prefix)
    except Exception:  # whoever needs the graph says so
        return b""


def survey(buffer: ReplayBuffer) -> DataRange:
    """Of the latest rows, if there are very many."""
    slots = (
        np.arange(max(buffer.oldest, buffer.end - _SURVEYED_BYTES // buffer.row_bytes), buffer.end) % buffer.capacity
    )
    flags = buffer.flags[slots]
    firsts = slots[flags & FIRST > 0][-min(_MOST_STARTS, max(1, _STARTS_BYTES // buffer.row_bytes)) :]
    starts = {name: column[firsts if len(firsts) else slots[:1]] for name, column in buffer.observation.items()}
    measured = {
        one.name: buffer.observation[one.name][slots] for one in buffer.fields if not (one.counts or one.binary)
    }
    low, high = ({name: np.asarray(end(rows, 0)) for name, rows in measured.items()} for end in (np.min, np.max))
    rewards = buffer.reward[slots][flags & NO_TRANSITION == 0]
    limit = max((_length(buffer, slot) for slot in slots[flags & TRUNCATED > 0][-5:]), default=0)
    return DataRange(starts, low, high, np.array([rewards.min(initial=np.inf), rewards.max(initial=-np.inf)]), limit)


def _length(buffer: ReplayBuffer, slot: int) -> int:
    """Of the episode that ends there."""
    steps = 0
    while buffer.previous_ids[slot] >= buffer.oldest:
        slot, steps = buffer.previous_ids[slot] % buffer.capacity, steps + 1
    return steps


def vae_file(vision: VaeModule, settings: Any, weights: Arrays) -> VaeFile:
    image = next(image for image in vision.obs_spec.images if image.name == vision.frame.name)
    given = next(field for field in vision.obs_spec.given if field.name == image.name)
    needs = {"vae_latents": settings.vae_latents, "vae_hidden": settings.vae_hidden, "grayscale": image.grayscale}
    needs |= {"resize": image.size, "image_encoder": vision.encoder_kind}
    return VaeFile(image_axes(given.shape, image.layout)[1:], vision.frame.shape, vision.frame.dtype, needs, weights)


def reconstructions(vision: VaeModule, engine: Engine, frames: Array) -> State:
    reconstruct: Callable[[Any], Any] = vision.reconstruct
    return {"real": frames, "decoded": engine.probe(reconstruct, {"frames": frames})["frames"]}
