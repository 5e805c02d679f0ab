"""The settings of hindsight experience replay, which every agent has."""

from typing import ClassVar, Literal

from relive.settings.base import Settings, setting

_HINDSIGHT = {"hindsight": (True, None)}


class GoalSettings(Settings):
    """Goal relabelling, after Andrychowicz et al. (2017)."""

    title: ClassVar[str] = "Hindsight experience replay (HER)"

    hindsight: bool | None = setting(
        None,
        "Hindsight experience replay (HER): also learn as if the achieved goal had been the desired one.",
        auto="in a goal environment",
    )
    hindsight_strategy: Literal["future", "final", "episode"] = setting(
        "future",
        "HER's goal selection: a goal achieved later in the episode, at its end, or anywhere in it.",
        only_with=_HINDSIGHT,
    )
    hindsight_ratio: float = setting(
        4.0, "HER's k: relabelled transitions for each real one.", above=0, at_most=1e6, only_with=_HINDSIGHT
    )
    goal_reward: Literal["env", "distance"] = setting(
        "env",
        "Reward for HER: the environment's compute_reward, or minus the distance to the goal.",
        only_with=_HINDSIGHT,
    )
