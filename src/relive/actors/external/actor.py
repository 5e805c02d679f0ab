"""The actor of a run whose caller owns the loop: it takes no steps itself, and hands on those that are complete."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import numpy as np

from relive.actors.external.pending_steps import Counts, Ledger, Step, Trail
from relive.actors.stream_policy import Crowd, stacked, unstacked
from relive.core.schedules import Clock
from relive.core.types import Episode, State, Steps
from relive.envs.spaces_only import describe_spaces
from relive.exploration.base import Exploration


class LiveActor:
    def __init__(self, crowd: Crowd, ledger: Ledger) -> None:
        self.crowd, self.ledger = crowd, ledger
        self.env_seconds, self.info_seen, self.notices = 0.0, set[str](), list[str]()
        self.is_as_saved = True  # whether nobody has acted or left since the latest checkpoint
        self._fields, self._action = crowd.spaces.view.stored, crowd.spaces.actions.stored_field

    def collect(self, limit: int, clock: Clock) -> tuple[Steps, Episode | None]:
        """Up to `limit` rows. The ledger has already counted them, and keeps the finished episodes."""
        rows, self.ledger.rows = self.ledger.rows[:limit], self.ledger.rows[limit:]
        return Steps.joined(rows, self._fields, self._action), None

    def level(self, clock: Clock, env: int | None = None) -> Exploration:
        return self.crowd.explorer.level(clock)

    def readings(self, clock: Clock) -> dict[str, float]:
        ledger, counts = self.ledger, self.ledger.counts
        waiting = {"users": len(ledger.present), "waiting_steps": len(ledger.waiting)}
        return {"actions": counts.given} | waiting | {"dropped_steps": counts.dropped, "late_rewards": counts.late}

    def state(self) -> State:
        """All that was ready must have been taken."""
        ledger, now = self.ledger, time.monotonic()
        steps, self.is_as_saved = list(ledger.waiting.values()), True
        trails = list(dict.fromkeys(step.trail for step in steps))
        numbers = {trail: number for number, trail in enumerate(trails)}
        waiting = {
            "trail": np.array([numbers[step.trail] for step in steps], np.int64),
            "sequence": np.array([step.sequence for step in steps], np.int64),
            "age_seconds": np.array([now - step.given_at for step in steps], float),
            "action": np.array([step.action for step in steps], self._action.dtype),
            "flags": np.array([step.flags for step in steps], np.uint8),
            "reward": np.array([math.nan if step.reward is None else step.reward for step in steps], float),
            "is_followed": np.array([step.after is not None for step in steps], bool),
        }
        own = {
            "counts": asdict(ledger.counts),
            "free_streams": ledger.free_streams,
            "unrewarded": list(ledger.unrewarded.items()),
            "silent": list(ledger.silent.items()),
            "long_silent": list(ledger.long_silent.items()),
            "has_latest": np.array([trail.latest is not None for trail in trails], bool),
            "latests": stacked([trail.latest for trail in trails if trail.latest is not None], self._fields),
            "trails": [(trail.user, trail.stream, trail.total_reward, trail.length) for trail in trails],
            "present": [numbers[trail] for trail in ledger.present.values()],
            "firsts": stacked([trail.first for trail in trails if trail.first is not None], self._fields),
            "waiting": waiting,
            "afters": stacked([step.after for step in steps if step.after is not None], self._fields),
        }
        crowd = self.crowd.state([trail.member for trail in trails])
        return {"ledger": own, "crowd": crowd, "spaces": describe_spaces(self.crowd.spaces)}

    def restore(self, state: State, replay_actions: bool) -> str:
        """Time that passed while it was down does not count against a waiting step."""
        ledger, own, now = self.ledger, state["ledger"], time.monotonic()
        firsts, afters = iter(unstacked(own["firsts"])), iter(unstacked(own["afters"]))
        trails = []
        for member, (user, stream, total, length) in zip(
            self.crowd.restore(state["crowd"]), own["trails"], strict=True
        ):
            first = next(firsts) if stream < 0 else None
            trails.append(Trail(_user(user), member, first, stream=stream, total_reward=total, length=length))
        if "latests" in own:  # from format 4 on
            ledger.long_silent = OrderedDict((_user(user), sequence) for user, sequence in own["long_silent"])
            for number, row in zip(np.flatnonzero(own["has_latest"]), unstacked(own["latests"]), strict=True):
                trails[number].latest = row
        ledger.counts, ledger.free_streams = Counts(**own["counts"]), own["free_streams"]
        ledger.unrewarded = OrderedDict((sequence, _user(user)) for sequence, user in own["unrewarded"])
        ledger.silent = OrderedDict((_user(user), sequence) for user, sequence in own["silent"])
        ledger.present = {trails[number].user: trails[number] for number in own["present"]}

        names = ("trail", "sequence", "age_seconds", "action", "flags", "reward", "is_followed")
        columns = (own["waiting"][name].tolist() for name in names)
        for number, sequence, age, action, flags, reward, is_followed in zip(*columns, strict=True):
            ledger.waiting[sequence] = step = Step(trails[number], sequence, now - age, action, flags)
            step.reward, step.after = None if math.isnan(reward) else reward, next(afters) if is_followed else None
            step.trail.steps.append(step)
        return ""


def _user(saved: Any) -> Hashable:
    """JSON has no tuples."""
    return tuple(map(_user, saved)) if isinstance(saved, list) else saved
