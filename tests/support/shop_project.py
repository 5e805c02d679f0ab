"""A user's project, written to a folder: a shop whose every reward is the number in a file."""

from pathlib import Path

SHOP = '''
import gymnasium as gym
import numpy as np
from pathlib import Path

FEE = 0
UNUSED = 1


def number(path):
    return float(Path(path).read_text())


class Shop(gym.Env):
    """One day."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, prices=None, bonus=0, log=None, label=""):
        self.prices, self.bonus, self.log = prices, bonus, log
        self.price = self.first_price()

    def first_price(self):
        return number(self.prices) if isinstance(self.prices, str | Path) else float(np.sum(np.asarray(self.prices)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        if self.log:
            with open(self.log, "a") as file:
                print(action, file=file)
        return np.zeros(1, np.float32), self.price + self.bonus - FEE, True, False, {}


class Lazy(Shop):
    """It reads a file that no argument names, and only once it is used."""

    def first_price(self):
        return 0.0

    def step(self, action):
        self.price = number("prices" + ".txt")
        return super().step(action)


class Rebate(gym.RewardWrapper):
    def __init__(self, env, path):
        super().__init__(env)
        self.rebate = number(path)

    def reward(self, reward):
        return reward + self.rebate
'''
BRIEF = dict(
    steps=30, warmup_steps=20, hidden=[4], batch_size=4, report=False, validation_episodes=2, tensorboard=False
)


def make_project(folder, price, source=SHOP):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "shop.py").write_text(source)
    Path(folder, "prices.txt").write_text(str(price))
    return Path(folder).absolute()


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
