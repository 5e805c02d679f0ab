"""`Online`: the caller's program asks for actions and reports rewards, and an agent learns from them."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from relive.actors.external.decisions import Observed, given_action
from relive.actors.external.deployment import FIRST_SHARE
from relive.actors.external.pending_steps import Ticket
from relive.actors.stream_policy import Move
from relive.api.online.run import LiveRun, OnlineSettings
from relive.api.online.signals import GUARD
from relive.builder.open_run import Request
from relive.core.errors import ReliveError
from relive.core.types import TERMINATED, TRUNCATED, Array
from relive.envs.actions.masks import legal_actions, observed_mask
from relive.envs.episode_stats import checked_reward
from relive.envs.table import Table
from relive.policy.acting import PolicyState
from relive.policy.policy import Policy
from relive.training.events import Event

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")
_MOST_UNSTORED_ROWS = 256


class Online:
    """Learns without owning the loop. Any number of users share one policy, each with its own episodes.

    `steps` sizes the schedules; learning goes on after it, at their floors. `agent`, `config`, `out`, `resume`,
    `on_event` and the other settings are those of `train`. It is safe to call from several threads.

    The spaces may be left out with a `warm_start`. After one that learned from a table, observations are rows by name
    and actions are the table's labels.

    fallback: your rule, from an observation to an action. It acts for the users who do not get the policy, on
        unfamiliar inputs, and for everyone once the policy is measurably worse.
    shadow: the rule acts for everyone, while the policy learns and what it would have done is recorded.
    share: of the users, who get the policy. By default a tenth. See `go_live`.
    log: a CSV file for every decision, which `data` reads back; True for decisions.csv in the run's folder, which is
        the default with a fallback.
    auto_learn: False leaves all learning, logs and timed checkpoints to `learn`.
    max_wait_steps: after this many more actions, to any users, a step with no reward is dropped, and a silent user
        has left. By default 1,000, or ten for each user up to 5,000, or twice the longest recent delay.
    max_wait_seconds: or after this long.
    waiting_capacity: or when it is the oldest of more than this many. By default 100,000, or fewer if they are large.
    """

    def __init__(
        self,
        observation_space: Any = None,
        action_space: Any = None,
        agent: Any = None,
        *,
        config: PathLike | None = None,
        out: PathLike | None = None,
        resume: bool = False,
        on_event: Callable[[Event], object] | None = None,
        fallback: Callable[[Any], Any] | None = None,
        shadow: bool | None = None,
        share: float | None = None,
        log: PathLike | bool | None = None,
        auto_learn: bool = True,
        max_wait_steps: int | None = None,
        max_wait_seconds: float | None = None,
        waiting_capacity: int | None = None,
        **settings: Any,
    ) -> None:
        if on_event is not None and not callable(on_event):
            raise ReliveError(f"on_event must be a function that takes an event, not {on_event!r}.")
        rule = getattr(fallback, "act", fallback)
        if not (rule is None or callable(rule)):
            raise ReliveError(f"fallback must be a function from an observation to an action, not {fallback!r}.")
        if rule is None and (shadow or share is not None):
            raise ReliveError(f"{'shadow' if shadow else 'share'} needs a rule to act. Give yours as fallback.")
        if shadow and share is not None:
            raise ReliveError("share cannot apply in shadow mode, where the rule acts for all. Give it to go_live.")
        if not isinstance(log, str | os.PathLike | bool | None):
            raise ReliveError(f"log must be the path of a CSV file, True or False, not {log!r}.")
        limits = dict(max_wait_steps=max_wait_steps, max_wait_seconds=max_wait_seconds, shadow=shadow, share=share)
        own = OnlineSettings(auto_learn=auto_learn, waiting_capacity=waiting_capacity, **limits)  # type: ignore[arg-type]
        request = Request.of(config, out, resume, settings if agent is None else settings | {"agent": agent})
        self._run = run = LiveRun((observation_space, action_space), own, request, resume, rule, log)
        self._decisions = run.actor.decisions
        self._stream_policy = run.actor.stream_policy
        self._pending = run.actor.pending
        self._counters = run.loop.counters
        self._spaces = self._stream_policy.spaces
        self._table = self._spaces.naming.table or Table.of_names(self._spaces.fields)
        self._auto_learn = own.auto_learn
        self._on_event = on_event
        self._turnstile = threading.RLock()
        self._episodes_told = 0
        # So that a program which never calls close loses nothing either.
        self._finalizer = weakref.finalize(self, run.abandon, os.getpid())
        GUARD.add(run)
        self._notify()

    @property
    def run(self) -> Path:
        """The run's folder."""
        return self._run.loop.folder.given_path

    @property
    def policy(self) -> Policy:
        """The policy as it is now, which later learning leaves alone."""
        return self._call(self._run.policy, must_be_open=False)

    @property
    def counts(self) -> dict[str, int]:
        """The counts of actions, steps, episodes, updates, users, waiting and dropped steps, and late rewards."""

        def read() -> dict[str, int]:
            counters = self._counters
            counts = self._run.actor.diagnostics(counters) | {"steps": counters.steps, "episodes": counters.episodes}
            return {name: int(count) for name, count in counts.items()} | {"updates": counters.updates}

        return self._call(read, must_be_open=False)

    @property
    def status(self) -> dict[str, Any]:
        """With a fallback: the mode and share, who has decided how often, and the policy's measured gain over it."""
        if not (deployment := self._decisions.deployment):
            raise ReliveError("status compares the policy with a fallback, and there is none. See counts.")
        return self._call(deployment.status, must_be_open=False)

    def go_live(self, share: float = FIRST_SHARE) -> None:
        """Gives the policy this share of the users: after shadow mode, to widen its share, or after a withdrawal.

        0 goes back to shadow mode.
        """
        self._call(functools.partial(self._run.go_live, OnlineSettings.converted("share", share) or 0))
        self._notify()

    def act(
        self,
        observation: Any,
        user: Hashable = 0,
        *,
        mask: Any = None,
        explore: bool = True,
        epsilon: float | None = None,
    ) -> tuple[Any, Ticket]:
        """Returns an action as the environment takes it, and the ticket for its reward. It never learns.

        It explores as training does. With `explore=False` it is greedy, and with `epsilon` it is greedy but for that
        probability of a random action. A new user, or one whose episode has ended, starts an episode.
        """
        user = _checked_user(user)
        masks = None if mask is None else {user: mask}
        return self.act_many({user: observation}, masks=masks, explore=explore, epsilon=epsilon)[user]

    def act_many(
        self,
        observations: Mapping[Any, Any],
        *,
        masks: Mapping[Any, Any] | None = None,
        explore: bool = True,
        epsilon: float | None = None,
    ) -> dict[Any, tuple[Any, Ticket]]:
        """Returns `act`'s result for each user in `observations`. If any observation is refused, nobody acts."""
        if not isinstance(observations, Mapping) or not isinstance(masks, Mapping | None):
            raise ReliveError("act_many takes a dict from each user to its observation, and masks likewise.")
        if masks and (strangers := masks.keys() - observations.keys()):
            raise ReliveError(f"masks has the user {strangers.pop()!r}, who has no observation.")
        epsilon = _probability(explore, epsilon)
        users = list(map(_checked_user, observations))

        def answer() -> dict[Any, tuple[Any, Ticket]]:
            run = self._run
            pending = self._pending
            counters = self._counters
            requests = [self._request(user, observations[user], masks.get(user) if masks else None) for user in users]
            run.note_change()
            pending.expect(len(users))
            pending.expire(counters)
            states = [
                pending.present[user].policy_state if user in pending.present else PolicyState() for user in users
            ]
            chance = run.known_epsilon() if epsilon is None else epsilon
            results = self._stream_policy.choose(states, [one.row for one in requests], counters, chance)
            answers = {
                one.user: self._give(one, *result, chance) for one, result in zip(requests, results, strict=True)
            }
            pending.expire(counters)
            if len(pending.rows) + len(pending.finished) > _MOST_UNSTORED_ROWS:
                run.store()
            return answers

        GUARD.install()
        answers = self._call(answer)
        if self._counters.episodes > self._episodes_told + _MOST_UNSTORED_ROWS:  # where no rewards come to do it
            self._notify()
        return answers

    def _give(self, request: Observed, move: Move, state: PolicyState, epsilon: float | None) -> tuple[Any, Ticket]:
        """Returns the action, which is the policy's `move` or the rule's, and its ticket."""
        pending, note = self._pending, None
        if self._stream_policy.tells_best:
            previous = pending.latest_step(request.user)
            move, note = self._decisions.decide(
                request, move, epsilon, pending.next_number, previous.note if previous else None
            )
            state = state._replace(action=move.action) if state.inputs else state
        ticket = pending.add(request.user, request.row, move, state, self._counters, note)
        if note and note["by"] != "policy" and request.rule and (step := pending.latest_step(request.user)):
            self._decisions.note_given(step, request.rule)
            return request.rule.action, ticket
        action = self._spaces.actions.decode(move.action)
        return self._table.label(action) if self._table else action, ticket

    def reward(self, ticket: Ticket, reward: float, *, applied: Any = None) -> bool:
        """Reports a step's whole reward, at any time, and does the learning that is due.

        `applied` is the action that was really taken, if someone changed it. That is then what is learned from.
        Returns False if it came too late, and the step has been dropped.
        """
        ticket = _checked_ticket(ticket)
        reward = checked_reward(reward)
        if applied is not None and self._run.loop.compiled.settings.fresh:
            raise ReliveError("applied cannot apply to an agent that learns only from its own actions, as ppo does.")
        real = None if applied is None else given_action(self._spaces, applied, "The applied action")

        def record() -> bool:
            if real and (step := self._pending.unrewarded_step(ticket)):
                self._decisions.note_applied(step, real)
            is_in_time = self._pending.reward(ticket, reward, self._counters)
            self._run.store()
            return is_in_time

        is_in_time = self._call(record)
        self._after_news()
        return is_in_time

    def end(
        self,
        observation: Any = None,
        user: Hashable = 0,
        *,
        terminated: bool = False,
        truncated: bool = False,
        mask: Any = None,
    ) -> None:
        """Ends a user's episode at its last observation. Its rewards may still come.

        `terminated` says that no reward could have followed, and so does a user who leaves with no `observation`.
        Any other end is a truncation, past which values go on from the `observation`.
        """
        user = _checked_user(user)
        is_final = terminated or (observation is None and not truncated)

        def record() -> None:
            last = None if observation is None else self._request(user, observation, mask, is_over=True)
            self._run.note_change()
            if last and (step := self._pending.latest_step(user)) and step.note:
                step.note["last"] = last.cells
            self._pending.end(user, last and last.row, TERMINATED if is_final else TRUNCATED, self._counters)
            self._run.store()

        self._call(record)
        self._after_news()

    def learn(self, max_updates: int | None = None) -> int:
        """Does the updates that complete steps have earned, or at most `max_updates`. Returns how many it did."""
        most = sys.maxsize if max_updates is None else OnlineSettings.converted("max_updates", max_updates)
        run = self._run
        done = 0

        def learn_once() -> bool:
            """Returns whether there is more to do."""
            nonlocal done, most
            if not done:
                self._pending.expire(self._counters)
                run.store()
                most = min(most, run.updates_due())
            done += (count := run.learn_once() if done < most else 0)
            if not (is_behind := bool(count) and done < most):
                run.keep_up()
            return is_behind

        while self._call(learn_once, gives_way=True):
            pass
        self._notify()
        return done

    def save(self) -> None:
        """Writes a checkpoint, with the waiting steps, and the policy. Timed ones are written while it learns."""
        self._call(self._run.save)
        self._notify()

    def close(self) -> None:
        """Saves, writes the report and frees the run's folder. `policy` and `counts` still work."""
        self._call(self._run.close, must_be_open=False)
        self._finalizer.detach()
        self._notify()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, work: Callable[[], Result], must_be_open: bool = True, gives_way: bool = False) -> Result:
        """Does `work` whole, with no other thread and no signal's handler in between."""

        def locked() -> Result:
            with self._run.lock:  # a plain with, the only form that no exception can slip into
                if must_be_open:
                    self._run.check_open()
                return work()

        def in_turn() -> Result:
            with self._turnstile:  # held while waiting for the lock, so a learning thread cannot take that again first
                if not gives_way:
                    return locked()
            return locked()

        return GUARD.uninterrupted(in_turn)

    def _after_news(self) -> None:
        if self._auto_learn:
            self.learn()
        else:
            self._notify()

    def _notify(self) -> None:
        """Passes events on. It runs outside the lock, so that `on_event` may call this agent."""
        self._episodes_told = self._counters.episodes
        events = self._call(lambda: list(self._run.loop.drain()), must_be_open=False)
        for event in events:
            if event.kind == "notice":
                print(event.message, file=sys.stderr)
            if self._on_event:
                self._on_event(event)

    def _request(self, user: Hashable, given: Any, mask: Any, is_over: bool = False) -> Observed:
        has_rule = self._decisions.deployment is not None
        try:
            observation, unknown = (
                self._table.observation(given, self._spaces.fields, has_rule) if self._table else (given, [])
            )
            row = self._stream_policy.row(observation, self._legal(observation, mask, is_over))
            return self._decisions.request(user, given, row, bool(unknown), asks_rule=not is_over)
        except ReliveError as error:
            raise ReliveError(f"For the user {user!r}: {error} Nothing was changed.") from None

    def _legal(self, observation: Any, mask: Any, is_over: bool) -> Array | None:
        obs_spec = self._spaces.obs_spec
        actions = self._spaces.actions
        if mask is None and obs_spec.mask_fields:
            mask = observed_mask(observation)
        if mask is None:
            return None
        if not (obs_spec.masked and actions.discrete):
            remedy = "Make it with action_masks=True." if actions.discrete else "Continuous actions have none."
            raise ReliveError(f"mask cannot apply, as this agent keeps no masks. {remedy}")
        legal = legal_actions(mask, actions)
        if not (actions.allows_any(legal) or is_over):
            raise ReliveError("mask allows no action. Mark at least one as legal.")
        return legal if actions.allows_any(legal) else None


def _probability(explore: bool, epsilon: Any) -> float | None:
    if epsilon is None:
        return None if explore else 0.0
    if not explore:
        raise ReliveError("explore=False is epsilon=0. Give one of the two.")
    if not (isinstance(epsilon, int | float | np.floating) and 0 <= epsilon <= 1):
        raise ReliveError(f"epsilon must be a probability from 0 to 1, not {epsilon!r}.")
    return float(epsilon)


def _checked_user(user: Any) -> Hashable:
    """Returns a user's name in a form that a checkpoint can hold."""
    if type(user) is str or type(user) is int:
        return user
    if isinstance(user, tuple | list):
        return tuple(map(_checked_user, user))
    if isinstance(user, str | int | np.integer):
        return str.__str__(user) if isinstance(user, str) else int(user)
    raise ReliveError(f"A user must be a string, a whole number or a tuple of those, not {user!r}.")


def _checked_ticket(ticket: Any) -> Ticket:
    """Returns a ticket, also from the list that JSON makes of one."""
    if isinstance(ticket, tuple | list) and len(ticket) == 2 and isinstance(ticket[1], int | np.integer):
        return Ticket(_checked_user(ticket[0]), int(ticket[1]))
    raise ReliveError(f"{ticket!r} is not a ticket. Pass the second of the two things that act returned.")
