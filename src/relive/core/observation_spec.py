"""The observation specification: raw as `given`, as `stored` in the replay buffer, and as `seen` by a network.

Storing turns each image into [height, width, channels], perhaps grey and smaller, and adds the action mask.
Seeing stacks the latest stored observations, oldest first: images along their channels, the rest on a new first axis.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from relive.core.types import Field

MASK = "@mask"
PAST_ACTIONS = "@past_actions"
ACTION = "@action"
MEMORY = "@memory"  # the policy's state before an observation, as an input
NEXT_MEMORY = "memory"  # and after it, as an output and as an extra replay column
HEADS = "@heads"  # in a batch of sequences, [strips, steps]: the column at which each row's sequence starts
ROWS = "@rows"  # and in its next observation, [batch]: the row that each transition ends at
MASK_KEY = "action_mask"
PICTURE_SIDE = 24  # an image whose shorter side is less than this is a grid, in which every cell counts

# Of one frame. With three axes, or with a fourth before them if the environment stacks frames itself.
Layout = Literal["channels_last", "channels_first", "no_channels"]


def is_picture(size: tuple[int, ...]) -> bool:
    """Returns whether an image of this (height, width) is large enough to be a picture rather than a grid."""
    return min(size[:2]) >= PICTURE_SIDE


@dataclass(frozen=True)
class Image:
    """How one image field is converted for storing."""

    name: str
    layout: Layout
    size: tuple[int, int]
    grayscale: bool = False
    to_bytes: float = 0.0  # what floats are multiplied by to be stored as bytes; 0 keeps their type
    to_floats: bool = False  # whole numbers are stored as float32, since their means are not whole
    has_byte_range: bool = False  # it is stored as floats, from 0 to 255


def image_axes(shape: tuple[int, ...], layout: Layout) -> tuple[int, ...]:
    """Returns the frames, height, width and channels of a raw image."""
    if layout == "no_channels":
        return 1, *shape, 1
    frames, first, middle, last = shape if len(shape) == 4 else (1, *shape)
    return {"channels_first": (frames, middle, last, first), "channels_last": (frames, first, middle, last)}[layout]


@dataclass(frozen=True)
class ObservationSpec:
    """The fields of an observation at each stage, with the frame stack, past actions and action mask."""

    given: tuple[Field, ...]
    branches: tuple[int, ...] = ()  # how many choices each branch of a discrete action has
    images: tuple[Image, ...] = ()
    history: int = 1
    past_actions: bool = False
    masked: bool = False
    action_size: int = 0  # the dimensions of a continuous action
    memory: Literal["none", "traces", "recurrent"] = "none"
    memory_size: int = 0  # the numbers that it carries, apart from the last action
    max_items: int = 0  # in each set
    # The first reset gave no mask and the user did not turn masks off, so a later one is a mistake. It is not saved.
    refuses_masks: bool = dataclasses.field(default=False, compare=False)

    @property
    def has_continuous_actions(self) -> bool:
        return self.action_size > 0

    @property
    def actions(self) -> int:
        """The number of discrete choices, which is a mask's length."""
        return sum(self.branches)

    @cached_property
    def no_action(self) -> Any:
        """What stands for the action before an episode's first: an extra choice in each branch, or the middle."""
        columns = [*self.branches, *[0] * self.action_size]
        return columns if len(columns) > 1 else columns[0]

    @cached_property
    def remembers(self) -> bool:
        return self.history > 1 or self.past_actions or self.memory != "none"

    @cached_property
    def memory_fields(self) -> tuple[Field, ...]:
        """The memory, if there is one: what it carries, then the last action as stored, then 1. It starts as zeros."""
        size = self.memory_size + len(self.branches) + self.action_size + 1
        return (Field(MEMORY, (MEMORY,), (size,), "float32"),) if self.memory != "none" else ()

    @cached_property
    def mask_fields(self) -> tuple[Field, ...]:
        """The parts of the observation that hold the mask, if any do."""
        return tuple(field for field in self.given if self.masked and field.path[:1] == (MASK_KEY,))

    @cached_property
    def frames(self) -> tuple[Field, ...]:
        """The fields of one observation as it is stored."""
        images = {image.name: image for image in self.images}
        frames = (_stored(field, images[field.name]) if field.name in images else field for field in self.given)
        return tuple(_padded(field, self.max_items) if field.items and self.max_items else field for field in frames)

    @cached_property
    def features(self) -> tuple[Field, ...]:
        """The fields that a network is given."""
        fields = tuple(_stacked(field, self.history) for field in self.frames)
        if not self.past_actions:
            return fields
        columns = len(self.branches) + self.action_size
        past = Field(PAST_ACTIONS, ("past_actions",), (self.history, columns), "float32")
        if not self.has_continuous_actions:
            counts = tuple(count + 1 for count in self.branches) * self.history
            shape = past.shape if columns > 1 else (self.history,)
            past = Field(past.name, past.path, shape, "int64", counts, (0,) * len(counts))
        return *(dataclasses.replace(field, path=("observation", *field.path)) for field in fields), past

    @cached_property
    def stored(self) -> tuple[Field, ...]:
        return self.frames + self._masks

    @cached_property
    def seen(self) -> tuple[Field, ...]:
        return self.features + self._masks + self.memory_fields

    @cached_property
    def carried(self) -> tuple[str, ...]:
        """The names of the network's inputs that hold earlier steps: the frame stack, past actions and memory."""
        stacked = self.features if self.history > 1 or self.past_actions else ()
        return tuple(field.name for field in (*stacked, *self.memory_fields))

    def latest(self, seen: dict[str, Any]) -> dict[str, Any]:
        """Returns views of the newest stored observation in each row of `seen`, which are arrays or tensors."""
        if self.history == 1:
            return {field.name: seen[field.name] for field in self.stored}
        newest = {
            one.name: seen[one.name][..., -one.shape[2] :] if one.is_image else seen[one.name][:, -1]
            for one in self.frames
        }
        return newest | {field.name: seen[field.name] for field in self._masks}

    @property
    def _masks(self) -> tuple[Field, ...]:
        return (Field(MASK, (MASK,), (self.actions,), "bool", binary=True),) if self.masked else ()


def _stored(field: Field, image: Image) -> Field:
    frames, _, _, channels = image_axes(field.shape, image.layout)
    shape = (*image.size, frames * (1 if image.grayscale else channels))
    dtype = "uint8" if image.to_bytes else "float32" if image.to_floats else field.dtype
    binary = field.binary and not image.to_floats
    return dataclasses.replace(field, shape=shape, dtype=dtype, binary=binary, is_image=True, names=(), labels=())


def _padded(field: Field, max_items: int) -> Field:
    """Returns a set's field as it is stored: a row for each item, ending in 1, and then rows of zeros."""
    return dataclasses.replace(field, shape=(max_items, *field.shape))


def _stacked(field: Field, history: int) -> Field:
    if history == 1:
        return field
    shape = (*field.shape[:2], history * field.shape[2]) if field.is_image else (history, *field.shape)
    repeated: dict[str, Any] = {
        name: getattr(field, name) * history for name in ("counts", "starts", "names", "labels")
    }
    return dataclasses.replace(field, shape=shape, **repeated)
