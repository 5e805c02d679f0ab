"""Who decides each step of a live system, the policy or the user's rule, and the record of it."""

import datetime
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from relive.actors.external.decision_log import DecisionLog
from relive.actors.external.deployment import Deployment
from relive.actors.external.pending_steps import Step
from relive.actors.stream_policy import Move
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.spreadsheets import inert
from relive.core.types import EXPLORED, TERMINATED, TRUNCATED, UNREWARDED, Arrays, State
from relive.envs.spaces import Spaces, SpaceWriter
from relive.policy.ranges import Ranges

_SAME_AMOUNT = 0.2  # a tenth of the range of a continuous action
_NEARLY_WITHIN = 1.02  # bounds that come from a log are a little inside the true ones
_FAMILIAR_AFTER = 1000  # steps, for which it has learned from an input's new values


class GivenAction(NamedTuple):
    """An action from the caller's program. One that is not `is_exact` has no stored form, so nothing learns from it."""

    action: Any
    stored: Any
    is_exact: bool


class Observed(NamedTuple):
    """A user's observation, checked."""

    user: Hashable
    row: Arrays
    cells: list[Any]  # for the log
    has_stand_in: bool  # for an unknown label, or a blank where the log had none
    rule: GivenAction | None = None


class Decisions:
    """Each step carries a note from here until it stops waiting. `seen` gives the ranges of what has been stored."""

    def __init__(
        self, spaces: Spaces, fallback: Callable[[Any], Any] | None, writes_log: bool, seen: Callable[[], Ranges | None]
    ) -> None:
        self._spaces, self._fallback, self._seen = spaces, fallback, seen
        self.deployment = Deployment() if fallback else None
        self.log = DecisionLog(spaces) if writes_log else None
        self._familiar: list[Ranges | None] = []  # the ranges in use, and those that follow them
        self._counted = 0
        self.notice = ""

    def request(self, user: Hashable, given: Any, row: Arrays, has_stand_in: bool, asks_rule: bool) -> Observed:
        """Returns the request, with the rule's answer. It changes nothing, so a fault in the rule loses nothing."""
        cells = self.log.observation_cells(given, row, row[MASK][0] if MASK in row else None) if self.log else []
        if not (self._fallback and asks_rule):
            return Observed(user, row, cells, has_stand_in)
        rule = given_action(self._spaces, self._fallback(given), "The fallback's action")
        if MASK in row and rule.is_exact and not self._spaces.actions.is_legal(rule.stored, row[MASK][0]):
            raise ReliveError(f"The fallback's action, {rule.action!r}, is one that the mask forbids.")
        return Observed(user, row, cells, has_stand_in, rule)

    def decide(
        self, request: Observed, move: Move, epsilon: float | None, ticket: int, previous: State | None
    ) -> tuple[Move, State]:
        """Returns the move to make, and its note. `previous` is the note of the user's last step in this episode.

        `epsilon` is the chance that the policy's `move` was random, or None if it explored in another way.
        """
        episode, step = (previous["episode"], previous["step"] + 1) if previous else (ticket, 0)
        note: State = {"ticket": ticket, "episode": episode, "step": step, "by": "policy"}
        best = move.best
        probability = self._probability(move, move.action, epsilon, request.row)
        if (deployment := self.deployment) and (rule := request.rule):
            self._familiar = self._familiar or [self._seen()] * 2
            ranges = self._familiar[0]
            deployment.set_ready(ranges is None or ranges.has_seen_any)
            visit = deployment.assign(request.user, episode)
            is_familiar = not request.has_stand_in and not (ranges and ranges.outside(request.row).any())
            is_policy, own = visit.has_policy and is_familiar, move
            agrees = rule.is_exact and bool(np.allclose(rule.stored, best, rtol=0, atol=_SAME_AMOUNT))
            move = move if is_policy else Move(rule.stored, not agrees, move.extras)
            note |= {"side": [visit.has_policy, visit.cluster], "by": "policy" if is_policy else "rule"}
            note["by"] = "rule, as unfamiliar" if visit.has_policy and not is_familiar else note["by"]
            # The log is of both sides, so an action's probability is over both.
            belief = visit.belief * is_familiar
            by_policy = belief and belief * self._probability(own, move.action, epsilon, request.row)
            probability = by_policy + (1 - belief) * np.array_equal(move.action, rule.stored)
            visit.belief = float(by_policy / probability) if is_familiar and probability > 0 else visit.belief
            deployment.counts["policy_actions" if is_policy else "rule_actions"] += 1
            deployment.counts["unfamiliar"] += not is_familiar
            deployment.counts["agreed"] += agrees
        if self.log:
            is_known = probability > 0 and self._spaces.actions.is_discrete
            note |= {
                "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                "cells": request.cells,
                "policy": self.log.action_cells(best),
                "probability": f"{probability:.6g}" if is_known else None,
            }
        return move, note

    def _probability(self, move: Move, action: Any, epsilon: float | None, row: Arrays) -> float:
        """Returns the policy's probability of a stored action, given the `move` that it drew; NaN if it is unknown."""
        actions = self._spaces.actions
        if epsilon is None or not (actions.is_discrete and actions.discrete):
            return math.nan
        counts = (
            np.add.reduceat(row[MASK][0].astype(int), actions.discrete.offsets) if MASK in row else actions.branches
        )
        return float(epsilon / math.prod(map(float, counts)) + (1 - epsilon) * np.array_equal(action, move.best))

    def note_given(self, step: Step, given: GivenAction) -> None:
        """Records that the step's action came from the caller's program."""
        step.action, step.flags = given.stored, step.flags & ~UNREWARDED | (0 if given.is_exact else UNREWARDED)
        if step.after is None and step.episode.policy_state.inputs:
            step.episode.policy_state = step.episode.policy_state._replace(action=given.stored)
        if self.log and step.note:
            step.note["action"] = self.log.given_cells(given.action)
        if not (given.is_exact or self.notice):
            self.notice = (
                f"The action {given.action!r} is not among the policy's. Steps with such actions are logged, but not "
                "learned from. To use them, train anew on that log."
            )

    def note_applied(self, step: Step, applied: GivenAction) -> None:
        """Records the action that was really applied."""
        was_exact = not step.flags & UNREWARDED
        is_same = was_exact == applied.is_exact and np.allclose(step.action, applied.stored, rtol=0, atol=1e-6)
        self.note_given(step, applied)
        if not is_same:
            step.flags |= EXPLORED
            step.note = step.note and step.note | {"by": "operator", "probability": None}
            if self.deployment:
                self.deployment.counts["overridden"] += 1

    def write_waiting(self, steps: Iterable[Step]) -> None:
        """Logs the steps that have their rewards, though their users' next observations have not come."""
        for step in steps if self.log else ():
            if self.log and step.note and "cells" in step.note and step.reward is not None:
                self._write(self.log, step, step.note, is_last=bool(step.flags & (TERMINATED | TRUNCATED)))
                self.log.written.add(str(step.note["ticket"]))

    def on_leave(self, step: Step) -> None:
        """Takes in a step that has stopped waiting."""
        if not (note := step.note):
            return
        is_last = step.after is None or bool(step.flags & (TERMINATED | TRUNCATED))
        if self.deployment and "side" in note:
            self.deployment.count(note["episode"], (note["side"][0], note["side"][1]), step.reward, is_last)
            self._counted += 1
            if self._familiar and self._counted % _FAMILIAR_AFTER == 0:
                self._familiar = [self._familiar[1], self._seen()]
        if self.log and "cells" in note:
            self._write(self.log, step, note, is_last)

    def _write(self, log: DecisionLog, step: Step, note: State, is_last: bool) -> None:
        user = step.episode.user
        who = [note["time"], inert(str(user)) if isinstance(user, str) else str(user), note["episode"]]
        ticket, is_over = str(note["ticket"]), bool(step.flags & TERMINATED)
        ends = [int(is_over), int(is_last and not is_over)]
        start = [*who, note["step"], *note["cells"]]
        is_early = ticket in log.written  # so its row could not tell of the end
        if step.reward is None:  # its observation still follows the step before
            log.add(ticket, start)
            return
        action = note.get("action") or log.action_cells(step.action)
        log.add(ticket, start, [*action, note["probability"], repr(step.reward), *ends, note["by"], *note["policy"]])
        if "last" in note or (is_early and is_over):
            log.add(f"{ticket}+", [*who, note["step"] + 1, *note["last" if "last" in note else "cells"]], ends=ends)

    def state_dict(self) -> State:
        return {
            "deployment": self.deployment and self.deployment.state_dict(),
            "log": self.log and self.log.state_dict(),
            "familiar": {str(index): one and one.arrays for index, one in enumerate(self._familiar)},
            "counted": self._counted,
        }

    def load_state_dict(self, state: State) -> None:
        if state["deployment"] and not self.deployment:
            raise ReliveError("This run has a fallback, which cannot be saved with it. Pass it again as fallback.")
        if state["deployment"] and self.deployment:
            self.deployment.load_state_dict(state["deployment"])
        if self.log and state["log"]:
            self.log.load_state_dict(state["log"])
        self._familiar = [
            Ranges.read(state["familiar"][key], self._spaces.obs_spec) for key in sorted(state["familiar"])
        ]
        self._counted = state["counted"]


def given_action(spaces: Spaces, action: Any, what: str) -> GivenAction:
    """Returns an action as the caller's program has it, with its stored form. Raises ReliveError if it is no action."""
    actions, table = spaces.actions, spaces.naming.table
    leaves = {field.name: field.zeros(1) for field in actions.fields}
    is_known = not (table and table.has_new_label(action))
    try:
        own = actions.first() if not is_known else table.action(action) if table else action
        SpaceWriter(actions.fields, "action").write(own, leaves, 0)
    except ReliveError as error:
        reason = error if table and table.recodes_actions else spaces.action_space
        raise ReliveError(f"{what}, {action!r}, is not one of this agent's: {str(reason).rstrip('.')}.") from None
    is_within = not actions.continuous or np.abs(actions.continuous.rescale(leaves)).max() <= _NEARLY_WITHIN
    return GivenAction(action, actions.encode(leaves)[0], bool(is_known and is_within))
