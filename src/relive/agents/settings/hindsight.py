"""The settings of hindsight replay, which every agent has."""

from typing import Literal

from relive.settings.base import Settings, setting

_HINDSIGHT = {"hindsight": (True, None)}


class GoalSettings(Settings):
    hindsight: bool | None = setting(
        None, "Also learn as if what was achieved had been the goal, with the defaults that docs/goals.md lists.",
        auto="in a goal environment",
    )  # fmt: skip
    hindsight_strategy: Literal["future", "final", "episode"] = setting(
        "future", "The new goal was achieved later in the episode, at its end, or anywhere in it.", only_with=_HINDSIGHT
    )
    hindsight_ratio: float = setting(
        4.0, "Relabelled transitions to each real one.", above=0, at_most=1e6, only_with=_HINDSIGHT
    )
    goal_reward: Literal["env", "distance"] = setting(
        "env", "Learn from the environment's compute_reward, or from minus the distance to the goal.",
        only_with=_HINDSIGHT,
    )  # fmt: skip
