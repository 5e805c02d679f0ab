"""Frame stacking: reads each row with those before it in its episode."""

import functools

import numpy as np

from relive.core.calls import Stage, sequence, take
from relive.core.jit import kernel
from relive.core.observation_spec import MASK, MEMORY, NEXT_MEMORY, PAST_ACTIONS, ObservationSpec
from relive.core.types import FIRST, Array, Arrays
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import walk_back
from relive.replay.rng import random_below


class FrameStacker:
    """Fills the same `seen` arrays on every call. An episode's first observation stands in for those before it."""

    def __init__(self, buffer: ReplayBuffer, obs_spec: ObservationSpec, rows: int) -> None:
        self._buffer = buffer
        self._obs_spec = obs_spec
        self.seen: Arrays = {field.name: field.zeros(rows) for field in obs_spec.seen}
        self._past = np.zeros((rows, obs_spec.history), np.int64)
        single = [field.name for field in obs_spec.stored if obs_spec.history == 1 or field.name == MASK]
        self._single = [(buffer.observation[name], self.seen[name]) for name in single]
        self._stacked = [field for field in obs_spec.stored if field.name not in single]
        self._images = [_bytes(self.seen[field.name]) for field in obs_spec.seen if field.is_image]

    def read(self, slots: Array) -> Arrays:
        # "clip" lets NumPy write straight to the output; the slots are in range already.
        for column, out in self._single:
            column.take(slots, 0, out, "clip")
        if self._obs_spec.history > 1 or self._obs_spec.past_actions:
            self._read_history(slots)
        if self._obs_spec.memory_fields:
            self._read_memory(slots)
        return self.seen

    def reading(self, slots: Array) -> Stage:
        """Returns a stage that reads whichever rows `slots` then holds."""
        if self._obs_spec.history > 1 or self._obs_spec.past_actions or self._obs_spec.memory_fields:
            return functools.partial(self.read, slots)
        return sequence(take(column, slots, out) for column, out in self._single)

    def _read_memory(self, slots: Array) -> None:
        """A row's extra is the memory after the observation before it, which is this one's input."""
        buffer = self._buffer
        memory = self.seen[MEMORY]
        buffer.extras[NEXT_MEMORY].take(slots, 0, memory, "clip")
        memory[:, self._obs_spec.memory_size : -1] = buffer.action[slots].reshape(len(slots), -1)
        memory[:, -1] = 1
        memory[buffer.flags[slots] & FIRST > 0] = 0

    def _read_history(self, slots: Array) -> None:
        buffer = self._buffer
        past = self._past
        walk_back(slots, buffer.oldest, buffer.previous_ids, past)
        for field in self._stacked:
            column = buffer.observation[field.name]
            out = self.seen[field.name]
            if not field.is_image:
                column.take(past, 0, out, "clip")
            elif field.shape[2] * column.itemsize == 1 and past.shape[1] == 4:
                _interleave_four(_bytes(column), past, out.view(np.uint32))
            else:
                _interleave(_bytes(column), past, _bytes(out))
        if self._obs_spec.past_actions:
            self.seen[PAST_ACTIONS][:] = buffer.action[past]
            self.seen[PAST_ACTIONS][buffer.flags[past] & FIRST > 0] = self._obs_spec.no_action

    def shift(self, generator: Array, most: int) -> None:
        """Moves each stack by up to `most` pixels each way, repeating its edges (Kostrikov et al., 2021)."""
        for images in self._images:
            _shift(images, generator, most)


def _bytes(images: Array) -> Array:
    """Returns a view as [rows, height, width, bytes in a pixel], so that one kernel serves every type."""
    return images.view(np.uint8)


@kernel
def _interleave(frames: Array, past: Array, out: Array) -> None:
    depth = frames.shape[3]
    for row in range(len(past)):
        stack = out[row].reshape(-1, out.shape[3])
        for age in range(past.shape[1]):
            frame = frames[past[row, age]].reshape(-1, depth)
            for byte in range(depth):
                for pixel in range(len(frame)):
                    stack[pixel, age * depth + byte] = frame[pixel, byte]


@kernel
def _interleave_four(frames: Array, past: Array, out: Array) -> None:
    """Stacks the usual four grey frames as one little-endian word a pixel, which the compiler vectorises."""
    for row in range(len(past)):
        first = frames[past[row, 0]].ravel()
        second = frames[past[row, 1]].ravel()
        third = frames[past[row, 2]].ravel()
        fourth = frames[past[row, 3]].ravel()
        words = out[row].ravel()
        for i in range(len(words)):
            words[i] = first[i] | second[i] << 8 | third[i] << 16 | fourth[i] << 24


@kernel
def _shift(images: Array, generator: Array, most: int) -> None:
    _, height, width, depth = images.shape
    padded = np.empty((height, (width + 2 * most) * depth), np.uint8)
    for row in range(len(images)):
        lines = images[row].reshape(height, width * depth)
        edge = most * depth
        down = int(random_below(generator, 2 * most + 1)) - most
        across = int(random_below(generator, 2 * most + 1))
        for y in range(height):
            line = lines[y]
            wide = padded[y]
            _copy(wide[edge:], line)
            for i in range(edge):
                wide[i], wide[edge + len(line) + i] = line[i % depth], line[len(line) - depth + i % depth]
        for y in range(height):
            _copy(lines[y], padded[min(max(y + down, 0), height - 1), across * depth :])


@kernel
def _copy(target: Array, source: Array) -> None:
    for i in range(min(len(target), len(source))):  # many times faster than Numba's assignment to a slice
        target[i] = source[i]
