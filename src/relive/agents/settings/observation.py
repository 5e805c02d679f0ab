"""The settings of what an agent sees: images, frame stacking and action masks."""

from typing import TYPE_CHECKING, ClassVar, Literal

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting

if TYPE_CHECKING:
    from relive.core.observation_spec import Layout, ObservationSpec
    from relive.envs.spaces import Spaces

LARGEST_SIDE = 4096
_PIXELS = {"pixels": (True, None)}
IMAGE_SETTINGS = (
    "image_keys",
    "image_layout",
    "grayscale",
    "resize",
    "round_images",
    "random_shift_pixels",
    "image_encoder",
)


class ObservationSettings(Settings):
    """How observations are preprocessed, stored and stacked."""

    title: ClassVar[str] = "Observations, images and masks"

    history: int = setting(
        1, "Frame stacking: how many of the latest observations the network sees.", at_least=1, at_most=1024
    )
    history_actions: bool = setting(False, "Also stack the action that led to each observation.")
    max_items: int = setting(
        64,
        "The most items that a Sequence in the observation may hold. More are an error.",
        at_least=1,
        at_most=100_000,
    )
    action_masks: bool | None = setting(
        None,
        "Invalid action masking: choose only actions that the environment marks as legal.",
        auto="if it gives a mask when it is reset",
    )
    pixels: bool | None = setting(
        None,
        "Read images with a convolutional network, and use the defaults for images.",
        auto="if the first observation has images, unless they are small grids of codes or you bring a network",
    )
    image_keys: tuple[str, ...] = setting(
        (),
        "The parts of the observation to read as images; if empty, all that have an image's shape.",
        only_with=_PIXELS,
    )
    image_layout: Literal["channels_first", "channels_last"] | None = setting(
        None, "Where an image's channels are: channels_first or channels_last.", auto="by shape", only_with=_PIXELS
    )
    grayscale: bool = setting(False, "Convert colour images to grayscale.", only_with=_PIXELS)
    resize: int | tuple[int, int] | None = setting(
        None,
        "Shrink images until no side is longer than this; or give [height, width].",
        unit="pixels",
        at_least=1,
        at_most=LARGEST_SIDE,
        only_with=_PIXELS,
    )
    round_images: bool | None = setting(
        None,
        "Save memory by storing pictures from 0 to 1 or to 255 as bytes, and shrunk whole numbers as whole.",
        auto="only if the pictures are bytes that use their range",
        only_with=_PIXELS,
    )
    random_shift_pixels: int = setting(
        0,
        "Data augmentation, as in DrQ: shift images at random by up to this many pixels.",
        at_least=0,
        at_most=64,
        only_with=_PIXELS,
    )

    def obs_spec(self, spaces: "Spaces", declared_layout: "Layout | None" = None) -> "ObservationSpec":
        """Returns what the agent stores and sees. `pixels` and `action_masks` must have been resolved."""
        from relive.core.observation_spec import ObservationSpec
        from relive.envs.observations.images import find_images

        layout = self.image_layout or declared_layout
        storing = (self.grayscale, self.resize, self.image_keys, bool(self.round_images))
        images = find_images(spaces, layout, *storing) if self.pixels else ()
        if unknown := set(self.image_keys) - {image.name for image in images}:
            shapes = ", ".join(f"{field.name} {list(field.shape)}" for field in spaces.fields)
            raise ReliveError(f"image_keys names {min(unknown)}, which is no image. The observation has {shapes}.")
        if self.pixels and not images:
            asked = next((name for name in ("vae", *IMAGE_SETTINGS) if name in self.changed()), "pixels")
            raise ReliveError(
                f"{asked} cannot apply: "
                f"there is no image in {spaces.observation_space}. An image is a Box of [height, width, channels] "
                "or [channels, height, width], or of bytes in [height, width], with sides of 5 or more."
            )
        actions = spaces.actions
        if self.action_masks and actions.is_continuous:
            raise ReliveError(f"action_masks cannot apply: the actions, {spaces.action_space}, are continuous.")
        return ObservationSpec(
            spaces.fields,
            spaces.actions.branches,
            images,
            history=self.history,
            past_actions=self.history_actions,
            masked=bool(self.action_masks),
            action_size=spaces.actions.size,
            max_items=self.max_items if any(field.items for field in spaces.fields) else 0,
        )
