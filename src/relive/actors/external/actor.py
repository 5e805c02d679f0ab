"""The actor of a run whose caller owns the loop: it takes no steps itself, and hands on those that are complete."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import numpy as np

from relive.actors.external.pending_steps import Counts, PendingEpisode, PendingSteps, Step
from relive.actors.stream_policy import StreamPolicy, stacked, unstacked
from relive.core.schedules import Counters
from relive.core.types import Episode, State, Steps
from relive.envs.spaces_only import describe_spaces
from relive.exploration.base import ExplorationLevel


class ExternalActor:
    def __init__(self, stream_policy: StreamPolicy, pending: PendingSteps) -> None:
        self.stream_policy, self.pending = stream_policy, pending
        self.env_seconds, self.info_seen, self.notices = 0.0, set[str](), list[str]()
        self.is_as_saved = True  # whether nobody has acted or left since the latest checkpoint
        self._fields, self._action = stream_policy.spaces.obs_spec.stored, stream_policy.spaces.actions.stored_field

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        """Up to `limit` rows. The ledger has already counted them, and keeps the finished episodes."""
        rows, self.pending.rows = self.pending.rows[:limit], self.pending.rows[limit:]
        return Steps.joined(rows, self._fields, self._action), None

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        return self.stream_policy.explorer.level(counters)

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        pending, counts = self.pending, self.pending.counts
        waiting = {"users": len(pending.present), "waiting_steps": len(pending.waiting)}
        return {"actions": counts.given} | waiting | {"dropped_steps": counts.dropped, "late_rewards": counts.late}

    def state_dict(self) -> State:
        """All that was ready must have been taken."""
        pending, now = self.pending, time.monotonic()
        steps, self.is_as_saved = list(pending.waiting.values()), True
        episode_queues = list(dict.fromkeys(step.episode_queue for step in steps))
        numbers = {episode_queue: number for number, episode_queue in enumerate(episode_queues)}
        waiting = {
            "trail": np.array([numbers[step.episode_queue] for step in steps], np.int64),
            "sequence": np.array([step.sequence for step in steps], np.int64),
            "age_seconds": np.array([now - step.given_at for step in steps], float),
            "action": np.array([step.action for step in steps], self._action.dtype),
            "flags": np.array([step.flags for step in steps], np.uint8),
            "reward": np.array([math.nan if step.reward is None else step.reward for step in steps], float),
            "is_followed": np.array([step.after is not None for step in steps], bool),
        }
        own = {
            "counts": asdict(pending.counts),
            "free_streams": pending.free_streams,
            "unrewarded": list(pending.unrewarded.items()),
            "silent": list(pending.silent.items()),
            "long_silent": list(pending.long_silent.items()),
            "has_latest": np.array([episode_queue.latest is not None for episode_queue in episode_queues], bool),
            "latests": stacked(
                [episode_queue.latest for episode_queue in episode_queues if episode_queue.latest is not None],
                self._fields,
            ),
            "trails": [
                (episode_queue.user, episode_queue.stream, episode_queue.total_reward, episode_queue.length)
                for episode_queue in episode_queues
            ],
            "present": [numbers[episode_queue] for episode_queue in pending.present.values()],
            "firsts": stacked(
                [episode_queue.first for episode_queue in episode_queues if episode_queue.first is not None],
                self._fields,
            ),
            "waiting": waiting,
            "afters": stacked([step.after for step in steps if step.after is not None], self._fields),
        }
        stream_policy = self.stream_policy.state_dict([episode_queue.member for episode_queue in episode_queues])
        return {"ledger": own, "crowd": stream_policy, "spaces": describe_spaces(self.stream_policy.spaces)}

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        """Time that passed while it was down does not count against a waiting step."""
        pending, own, now = self.pending, state["ledger"], time.monotonic()
        firsts, afters = iter(unstacked(own["firsts"])), iter(unstacked(own["afters"]))
        episode_queues = []
        for member, (user, stream, total, length) in zip(
            self.stream_policy.load_state_dict(state["crowd"]), own["trails"], strict=True
        ):
            first = next(firsts) if stream < 0 else None
            episode_queues.append(
                PendingEpisode(_user(user), member, first, stream=stream, total_reward=total, length=length)
            )
        if "latests" in own:  # from format 4 on
            pending.long_silent = OrderedDict((_user(user), sequence) for user, sequence in own["long_silent"])
            for number, row in zip(np.flatnonzero(own["has_latest"]), unstacked(own["latests"]), strict=True):
                episode_queues[number].latest = row
        pending.counts, pending.free_streams = Counts(**own["counts"]), own["free_streams"]
        pending.unrewarded = OrderedDict((sequence, _user(user)) for sequence, user in own["unrewarded"])
        pending.silent = OrderedDict((_user(user), sequence) for user, sequence in own["silent"])
        pending.present = {episode_queues[number].user: episode_queues[number] for number in own["present"]}

        names = ("trail", "sequence", "age_seconds", "action", "flags", "reward", "is_followed")
        columns = (own["waiting"][name].tolist() for name in names)
        for number, sequence, age, action, flags, reward, is_followed in zip(*columns, strict=True):
            pending.waiting[sequence] = step = Step(episode_queues[number], sequence, now - age, action, flags)
            step.reward, step.after = None if math.isnan(reward) else reward, next(afters) if is_followed else None
            step.episode_queue.steps.append(step)
        return ""


def _user(saved: Any) -> Hashable:
    """JSON has no tuples."""
    return tuple(map(_user, saved)) if isinstance(saved, list) else saved
