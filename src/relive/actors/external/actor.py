"""The actor of a run whose caller owns the loop: it takes no steps itself, and hands on those that are complete."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import asdict
from typing import Any

import numpy as np

from relive.actors.base import Actor
from relive.actors.external.decisions import Decisions
from relive.actors.external.pending_steps import Counts, PendingEpisode, PendingSteps, Step
from relive.actors.stream_policy import StreamPolicy, stacked, unstacked
from relive.core.schedules import Counters
from relive.core.types import Episode, State, Steps
from relive.envs.spaces_only import describe_spaces
from relive.exploration.base import ExplorationLevel


class ExternalActor(Actor):
    """Hands the learner the complete steps of a program that owns the loop."""

    def __init__(self, stream_policy: StreamPolicy, pending: PendingSteps, decisions: Decisions) -> None:
        self.decisions = decisions
        pending.on_leave = decisions.on_leave
        self.stream_policy = stream_policy
        self.pending = pending
        super().__init__()
        self.is_as_saved = True  # whether nobody has acted or left since the latest checkpoint
        self._fields = stream_policy.spaces.obs_spec.stored
        self._action = stream_policy.spaces.actions.stored_field

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        """Returns up to `limit` rows. `pending` has already counted them, and keeps the finished episodes."""
        rows = self.pending.rows[:limit]
        self.pending.rows = self.pending.rows[limit:]
        return Steps.joined(rows, self._fields, self._action, self.stream_policy.extras), None

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        return self.stream_policy.explorer.level(counters)

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        pending = self.pending
        counts = self.pending.counts
        waiting = {"users": len(pending.present), "waiting_steps": len(pending.waiting)}
        return {"actions": counts.given} | waiting | {"dropped_steps": counts.dropped, "late_rewards": counts.late}

    def state_dict(self) -> State:
        """Returns the waiting steps and their users' states. All ready rows must have been collected."""
        pending = self.pending
        now = time.monotonic()
        steps = list(pending.waiting.values())
        self.is_as_saved = True
        episodes = list(dict.fromkeys(step.episode for step in steps))
        numbers = {episode: number for number, episode in enumerate(episodes)}
        waiting = {
            "trail": np.array([numbers[step.episode] for step in steps], np.int64),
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
            "has_latest": np.array([episode.latest is not None for episode in episodes], bool),
            "latests": stacked(
                [episode.latest for episode in episodes if episode.latest is not None],
                self._fields,
            ),
            "trails": [(episode.user, episode.stream, episode.total_reward, episode.length) for episode in episodes],
            "present": [numbers[episode] for episode in pending.present.values()],
            "firsts": stacked(
                [episode.first for episode in episodes if episode.first is not None],
                self._fields,
            ),
            "waiting": waiting,
            "notes": [step.note for step in steps] if any(step.note for step in steps) else None,
            "extras": self.stream_policy.stack_extras([step.extras for step in steps]),
            "afters": stacked([step.after for step in steps if step.after is not None], self._fields),
        }
        stream_policy = self.stream_policy.state_dict([episode.policy_state for episode in episodes])
        spaces = describe_spaces(self.stream_policy.spaces)
        return {"ledger": own, "crowd": stream_policy, "spaces": spaces, "decisions": self.decisions.state_dict()}

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        """Restores the waiting steps. Time that passed while it was down does not count against them."""
        pending = self.pending
        own = state["ledger"]
        now = time.monotonic()
        firsts = iter(unstacked(own["firsts"]))
        afters = iter(unstacked(own["afters"]))
        episodes = []
        for policy_state, (user, stream, total, length) in zip(
            self.stream_policy.load_state_dict(state["crowd"]), own["trails"], strict=True
        ):
            first = next(firsts) if stream < 0 else None
            episodes.append(
                PendingEpisode(_user(user), policy_state, first, stream=stream, total_reward=total, length=length)
            )
        pending.long_silent = OrderedDict((_user(user), sequence) for user, sequence in own["long_silent"])
        for number, row in zip(np.flatnonzero(own["has_latest"]), unstacked(own["latests"]), strict=True):
            episodes[number].latest = row
        pending.counts = Counts(**own["counts"])
        pending.free_streams = own["free_streams"]
        pending.unrewarded = OrderedDict((sequence, _user(user)) for sequence, user in own["unrewarded"])
        pending.silent = OrderedDict((_user(user), sequence) for user, sequence in own["silent"])
        pending.present = {episodes[number].user: episodes[number] for number in own["present"]}

        names = ("trail", "sequence", "age_seconds", "action", "flags", "reward", "is_followed")
        columns = (own["waiting"][name].tolist() for name in names)
        for i, (number, sequence, age, action, flags, reward, is_followed) in enumerate(zip(*columns, strict=True)):
            extras = {name: values[i] for name, values in own["extras"].items()}
            pending.waiting[sequence] = step = Step(episodes[number], sequence, now - age, action, flags, extras)
            step.reward, step.after = None if math.isnan(reward) else reward, next(afters) if is_followed else None
            step.note = own["notes"][i] if own.get("notes") else None
            step.episode.steps.append(step)
        if "decisions" in state:
            self.decisions.load_state_dict(state["decisions"])
        return ""


def _user(saved: Any) -> Hashable:
    """Returns a saved user's name with its tuples, which JSON has made lists."""
    return tuple(map(_user, saved)) if isinstance(saved, list) else saved
