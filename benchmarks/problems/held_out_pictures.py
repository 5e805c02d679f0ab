"""A small picture game, held out from tuning, for testing agents that learn from pixels."""

import gymnasium
import numpy as np

SIZE, SECTORS, STEPS, RADII = 36, 12, 30, (9, 12, 15)
Y, X = np.mgrid[:SIZE, :SIZE] - (SIZE - 1) / 2
SECTOR_OF = np.round(np.arctan2(Y, X) * SECTORS / (2 * np.pi)).astype(int) % SECTORS
RADIUS_OF = np.hypot(Y, X)


class HeldOut(gymnasium.Env):
    """Turn a lighthouse beam onto a drifting 2x2 boat and signal to it.

    Actions: 0 turns anticlockwise, 1 turns clockwise, 2 signals. Signalling with the boat in the beam pays 1,
    and a new boat appears anywhere. The fog bank does not matter. Episodes are truncated after 30 steps.
    BEST and RANDOM are mean returns over 2,000 episodes, with reset seeds 0 to 1999.
    """

    BEST = 6.64
    RANDOM = 0.53

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.beam = int(self.np_random.integers(SECTORS))
        self.fog = self.np_random.uniform(-14, 14, 2)
        self._new_boat()
        return self._picture(), {}

    def step(self, action):
        hit = int(action) == 2 and self.beam == self.boat
        self.beam = (self.beam + (-1, 1, 0)[int(action)]) % SECTORS
        if hit:
            self._new_boat()
        else:
            self.boat = (self.boat + int(self.np_random.choice((-1, 0, 1), p=(0.15, 0.7, 0.15)))) % SECTORS
            self.ring = int(np.clip(self.ring + self.np_random.integers(-1, 2), 0, len(RADII) - 1))
        self.fog = np.clip(self.fog + self.np_random.uniform(-3, 3, 2), -14, 14)
        self.steps += 1
        return self._picture(), float(hit), False, self.steps >= STEPS, {}

    def best_action(self):
        """Signal if the boat is in the beam; otherwise turn towards it the short way round."""
        gap = (self.boat - self.beam) % SECTORS
        return 2 if gap == 0 else int(gap <= SECTORS // 2)

    def _new_boat(self):
        self.boat = int(self.np_random.integers(SECTORS))
        self.ring = int(self.np_random.integers(len(RADII)))

    def _picture(self):
        picture = np.full((SIZE, SIZE, 3), (10, 25, 60), np.uint8)
        picture[np.hypot((Y - self.fog[0]) / 4, (X - self.fog[1]) / 7) <= 1] = (85, 100, 120)
        picture[(self.beam == SECTOR_OF) & (RADIUS_OF <= 17.5)] = (190, 175, 70)
        angle, radius = 2 * np.pi * self.boat / SECTORS, RADII[self.ring]
        row, column = (SIZE // 2 - 1 + round(radius * f(angle)) for f in (np.sin, np.cos))
        picture[row : row + 2, column : column + 2] = (255, 70, 60)
        return picture
