"""A small picture game, held out from tuning, for testing agents that must see motion."""

import gymnasium
import numpy as np

SIZE, STEPS, FLIGHT, STRIDE, REACH = 40, 40, 4, 3, 2


class HeldOutMotion(gymnasium.Env):
    """Slide an archer along the ground and shoot ahead of a 3x3 drone that flies from wall to wall.

    Actions: 0 left, 1 right, 2 wait, 3 shoot (one arrow at a time). A hit pays 1 and brings a new drone with a random
    velocity. The balloon does not matter. BEST and RANDOM are mean returns over reset seeds 0 to 1999.
    """

    BEST = 4.56
    RANDOM = 0.69

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(0, 255, (SIZE, SIZE, 3), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.flight = self.arrow = 0
        self.archer = 2 + STRIDE * int(self.np_random.integers(13))
        self.balloon = self.np_random.integers(0, 29, 2)
        self._new_drone()
        return self._picture(), {}

    def step(self, action):
        if int(action) == 3 and not self.flight:
            self.arrow, self.flight = self.archer, FLIGHT
        self.archer = min(max(self.archer + (-STRIDE, STRIDE, 0, 0)[int(action)], 2), 38)
        hit = self.flight == 1 and abs(self._drone(1) - self.arrow) <= REACH
        self.steps, self.age, self.flight = self.steps + 1, self.age + 1, max(self.flight - 1, 0)
        if hit:
            self._new_drone()
        self.balloon = np.clip(self.balloon + self.np_random.integers(-2, 3, 2), 0, 28)
        return self._picture(), float(hit), False, self.steps >= STEPS, {}

    def best_action(self):
        """Head for the earliest shot that hits, or for the middle while the next target's velocity is unseen."""
        if self.age == 0 or (self.flight and abs(self._drone(self.flight) - self.arrow) <= REACH):
            return 2 if self.archer == 20 else int(self.archer < 20)
        for wait in range(self.flight, SIZE):
            gap = self._drone(wait + FLIGHT) - self.archer
            if abs(gap) <= REACH + STRIDE * wait:
                return 3 if wait == 0 else 2 if abs(gap) <= REACH else int(gap > 0)
        return 2

    def _new_drone(self):
        self.start, self.age = int(self.np_random.integers(4, 36)), 0
        self.velocity = int(self.np_random.choice((-3, -2, -1, 1, 2, 3)))

    def _drone(self, ahead=0):
        """The drone's column `ahead` steps from now; it turns round at columns 1 and 38."""
        return 38 - abs((self.start - 1 + self.velocity * (self.age + ahead)) % 74 - 37)

    def _picture(self):
        picture = np.full((SIZE, SIZE, 3), (25, 45, 50), np.uint8)
        (row, column), drone = self.balloon, self._drone()
        picture[row : row + 9, column : column + 8] = (130, 80, 140)
        picture[36:, self.archer - 2 : self.archer + 3] = (80, 210, 110)
        if self.flight:
            picture[4 + 8 * self.flight : 6 + 8 * self.flight, self.arrow - 1 : self.arrow + 2] = (235, 235, 235)
        picture[3:6, drone - 1 : drone + 2] = (255, 170, 40)
        return picture
