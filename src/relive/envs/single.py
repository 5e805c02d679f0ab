"""One episode at a time, a step at a time, from any kind of environment."""

from typing import Any

from relive.envs.vector import Lanes, Outcome


class Solo:
    """Plays the first lane. A vector environment's other lanes only keep it company."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes, self._seed = lanes, 0

    def reset(self, seed: int | None) -> Any:
        self._seed = seed or 0
        self._lanes.abandon()
        return self._lanes.begin(0, seed)

    def step(self, action: Any) -> Outcome:
        for lane in range(1, self._lanes.count):  # a vector environment steps only if all its lanes are running
            self._lanes.begin(lane, self._seed)
        self._lanes.send({0: action})
        return self._lanes.receive(0)
