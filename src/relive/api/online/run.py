"""The run behind an `Online`: its folder, its loop, and the work that is done under its lock."""

import contextlib
import os
import threading
from typing import Any

from relive.actors.external.actor import ExternalActor
from relive.actors.external.decisions import Decisions
from relive.actors.external.pending_steps import PendingSteps, TimeoutPolicy
from relive.agents.dqn.settings import DQN
from relive.api.online.signals import GUARD
from relive.api.online.tickets import TicketFile
from relive.builder.config import Config
from relive.builder.environments import Environments
from relive.builder.open_run import Request, open_run
from relive.builder.warm_start import source_policy, with_source_agent, with_source_log
from relive.core.errors import ReliveError
from relive.core.run_dir import as_path
from relive.envs.names import Naming
from relive.envs.spaces import Spaces, check_same_spaces
from relive.envs.spaces_only import read_spaces
from relive.envs.table import Table
from relive.policy.policy import Policy, policy_from_graph
from relive.replay.buffer import rows_that_fit
from relive.reporting.write import write_run_report
from relive.settings.base import Settings, setting
from relive.training.scaling_settings import ScalingSettings
from relive.training.settings import FIGURE_SETTINGS, RunSettings

MOST_WAITING_STEPS = 100_000
_WORRYING_SHARE = 0.25  # of steps dropped
_ENOUGH_TO_JUDGE = 1000
_MOST_UNWRITTEN_EPISODES = 10_000
_AS_SAVED = (("envs", 1), ("success_rate", False))  # what its own config.toml holds
_FOR_ENVIRONMENTS = (
    "env", "env_kwargs", "wrappers", "task", "atari", "envs", "other_players", "episodes", "stop_at", "max_minutes",
    "replay_on_resume", *FIGURE_SETTINGS, "baseline", "success_rate", "watch", "video_every_steps",
    *ScalingSettings.describe(), *(name for name in RunSettings.describe() if "validation_" in name),
)  # fmt: skip


class OnlineSettings(Settings):
    """The arguments that `relive.Online` has beyond a run's settings, declared here to be checked alike."""

    auto_learn: bool = setting(True, "")
    max_wait_steps: int | None = setting(None, "", at_least=1)
    max_wait_seconds: float | None = setting(None, "", above=0)
    waiting_capacity: int | None = setting(None, "", at_least=1)
    shadow: bool | None = setting(None, "")
    share: float | None = setting(None, "", at_least=0, at_most=1)
    max_updates: int = setting(0, "", at_least=0)


class LiveRun:
    """A run whose steps come from the caller's program. Hold `lock` around every call."""

    def __init__(
        self, spaces: tuple[Any, Any], own: OnlineSettings, request: Request, resume: bool, fallback: Any, log: Any
    ) -> None:
        from relive.builder.actors import stream_policy_for
        from relive.builder.build import assemble

        def make_actor(compiled: Any, agent: Any, seed: int) -> ExternalActor:
            if agent.fresh and not agent.learns_in_epochs:
                raise ReliveError(
                    "relive.Online needs an agent with a replay, as steps come late. Remove fresh, or a3c."
                )
            if agent.fresh and fallback:
                raise ReliveError(
                    "fallback cannot apply to an agent that learns only from its own actions, as ppo does."
                )
            stream_policy = stream_policy_for(compiled, agent, seed)
            is_tabular = not (compiled.spaces.obs_spec.images or compiled.spaces.obs_spec.max_items)
            writes_log = bool(fallback and is_tabular if log is None else log)
            stream_policy.tells_best = bool(fallback or writes_log)
            action = compiled.spaces.actions.stored_field
            fitting = rows_that_fit(compiled.spaces.obs_spec.stored + compiled.spaces.obs_spec.seen, action, 0.1)
            most = own.waiting_capacity or min(MOST_WAITING_STEPS, fitting)
            return ExternalActor(
                stream_policy,
                PendingSteps(TimeoutPolicy(most, own.max_wait_steps, own.max_wait_seconds)),
                Decisions(compiled.spaces, fallback, writes_log, lambda: compiled.ranges()),
            )

        def build(config: Config, closing: contextlib.ExitStack, saved: Any) -> Any:
            nonlocal log
            if log is None and saved and (own_log := saved.get("decisions", {}).get("log")):
                log = own_log["path"] or True
            config = with_source_agent(with_source_log(config) if fallback and not saved else config)
            _check_settings(config)
            earlier = read_spaces(saved["spaces"]) if saved else None
            has_source = config.run.warm_start is not None and not saved
            ours = _live_spaces(*spaces, source_policy(config.run).spaces() if has_source else earlier)
            if earlier:
                acting = config.agent.acting_spaces(ours)
                check_same_spaces(acting, earlier.fields, earlier.actions, "This program", "the run")
            if isinstance(log, str | os.PathLike) and not saved and os.path.exists(log) and os.path.getsize(log):
                raise ReliveError(f"{os.fspath(log)} is there already. Give log a new file.")
            return assemble(Environments(config, closing, saved, ours), saved is None, make_actor)

        with contextlib.ExitStack() as closing:
            opened = open_run(request, resume, closing, build, is_live=True)
            assert isinstance(opened.loop.actor, ExternalActor)
            self.loop, self.actor = opened.loop, opened.loop.actor
            if self.actor.decisions.log:
                path = as_path(log, "log") if isinstance(log, str | os.PathLike) else self.loop.folder.decisions
                self.actor.decisions.log.named_path = (
                    None if path == self.loop.folder.decisions else str(path.absolute())
                )
                self.actor.decisions.log.open(path.absolute(), not opened.is_new)
            self._tickets = TicketFile(self.loop.folder.checkpoints, self.actor.pending)
            self._tickets.open(not opened.is_new, self.loop.counters)
            self._closing: contextlib.ExitStack | None = closing.pop_all()
        self.loop.settings = self.loop.settings.replace(steps=None)  # which sized the schedules, and is no end
        self._policy: tuple[int, Policy] | None = None
        self._failure, self._unwritten_episodes = "", 0
        self.lock = threading.RLock()
        self._told_withdrawal = False
        if deployment := self.actor.decisions.deployment:
            self._told_withdrawal = bool(deployment.withdrawn)
            self.loop.notify(deployment.withdrawn)
            deployment.start_as(own.shadow, own.share)
            self.save()

    def go_live(self, share: float) -> None:
        """Gives the policy that share of the users, and saves, so that a kill does not undo it."""
        if not (deployment := self.actor.decisions.deployment):
            raise ReliveError("go_live cannot apply without a fallback: the policy acts for everyone already.")
        deployment.go_live(share)
        self._told_withdrawal = False
        self.save()

    def known_epsilon(self) -> float | None:
        """Returns the ε to explore with where actions' probabilities are needed, if the agent explores by one."""
        agent = self.loop.compiled.settings
        if not (self.actor.stream_policy.tells_best and isinstance(agent, DQN)):
            return None
        return (
            self.actor.level(self.loop.counters).epsilon if agent.exploration == "epsilon" and not agent.noisy else None
        )

    def check_open(self) -> None:
        """Raises ReliveError if the run is closed or has failed."""
        if self._closing is None or self._failure:
            raise ReliveError(
                f"This agent {self._failure or 'is closed'}. To go on from its last checkpoint, "
                f"make a new one with out={str(self.loop.folder.given_path)!r}, resume=True."
            )

    def note_change(self) -> None:
        """Records that the state has moved past the last checkpoint. Call it before a user acts or leaves."""
        if self.actor.is_as_saved:
            self._tickets.outrun()
            self.actor.is_as_saved = False

    def store(self) -> None:
        """Moves the completed steps into the replay buffer, and logs the finished episodes."""
        pending, loop = self.actor.pending, self.loop
        buffer = loop.learner.buffer
        buffer.allow_streams(pending.counts.streams)
        while pending.rows:
            loop.learner.store(self.actor.collect(buffer.capacity // 2, loop.counters)[0])
        for episode, counters in pending.finished:
            loop.log_episode(episode, counters)
        self._unwritten_episodes += len(pending.finished)
        pending.finished.clear()
        if self._unwritten_episodes > _MOST_UNWRITTEN_EPISODES:  # logs go by complete steps, and there may be none
            self._unwritten_episodes = 0
            loop.logger.state_dict()  # which writes the rows out
        decisions = self.actor.decisions
        loop.notify(decisions.notice)
        if decisions.log:
            try:
                decisions.log.flush()
            except ReliveError as error:  # a full disk must not stop the acting
                loop.notify(f"{error} Its rows wait in memory.")
        if decisions.deployment and decisions.deployment.withdrawn and not self._told_withdrawal:
            self._told_withdrawal = True
            loop.notify(decisions.deployment.withdrawn)
            with contextlib.suppress(ReliveError):  # the next checkpoint reports it
                loop.save()

    def updates_due(self) -> int:
        """Returns how many updates the replay ratio allows now."""
        return self.loop.learner.replay_ratio.updates_due(self.loop.counters, False)

    def learn_once(self) -> int:
        """Does one update if one is due, and returns how many were done."""
        counters, before = self.loop.counters, self.loop.counters.updates
        try:
            self.loop.learner.learn(counters, False, most=1)
        except Exception:
            self._failure = "failed while learning"  # its weights may be half changed, so they must not be saved
            raise
        return counters.updates - before

    def keep_up(self) -> None:
        """Does the periodic tasks that are due, such as logging and checkpoints."""
        counts, loop = self.actor.pending.counts, self.loop
        if counts.dropped > max(_ENOUGH_TO_JUDGE, _WORRYING_SHARE * counts.given):
            loop.notify(
                "Over a quarter of the steps are being dropped, for want of a reward or a last observation. Report "
                "every reward, 0 too, and give end the observation; or raise max_wait_steps and waiting_capacity."
            )
        loop.keep_up()

    def policy(self) -> Policy:
        """Returns the policy as of the latest update."""
        loop, compiled = self.loop, self.loop.compiled
        if not self._policy or self._policy[0] != loop.counters.updates:
            weights = loop.learner.policy_weights()
            file = compiled.policy_file(weights, self.actor.level(loop.counters), loop.counters.steps)
            policy = policy_from_graph(file) if file.graph else compiled.live_policy(file.exploration, file.step)
            self._policy = loop.counters.updates, policy
        return self._policy[1]

    def save(self) -> None:
        """Writes a checkpoint."""
        self.store()
        self.loop.save()

    def rescue(self) -> None:
        """Saves when a signal may end the program. It never raises, as the signal's own handler must still run."""
        if self._closing is not None and not self._failure and self.loop.folder.is_run:
            try:
                self.save()
            except Exception as error:
                with contextlib.suppress(OSError):  # print may be what the signal interrupted
                    os.write(2, f"{self.loop.folder.given_path} could not be saved. {error}\n".encode())

    def close(self, writes_report: bool = True) -> None:
        """Saves and closes. If saving fails it stays open, so that the cause can be fixed."""
        if self._closing is None:
            return
        if not self._failure:
            self.actor.decisions.write_waiting(self.actor.pending.waiting.values())
            self.save()
            self._tickets.close()
        closing, self._closing = self._closing, None
        with closing:
            closing.callback(GUARD.remove, self)
            for warning in write_run_report(self.loop.folder) if writes_report and self.loop.settings.report else ():
                self.loop.notify(warning)

    def abandon(self, process: int) -> None:
        """Closes when its Online is collected, or Python exits. Another thread may still be at work in it."""
        if process == os.getpid() and self.lock.acquire(timeout=60):
            try:
                self._failure = self._failure or ("" if self.loop.folder.is_run else "has lost its folder")
                GUARD.uninterrupted(self.close, False)
            finally:
                self.lock.release()


def _live_spaces(observation_space: Any, action_space: Any, source: Spaces | None) -> Spaces:
    """Returns the caller's spaces, with those of the run that it starts from where they are missing or recoded."""
    if source is None and (observation_space is None or action_space is None):
        raise ReliveError(
            "relive.Online needs an observation_space and an action_space, or a warm_start that has them."
        )
    if source is None:
        return Spaces(observation_space, action_space)
    table = source.naming.table or Table((), ())
    spaces = Spaces(
        source.observation_space if observation_space is None or table.recodes_inputs else observation_space,
        source.action_space if action_space is None or table.recodes_actions else action_space,
    )
    if [one.shape for one in (*spaces.fields, *spaces.actions.fields)] != [
        one.shape for one in (*source.fields, *source.actions.fields)
    ]:
        return spaces  # which is refused later, with the details
    return spaces.named(Naming(table=source.naming.table))


def _check_settings(config: Config) -> None:
    changed = config.run.changed()
    unusable = [name for name in _FOR_ENVIRONMENTS if name in changed and (name, changed[name]) not in _AS_SAVED]
    if unusable:
        raise ReliveError(
            f"{unusable[0]} cannot apply to relive.Online, which has no environment and no end. Remove it."
        )
    if config.agent.update_every_episodes:
        raise ReliveError("update_every_episodes cannot apply to relive.Online. Set auto_learn=False, and call learn.")
