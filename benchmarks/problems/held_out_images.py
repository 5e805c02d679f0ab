"""Image problems kept apart from development: do not read this file or tune on it while choosing relive's defaults.

Each has an obvious `rule` and a near-optimal `best` policy, which reads the environment's state. One image shows all
that a policy needs, and episodes are truncated after `STEPS` steps.
"""

import functools
import itertools
import math
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])


class ImageProblem(gym.Env):
    """A subclass sets up an episode in `start`, returns a step's reward from `advance`, and draws in `observe`."""

    metadata: ClassVar = {"render_modes": [], "image_layout": "channels_last"}
    EPISODES, STEPS = 100, 60

    def __init__(self):
        self.observation_space = spaces.Box(0, 255 if self.DTYPE is np.uint8 else 1, self.SHAPE, self.DTYPE)
        self.action_space = spaces.Discrete(self.ACTIONS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.start()
        return self.observe(), {}

    def step(self, action):
        reward = float(self.advance(int(action)))
        self.steps += 1
        return self.observe(), reward, False, self.steps >= self.STEPS, {}


class Meadow(ImageProblem):
    """Fly a bee to flowers, which pay 1, while two hornets close in on it. A sting costs 2.

    A visited flower or a hornet that has stung reappears away from the bee. The channels are bee, flowers and hornets.
    """

    SHAPE, DTYPE, ACTIONS = (11, 11, 3), np.float32, 5
    SIDE, CHASE, STING = 11, 0.25, 2.0

    def start(self):
        self.bee = tuple(self.np_random.integers(self.SIDE, size=2).tolist())
        self.flowers, self.hornets = [], []
        for things in [self.flowers] * 4 + [self.hornets] * 2:
            things.append(self.free_cell())

    @staticmethod
    def gap(one, other):
        return abs(one[0] - other[0]) + abs(one[1] - other[1])

    def free_cell(self):
        while True:
            cell = divmod(int(self.np_random.integers(self.SIDE**2)), self.SIDE)
            if self.gap(cell, self.bee) > 2 and cell not in self.flowers + self.hornets:
                return cell

    def moved(self, cell, action):
        return tuple(min(max(at + by, 0), self.SIDE - 1) for at, by in zip(cell, MOVES[action].tolist(), strict=True))

    def chased(self, hornet, bee):
        down, right = bee[0] - hornet[0], bee[1] - hornet[1]
        return (
            bee if hornet == bee else self.moved(hornet, 1 + (down > 0) if abs(down) > abs(right) else 3 + (right > 0))
        )

    def advance(self, action):
        self.bee, reward = self.moved(self.bee, action), 0.0
        if self.bee in self.flowers:
            self.flowers[self.flowers.index(self.bee)], reward = self.free_cell(), 1.0
        for i, hornet in enumerate(self.hornets):
            if self.np_random.random() < self.CHASE:
                self.hornets[i] = self.chased(hornet, self.bee)
            if self.hornets[i] == self.bee:
                self.hornets[i], reward = self.free_cell(), reward - self.STING
        return reward

    def observe(self):
        grid = np.zeros(self.SHAPE, self.DTYPE)
        for channel, cells in enumerate([[self.bee], self.flowers, self.hornets]):
            for cell in cells:
                grid[cell][channel] = 1
        return grid

    def rule(self, observation):
        """Sweep round the meadow in a square, whatever is there."""
        return (4, 2, 3, 1)[self.steps // 6 % 4]

    def best(self, observation):
        """Search three moves ahead over the hornets' chances, and value the last cell by its nearness to flowers."""
        moved = functools.cache(self.moved)

        @functools.cache
        def worth(bee, flowers, hornets, depth):
            total, flowers = float(bee in flowers), tuple(cell for cell in flowers if cell != bee)
            near = [cell for cell in hornets if self.gap(cell, bee) <= depth + 1]
            fates = [((cell, 1 - self.CHASE), (self.chased(cell, bee), self.CHASE)) for cell in near]
            for fate in itertools.product(*fates):
                left = tuple(cell for cell, _ in fate if cell != bee)
                if depth == 1:
                    later = sum(0.5 * 0.7 ** self.gap(bee, cell) for cell in flowers)
                else:
                    later = max(worth(moved(bee, action), flowers, left, depth - 1) for action in range(self.ACTIONS))
                total += math.prod(chance for _, chance in fate) * (0.9 * later - self.STING * (len(near) - len(left)))
            return total

        things = tuple(self.flowers), tuple(self.hornets)
        return max(range(self.ACTIONS), key=lambda action: worth(moved(self.bee, action), *things, 3))


class Depot(ImageProblem):
    """Choose which of seven lanes of crates to load onto a lorry. The emptied lane then fills afresh.

    The channels are three towns, and the top row shows the lorry's. Each crate for that town pays 0.5, and each for
    another costs 0.25.
    """

    SHAPE, DTYPE, ACTIONS, STEPS = (9, 7, 3), np.bool_, 7, 40
    DEPTH, TOWNS = 8, np.arange(3)

    def start(self):
        self.crates = np.stack([self.new_lane() for _ in range(self.ACTIONS)], axis=1)
        self.town = self.np_random.integers(3)

    def new_lane(self):
        """Each place's town, or -1 where it is empty."""
        lane = self.np_random.integers(3, size=self.DEPTH)
        lane[: self.np_random.integers(5)] = -1
        return lane

    def pay(self):
        return 0.75 * (self.crates == self.town).sum(axis=0) - 0.25 * (self.crates >= 0).sum(axis=0)

    def advance(self, action):
        reward = self.pay()[action]
        self.crates[:, action], self.town = self.new_lane(), self.np_random.integers(3)
        return reward

    def observe(self):
        return np.vstack([np.full(self.ACTIONS, self.town), self.crates])[..., None] == self.TOWNS

    def rule(self, observation):
        """Load the fullest lane."""
        return int(observation.any(axis=2).sum(axis=0).argmax())

    def best(self, observation):
        """Load the lane that pays most, with a slight wish to clear lanes that suit no town."""
        counts = (self.crates[..., None] == self.TOWNS).sum(axis=0)
        return int((self.pay() - 0.3 * (0.75 * counts.max(axis=1) - 0.25 * counts.sum(axis=1))).argmax())


class Survey(ImageProblem):
    """Keep a drone over the one red deer among three that roam a patchwork of fields, in gusts of wind.

    A step pays 0.2 right above the deer, falling to nothing at 12 pixels. Flying within 5 pixels of another deer
    startles it, which costs 0.2.
    """

    SHAPE, DTYPE, ACTIONS = (48, 48, 3), np.uint8, 9
    LOW, HIGH, SPEED = 3, 44, 3
    COATS = np.uint8([(215, 60, 40), (70, 50, 120), (70, 50, 120)])

    def __init__(self):
        super().__init__()
        rng = np.random.default_rng(0)
        fields = rng.integers((60, 100, 40), (160, 180, 100), (6, 4, 3)).repeat(8, axis=0).repeat(12, axis=1)
        self.background = (fields + rng.integers(-15, 16, (48, 48, 1))).astype(np.uint8)

    def start(self):
        places = self.np_random.uniform(self.LOW, self.HIGH, (4, 2))
        self.drone, self.deer, self.headings = places[0], places[1:], self.np_random.uniform(0, 2 * np.pi, 3)

    def pay(self, drone):
        gaps = np.hypot(*(self.deer - drone).T).tolist()
        return 0.2 * (max(1 - gaps[0] / 12, 0) - (min(gaps[1:]) < 5))

    def advance(self, action):
        noise = self.np_random.normal(size=5)
        self.drone = (self.drone + self.SPEED * MOVES[action] + 0.5 * noise[:2]).clip(self.LOW, self.HIGH)
        self.headings += 0.4 * noise[2:]
        deer = self.deer + 1.2 * np.array([np.sin(self.headings), np.cos(self.headings)]).T
        self.deer = deer.clip(self.LOW, self.HIGH)
        self.headings += np.pi * (deer != self.deer).any(axis=1)
        return self.pay(self.drone)

    def observe(self):
        picture = self.background.copy()
        for (row, column), coat in zip(self.deer.round().astype(int).tolist()[::-1], self.COATS[::-1], strict=True):
            picture[row - 2 : row + 3, column - 2 : column + 3] = coat
        row, column = self.drone.round().astype(int).tolist()
        picture[row - 3 : row + 4, column] = picture[row, column - 3 : column + 4] = 255
        return picture

    def rule(self, observation):
        """Hover over the middle."""
        return int(np.hypot(*(self.drone + self.SPEED * MOVES - 23.5).T).argmin())

    def best(self, observation):
        """Take the place that would pay most if the deer stood still, or else the one nearest the red deer."""
        places = (self.drone + self.SPEED * MOVES).clip(self.LOW, self.HIGH)
        return int(np.argmax([self.pay(place) - 0.005 * np.hypot(*(place - self.deer[0])) for place in places]))


class Porter(ImageProblem):
    """Walk a fixed floor plan to the ward that is calling. Only a panel of lamps under the plan shows which it is.

    Arriving pays 1, and another ward calls. A step along a shortest way pays 0.05, and any other costs as much.
    """

    SHAPE, DTYPE, ACTIONS, STEPS = (48, 54, 1), np.uint8, 4, 80
    PLAN = ("2..#.4#.0", ".#.#.....", ".#...##.#", "...#.....", "#.##.#.#.", ".....#.#.", "1#.#...#3")
    CELL, WARDS = 6, 5

    def __init__(self):
        super().__init__()
        plan = np.array([list(row) for row in self.PLAN])
        self.cells = [tuple(cell) for cell in np.argwhere(plan != "#").tolist()]
        index = {cell: i for i, cell in enumerate(self.cells)}
        self.next = np.array([[index.get(tuple(cell + move), i) for move in MOVES[1:5]] for cell, i in index.items()])
        self.walk = np.where(plan[plan != "#"] == np.arange(self.WARDS).astype(str)[:, None], 0, len(index))
        for _ in index:  # the steps to each ward from each cell
            self.walk = np.minimum(self.walk, 1 + self.walk[:, self.next].min(axis=2))
        shades = np.vstack([np.where(plan == "#", 35, 115), np.full(plan.shape[1], 70)])
        grain = np.random.default_rng(0).integers(-18, 19, self.SHAPE)
        self.background = (shades.repeat(self.CELL, 0).repeat(self.CELL, 1)[..., None] + grain).astype(np.uint8)

    def start(self):
        self.at = self.np_random.integers(len(self.cells))
        self.call()

    def call(self):
        wards = np.flatnonzero(self.walk[:, self.at])
        self.ward = wards[self.np_random.integers(len(wards))]

    def advance(self, action):
        walk, before, self.at = self.walk[self.ward], self.at, self.next[self.at, action]
        if walk[self.at] == 0:
            self.call()
            return 1.0
        return 0.05 if walk[self.at] < walk[before] else -0.05

    def observe(self):
        picture = self.background.copy()
        for (row, column), shade in (self.cells[self.at], 255), ((len(self.PLAN), 2 * self.ward), 220):
            top, left = row * self.CELL + 1, column * self.CELL + 1
            picture[top : top + 4, left : left + 4] = shade
        return picture

    def rule(self, observation):
        """Take the open way that ends nearest the ward as the crow flies."""
        ward = np.array(self.cells[self.walk[self.ward].argmin()])
        return int(
            np.argmin([np.inf if i == self.at else np.hypot(*(ward - self.cells[i])) for i in self.next[self.at]])
        )

    def best(self, observation):
        return int(self.walk[self.ward, self.next[self.at]].argmin())


HELD_OUT_IMAGES = {"meadow": Meadow, "depot": Depot, "survey": Survey, "porter": Porter}
