"""Renders an environment to RGB frames."""

import contextlib
import os
from typing import Any

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, missing_extra
from relive.core.types import Array
from relive.envs.factory import EnvSource, reporting_missing_extras
from relive.envs.registration import RENDER_SCALE_KEY
from relive.envs.single import SingleEnv
from relive.envs.vector import EnvBatch, open_env_batch, unwrapped

DEFAULT_FPS = 30.0
_MODE = "rgb_array"


def with_rendering(source: EnvSource, plain: EnvBatch, closing: contextlib.ExitStack) -> EnvBatch:
    """Returns an EnvBatch that is checked to render RGB frames: `plain`, or a new one from `source`.

    `plain` was made by `source`. A new one is closed by `closing`.
    """
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or an environment that draws with pygame swallows SIGTERM
    env_batch = plain
    env = plain.envs[0]
    modes = _metadata(plain).get("render_modes")
    if getattr(env, "render_mode", None) != _MODE:
        if modes and _MODE not in modes:
            raise _cannot_render(f"its render modes are only {', '.join(modes)}")
        if remade := modes and _open_in_mode(source):
            env_batch = closing.enter_context(contextlib.closing(remade))
        else:  # its maker takes no render_mode, but most environments read it only when they draw
            envs = getattr(unwrapped(env), "envs", [env]) if isinstance(env, gym.vector.VectorEnv) else [env]
            for one in envs:
                with contextlib.suppress(AttributeError):
                    unwrapped(one).render_mode = _MODE
    SingleEnv(env_batch).reset(0)
    render_frame(env_batch)
    return env_batch


def _open_in_mode(source: EnvSource) -> EnvBatch | None:
    try:
        return open_env_batch(source, render_mode=_MODE)
    except ReliveError as error:
        if "render_mode" not in str(error):
            raise
        return None


def render_frame(env_batch: EnvBatch) -> Array:
    """Returns the first environment's current frame, as a new uint8 array of [height, width, 3]."""
    env = env_batch.envs[0]
    if not callable(getattr(env, "render", None)):
        raise _cannot_render("it has no render method")
    try:
        with reporting_missing_extras():
            rendered = env.render()
    except NotImplementedError:
        raise _cannot_render("it has no render method") from None
    except ModuleNotFoundError as error:
        if error.name != "pygame":
            raise
        raise missing_extra("Rendering", "render") from error
    if isinstance(env, gym.vector.VectorEnv) and rendered is not None:
        rendered = rendered[0]
    pixels = _as_rgb(rendered)
    scale = _metadata(env_batch).get(RENDER_SCALE_KEY)
    return pixels.repeat(scale, 0).repeat(scale, 1) if scale else pixels


def _as_rgb(rendered: Any) -> Array:
    pixels = np.asarray(rendered)
    if pixels.dtype.kind not in "biuf":
        raise _cannot_render(f"its render() returned {'None' if rendered is None else f'a {type(rendered).__name__}'}")
    if not pixels.size or pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] not in (1, 3, 4):
        raise _cannot_render(f"its render() returned an array of shape {pixels.shape}")
    pixels = np.atleast_3d(pixels)[:, :, :3]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
        is_fraction = pixels.dtype.kind in "bf" and pixels.max() <= 1
        pixels = np.rint(np.clip(pixels * (255.0 if is_fraction else 1.0), 0, 255))
    return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), np.uint8, order="C")


def natural_fps(env_batch: EnvBatch) -> float:
    """Returns the environment's `render_fps`, or DEFAULT_FPS if it declares none."""
    return float(_metadata(env_batch).get("render_fps") or DEFAULT_FPS)


def _metadata(env_batch: EnvBatch) -> dict[str, Any]:
    return getattr(env_batch.envs[0], "metadata", None) or {}


def _cannot_render(cause: str) -> ReliveError:
    return ReliveError(
        f"The environment cannot be shown: {cause}. Give it a render_mode argument, "
        f'metadata = {{"render_modes": ["{_MODE}"]}}, and a render() that returns a uint8 array of [height, width, 3].'
    )
