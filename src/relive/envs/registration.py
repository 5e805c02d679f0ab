"""Registers bundled, MinAtar, robotics and Atari ids on demand, so that the user need not import their packages."""

import contextlib
import importlib.util
import io
import re
from typing import Any

import gymnasium as gym

from relive.core.errors import import_extra
from relive.envs.bundled import ENTRY_POINTS

RENDER_SCALE_KEY = "relive_render_scale"  # in metadata: how many times larger a rendered frame is shown


def register_on_demand(env_id: str) -> None:
    """Registers the bundled environments, and imports the package that an unknown `env_id` seems to be from."""
    for own_id in ENTRY_POINTS.keys() - gym.registry.keys():
        gym.register(own_id, ENTRY_POINTS[own_id])
    if env_id.startswith("MinAtar/"):
        if not any(known.startswith("MinAtar/") for known in gym.registry):
            import_extra("minatar.gym", env_id, "minatar").register_envs()
    elif re.match(r"Fetch|HandReach|HandManipulate|AdroitHand|(Point|Ant)Maze|FrankaKitchen", env_id):
        with contextlib.redirect_stderr(io.StringIO()):  # its import prints a notice about one of its tasks
            import_extra("gymnasium_robotics", env_id, "robotics")
    elif re.search(r"^ALE/|NoFrameskip", env_id) or (env_id not in ENTRY_POINTS and importlib.util.find_spec("ale_py")):
        import_extra("ale_py", env_id, "atari")


def with_minatar_fixes(env: Any) -> Any:
    """Returns `env`, wrapped to fix its seeding and metadata if it is a MinAtar game."""
    return _MinAtar(env) if type(env.unwrapped).__module__ == "minatar.gym" else env


class _MinAtar(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"render_fps": 10, RENDER_SCALE_KEY: 32}  # it draws one pixel for each cell
        # Seaquest's observation is a cube, whose shape does not show where the channels are. The other games'
        # layouts are inferred from their shapes, which stays right under a wrapper that moves the channels.
        if len(set(env.observation_space.shape)) == 1:
            self.metadata["image_layout"] = "channels_last"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # MinAtar carries its sticky action over, so the same seed would not give the same episode.
        self.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
