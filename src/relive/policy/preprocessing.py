"""Observation preprocessing: from raw observations to stored rows, and from those to a network's inputs.

Images are converted by an ONNX graph, so that training, a loaded policy and an exported one share every rounding.
"""

from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, MEMORY, PAST_ACTIONS, Image, ObservationSpec, image_axes
from relive.core.types import Array, Arrays, Field
from relive.engine.graph import Graph, Value, onnx_type
from relive.engine.runtime import bind, open_session
from relive.envs.spaces import SpaceWriter

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


class ObservationPreprocessor:
    """Checks and converts raw observations, and keeps frame stacks."""

    def __init__(self, obs_spec: ObservationSpec) -> None:
        self._obs_spec = obs_spec
        stored = {field.name: field for field in obs_spec.frames}
        images = {image.name: image for image in obs_spec.images}
        self._writer = SpaceWriter(tuple(field for field in obs_spec.given if field.name not in images))
        self._images = [
            _Converter(field, images[field.name], stored[field.name])
            for field in obs_spec.given
            if field.name in images
        ]

    def store(self, observation: Any, rows: Arrays, row: int) -> None:
        """Writes all that is stored but the mask."""
        self._writer.write(observation, rows, row)
        for converter in self._images:
            rows[converter.name][row] = converter.convert(observation)

    def see(self, rows: Arrays, row: int, action: Any, seen: Arrays, env_index: int) -> None:
        """Adds a stored row to one environment's network inputs. `action` led to it, or is None after a reset."""
        obs_spec = self._obs_spec
        for field in obs_spec.stored:
            new = rows[field.name][row]
            if obs_spec.history == 1 or field.name == MASK:
                seen[field.name][env_index] = new
            elif field.is_image:
                _push_channels(seen[field.name][env_index], new, action is None)
            else:
                _push(seen[field.name][env_index], new, action is None)
        if obs_spec.past_actions:
            _push(seen[PAST_ACTIONS][env_index], obs_spec.no_action if action is None else action, action is None)
        if obs_spec.memory_fields:
            memory = seen[MEMORY][env_index]
            if action is None:
                memory[:] = 0
            else:  # exploration may have taken another than the one that the network gave
                memory[obs_spec.memory_size : -1] = action

    def is_latest(self, rows: Arrays, row: int, seen: Arrays, env_index: int) -> bool:
        """Returns whether a stored observation is the newest in an environment's network inputs."""

        def latest(field: Field) -> Any:
            stack = seen[field.name][env_index]
            return (
                stack[..., -field.shape[2] :] if field.is_image else stack[-1] if self._obs_spec.history > 1 else stack
            )

        return all(np.array_equal(rows[field.name][row], latest(field)) for field in self._obs_spec.frames)


def _push(stack: Array, new: Any, is_first: bool) -> None:
    stack[:-1] = new if is_first else stack[1:]
    stack[-1] = new


def _push_channels(stack: Array, new: Array, is_first: bool) -> None:
    channels = new.shape[2]
    if is_first:
        stack[...] = np.tile(new, stack.shape[2] // channels)
    else:  # one flat move, which spills each pixel's oldest channels into a place that is then overwritten
        flat = stack.reshape(-1)
        flat[:-channels] = flat[channels:]
        stack[..., -channels:] = new


class _Converter:
    """Resizes one image field, and converts its colours and type."""

    def __init__(self, given: Field, image: Image, stored: Field) -> None:
        self.name = given.name
        self._writer = SpaceWriter((given,))
        self._image = image
        self._given = {given.name: given.zeros(1)}
        self._stored = stored.zeros(1)
        if _keeps_values(given, image) and image.layout in ("channels_last", "no_channels"):
            self._stored = self._given[given.name].reshape(self._stored.shape)
            self._run = None
            return
        graph = Graph()
        frames = stored_image(graph, graph.input("given", (1, *given.shape), given.dtype), given, image, stored, 1)
        model = graph.model({"stored": Value(frames, self._stored.shape, self._stored.dtype)}, keep_shapes=True)
        session = open_session(model.SerializeToString())
        self._run = bind(session, {"given": self._given[given.name]}, {"stored": self._stored})

    def convert(self, observation: Any) -> Array:
        self._writer.write(observation, self._given, 0)
        if self._image.to_bytes:
            self._check_range(self._given[self.name])
        if self._run:
            self._run()
        frame: Array = self._stored[0]
        return frame

    def _check_range(self, image: Array) -> None:
        low = image.min()
        high = image.max()
        scale = 255 / self._image.to_bytes
        lowest, highest = byte_limits(self._image)
        if low < lowest or high > highest:
            raise ReliveError(
                f"The image {self.name!r} holds values from {low:g} to {high:g}, but its space says 0 to {scale:g}. "
                "Scale the image, or put the true bounds in its Box."
            )


def byte_limits(image: Image) -> tuple[float, float]:
    """Bytes cut off what is outside the bounds, which is harmless with noise, but ruinous with a wrong scale."""
    return -0.75 * 255 / image.to_bytes, 1.75 * 255 / image.to_bytes


def _keeps_values(given: Field, image: Image) -> bool:
    return not (image.grayscale or image.to_bytes) and image.size == image_axes(given.shape, image.layout)[1:3]


def stored_image(g: Graph, source: Value | str, given: Field, image: Image, stored: Field, history: int) -> str:
    """Nodes from [batch, history, *given.shape] to [batch, height, width, history * channels]."""
    frames, height, width, channels = image_axes(given.shape, image.layout)
    frames *= history
    if image.layout == "channels_first" or channels == 1:
        planes = g.emit("Reshape", source, g.constant([-1, frames, channels, height, width]))
    else:
        pixels = g.emit("Reshape", source, g.constant([-1, frames, height, width, channels]))
        planes = g.emit("Transpose", pixels, perm=[0, 1, 4, 2, 3])

    if not _keeps_values(given, image):
        planes = g.emit("Cast", planes, to=onnx_type(np.float32))
        if image.size != (height, width):
            down = _area_shares(height, image.size[0]).T
            across = _area_shares(width, image.size[1])
            planes = g.emit("MatMul", g.constant(down, np.float32), planes)
            planes = g.emit("MatMul", planes, g.constant(across, np.float32))
        if image.grayscale:
            colours = g.emit("Reshape", planes, g.constant([-1, frames, 3, image.size[0] * image.size[1]]))
            planes = g.emit("MatMul", g.constant([_LUMA], np.float32), colours)
        if image.to_bytes:
            planes = g.emit("Mul", planes, g.constant(image.to_bytes, np.float32))
            planes = g.emit("Clip", planes, g.constant(0, np.float32), g.constant(255, np.float32))
        if np.dtype(stored.dtype).kind != "f":
            # Not from exactly a half, which means of whole numbers often are, and where rounding errors would decide.
            planes = g.emit("Floor", g.emit("Add", planes, g.constant(0.5 + 2**-10, np.float32)))
        planes = g.emit("Cast", planes, to=onnx_type(stored.dtype))
    planes = g.emit("Reshape", planes, g.constant([-1, history * stored.shape[2], *image.size]))
    return g.emit("Transpose", planes, perm=[0, 2, 3, 1])


def _area_shares(old: int, new: int) -> Array:
    """Returns how much of each new pixel each old one covers, [old, new]. No small object is dropped."""
    starts = np.arange(old)[:, None]
    edges = np.linspace(0, old, new + 1)
    overlaps = np.minimum(starts + 1, edges[1:]) - np.maximum(starts, edges[:-1])
    shares: Array = overlaps.clip(0) * new / old
    return shares
