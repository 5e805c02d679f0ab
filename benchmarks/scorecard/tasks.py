"""The scorecard's tasks and entrants."""

import importlib
from dataclasses import dataclass

ENTRANTS = {
    "relive": "relive",
    "sb3-tuned": "SB3, tuned",
    "sb3-default": "SB3, defaults",
    "ppo-tuned": "SB3 PPO, tuned",
    "sbx-tuned": "SBX, tuned",
    "random": "random play",
}
LIMIT_SECONDS = 600


@dataclass(frozen=True)
class Task:
    """A race has a `threshold`. Any other task gives each entrant the same number of `steps`."""

    env_id: str
    threshold: float | None = None
    steps: int | None = None
    episodes: int = 100
    package: str = ""  # that registers it
    is_untouched: bool = True  # for a task at equal steps: no default was chosen with it in view

    @property
    def entrants(self):
        if self.steps:
            return ["relive", "sb3-default", "random"]
        return [name for name in ENTRANTS if name != "random"]

    def make(self):
        import gymnasium as gym

        package = self.package and importlib.import_module(self.package)
        if self.package == "minatar.gym" and self.env_id not in gym.registry:
            package.register_envs()
        env = gym.make(self.env_id)
        return package.wrappers.ImgObsWrapper(env) if self.package == "minigrid" else env


TASKS = {
    "CartPole": Task("CartPole-v1", threshold=475),
    "Acrobot": Task("Acrobot-v1", threshold=-100),
    "MountainCar": Task("MountainCar-v0", threshold=-120),
    "LunarLander": Task("LunarLander-v3", threshold=200),
    "Pendulum": Task("Pendulum-v1", threshold=-170),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", threshold=90),
    "LavaGap": Task("MiniGrid-LavaGapS6-v0", steps=20_000, package="minigrid", is_untouched=False),
    "Obstacles": Task("MiniGrid-Dynamic-Obstacles-Random-6x6-v0", steps=20_000, package="minigrid"),
    "Highway": Task("highway-fast-v0", steps=3_000, episodes=30, package="highway_env"),
    "Seaquest": Task("MinAtar/Seaquest-v1", steps=50_000, package="minatar.gym"),
    "Asterix": Task("MinAtar/Asterix-v1", steps=50_000, package="minatar.gym"),
}
