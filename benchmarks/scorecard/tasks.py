"""The scorecard's tasks and entrants."""

import importlib
from dataclasses import dataclass

ENTRANTS = {
    "relive": "relive",
    "ppo-tuned": "SB3 PPO, tuned",
    "sb3-tuned": "SB3 DQN or SAC, tuned",
    "sbx-tuned": "SBX, tuned",
    "rltools": "RLtools",
    "ppo-default": "SB3 PPO",
    "sb3-default": "SB3 DQN",
    "random": "random play",
}
RACERS = ["relive", "ppo-tuned", "sb3-tuned", "sbx-tuned", "rltools"]
LIMIT_SECONDS = 300
# Problems with known optima, by their groups in marks.py.
MARKED_GROUPS, MARKED_ENTRANTS = ("yardstick", "held-out"), ["relive", "ppo-default"]


@dataclass(frozen=True)
class Task:
    """A race has a `threshold`. Any other task gives each entrant the same number of `steps`."""

    env_id: str
    threshold: float | None = None
    steps: int | None = None
    episodes: int = 100
    package: str = ""  # that registers it
    is_continuous: bool = False  # RLtools has no discrete actions in Python

    @property
    def entrants(self):
        if self.steps:
            return ["relive", "sb3-default", "random"]
        return [name for name in RACERS if self.is_continuous or name != "rltools"]

    def make(self):
        import gymnasium as gym

        package = self.package and importlib.import_module(self.package)
        env = gym.make(self.env_id)
        return package.wrappers.ImgObsWrapper(env) if self.package == "minigrid" else env


TASKS = {
    "CartPole": Task("CartPole-v1", threshold=475),
    "Acrobot": Task("Acrobot-v1", threshold=-100),
    "MountainCar": Task("MountainCar-v0", threshold=-120),
    "LunarLander": Task("LunarLander-v3", threshold=200),
    "Pendulum": Task("Pendulum-v1", threshold=-170, is_continuous=True),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", threshold=90, is_continuous=True),
    "Obstacles": Task("MiniGrid-Dynamic-Obstacles-Random-6x6-v0", steps=20_000, package="minigrid"),
    "Highway": Task("highway-fast-v0", steps=3_000, episodes=30, package="highway_env"),
}
