"""A pool of actors in other processes, which the training loop sees as one actor.

Each has one request outstanding, and their rollouts are taken round-robin. So what is learned does not depend on
which was quicker, and no queue can grow.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, ActorFailure, failures_unwrapped
from relive.actors.episode_record import actions_to_repeat
from relive.actors.remote.connection import Failure, Ready, WorkerConnection, WorkerLost, WorkerTimeout, close_all
from relive.actors.remote.worker import RolloutRequest, RolloutResult
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import Arrays, Episode, State, Steps
from relive.exploration.base import ExplorationLevel, Explorer

_POLL_SECONDS = 0.1  # short, so that the loop notices Ctrl-C


@dataclass(frozen=True, kw_only=True)
class PoolConfig:
    """The sizes and limits of an `ActorPool`."""

    envs_per_actor: int
    streams_per_actor: int  # its environments times their players
    request_steps: int
    weights_every_steps: int
    max_restarts: int  # of each actor


@dataclass
class _WorkerHandle:
    """What the learner knows of one actor."""

    connection: WorkerConnection
    is_starting: bool = True
    loaded_version: int = -1  # of the weights that it has
    request: RolloutRequest | None = None  # the outstanding one, without its weights
    request_version: int = -1  # of the weights that the request is to use
    state: State | None = None  # after its last rollout
    restarts: int = 0
    total_reward: float = 0.0  # of its episodes since the last `diagnostics`
    episodes: int = 0


class ActorPool(Actor):
    """Actors in other processes. It sends them weights, hands out their steps, and replaces those that are lost."""

    def __init__(
        self,
        config: PoolConfig,
        *,
        start_worker: Callable[[int], WorkerConnection],
        explorers: Sequence[Explorer],
        get_weights: Callable[[], Arrays],
        empty_steps: Steps,
    ) -> None:
        """`explorers` are the learner's copies of the actors' own. They only report how much each explores."""
        super().__init__()
        self._config = config
        self._start_worker = start_worker
        self._explorers = explorers
        self._get_weights = get_weights
        self._empty_steps = empty_steps
        self._workers: list[_WorkerHandle] = []
        self._weights_by_version: dict[int, Arrays] = {}  # a version is the step at which they were taken
        self._next_worker = 0
        self._requested_steps = 0
        # The rollout that is being handed out, as in `RolloutResult`, and how many of its steps have been.
        self._steps = empty_steps
        self._row_ends: list[int] = []
        self._episodes: dict[int, Episode] = {}
        self._consumed = 0

    def launch(self) -> None:
        """Starts the actors' processes, without waiting for them."""
        for index in range(len(self._explorers)):
            self._workers.append(_WorkerHandle(self._start_worker(index)))

    def wait_until_started(self) -> None:
        """Waits for every actor, so that one that cannot start is reported before a run folder is made."""
        for index, worker in enumerate(self._workers):
            try:
                with failures_unwrapped():
                    while worker.is_starting:
                        self._poll(index)
            except WorkerLost as lost:
                raise ReliveError(f"Actor {index} {lost} as it started.") from None

    def close(self) -> None:
        """Ends the actors' processes."""
        close_all([worker.connection for worker in self._workers])

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        """Returns up to `limit` steps, stopping at an episode's end. It returns none while a rollout is awaited."""
        if self._consumed == len(self._row_ends) and not self._receive(counters):
            return self._empty_steps, None
        first = self._consumed
        stop = min(first + limit, len(self._row_ends))
        episode_end = next(iter(self._episodes), stop)
        episode = self._episodes.pop(episode_end) if episode_end < stop else None
        self._consumed = episode_end + 1 if episode else stop
        counters.steps += self._consumed - first
        if episode:
            worker = self._workers[episode.stream // self._config.envs_per_actor]
            worker.total_reward += episode.total_reward
            worker.episodes += 1
            counters.episodes += 1
        first_row = self._row_ends[first - 1] if first else 0
        return self._steps.part(first_row, self._row_ends[self._consumed - 1]), episode

    def _receive(self, counters: Counters) -> bool:
        """Takes the rollout of the actor whose turn it is. Returns whether it had come."""
        for index, worker in enumerate(self._workers):
            if worker.request is None:
                self._request_rollout(index, counters)
        index = self._next_worker
        started = perf_counter()
        try:
            rollout = self._poll(index)
        except WorkerLost as lost:
            self._restart(index, lost)
            return False
        finally:
            self.env_seconds += perf_counter() - started
        if rollout is None:
            return False
        if rollout.restore_failure:
            self.notices.append(
                f"Open episodes of actor {index} end here as truncated, and the resume is not exact: "
                f"{rollout.restore_failure}."
            )
        self._workers[index].state = rollout.state
        self._next_worker = (index + 1) % len(self._workers)
        self._request_rollout(index, counters)  # it collects the next while this one is learned from
        self.info_seen |= rollout.info_seen
        self._steps = rollout.steps
        self._steps.stream += index * self._config.streams_per_actor
        self._row_ends = rollout.row_ends
        self._consumed = 0
        first_env = index * self._config.envs_per_actor
        self._episodes = {
            step: dataclasses.replace(episode, stream=first_env + episode.stream)
            for step, episode in rollout.episodes.items()
        }
        return True

    def _poll(self, index: int) -> RolloutResult | None:
        worker = self._workers[index]
        reply: Ready | Failure | RolloutResult | None = worker.connection.poll(_POLL_SECONDS)
        if isinstance(reply, Failure):
            raise ActorFailure(reply.exception(f"actor {index}"))
        if isinstance(reply, Ready):
            self.notices.append(reply.notice)
            worker.is_starting = False
            return None
        return reply

    def _request_rollout(self, index: int, counters: Counters) -> None:
        worker = self._workers[index]
        versions = self._weights_by_version
        if not versions or counters.steps - max(versions) >= self._config.weights_every_steps:
            versions[counters.steps] = self._get_weights()
        worker.request = RolloutRequest(
            steps=self._config.request_steps,
            counters=dataclasses.replace(counters, steps=self._requested_steps),
            exploration_parameter=self._explorers[index].learned_parameter(),
        )
        worker.request_version = max(versions)
        self._requested_steps += self._config.request_steps
        in_use = [other.request_version for other in self._workers if other.request]
        self._weights_by_version = {version: versions[version] for version in in_use}
        self._send(worker)

    def _send(self, worker: _WorkerHandle, state: State | None = None, replay_actions: bool = False) -> None:
        """Sends an actor its outstanding request, with the weights if it lacks them."""
        assert worker.request
        has_weights = worker.loaded_version == worker.request_version
        weights = None if has_weights else self._weights_by_version[worker.request_version]
        request = dataclasses.replace(worker.request, weights=weights, state=state, replay_actions=replay_actions)
        replayed_steps = actions_to_repeat(state) if state and replay_actions else 0
        worker.connection.submit(request, silent_steps=replayed_steps or 0)
        worker.loaded_version = worker.request_version

    def _restart(self, index: int, lost: WorkerLost) -> None:
        worker = self._workers[index]
        max_restarts = self._config.max_restarts
        close_all([worker.connection], grace_seconds=0)
        if worker.restarts >= max_restarts:
            if isinstance(lost, WorkerTimeout):
                remedy = "Check the environment, and raise actor_timeout_seconds if a step can take that long."
            else:
                remedy = "Check the environment, and whether memory ran out."
            raise ActorFailure(
                ReliveError(
                    f"Actor {index} {lost}, and actor_restarts={max_restarts} allows no more replacements. "
                    f"{remedy} The run has been saved."
                )
            )
        worker.restarts += 1
        self.notices.append(
            f"Actor {index} {lost}, so it is replaced ({worker.restarts} of at most {max_restarts} times). "
            "Its open episodes end here as truncated, and the run no longer repeats exactly."
        )
        worker.connection = self._start_worker(index)
        worker.is_starting = True
        worker.loaded_version = -1
        self._send(worker, worker.state)

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        """Returns how much one environment explores, or without `env` the first actor's level with the mean ε."""
        if env is not None:
            index, actor_env = divmod(env, self._config.envs_per_actor)
            return self._explorers[index].level(counters, actor_env)
        levels = [explorer.level(counters) for explorer in self._explorers]
        epsilons = [level.epsilon for level in levels]
        if len(set(epsilons)) == 1:  # whose mean could differ by rounding
            return levels[0]
        return levels[0]._replace(epsilon=np.mean(epsilons).item())

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Returns each actor's ε, and its mean return since the last call."""
        diagnostics = {}
        for index, (worker, explorer) in enumerate(zip(self._workers, self._explorers, strict=True)):
            diagnostics[f"actor_{index}_return"] = worker.total_reward / worker.episodes if worker.episodes else np.nan
            diagnostics[f"actor_{index}_epsilon"] = explorer.level(counters).epsilon
            worker.total_reward = 0.0
            worker.episodes = 0
        return diagnostics

    def state_dict(self) -> State:
        """Returns the rollout in hand, and each actor's last state and outstanding request with its weights."""

        def worker_state(worker: _WorkerHandle) -> State:
            request = worker.request
            return {
                "request": request and {"clock": asdict(request.counters), "follows": request.exploration_parameter},
                "version": worker.request_version,
                "state": worker.state,
                "total_reward": worker.total_reward,
                "episodes": worker.episodes,
            }

        steps = self._steps
        rows = {name: column for name, column in asdict(steps).items() if name != "info"}
        return {
            "actors": {str(index): worker_state(worker) for index, worker in enumerate(self._workers)},
            "versions": {str(version): weights for version, weights in self._weights_by_version.items()},
            "rotation": [self._next_worker, self._requested_steps, self._consumed],
            "rows": rows | {"info": None if steps.info is None else json.dumps(steps.info.tolist())},
            "ends": self._row_ends,
            "episodes": [(step, json.dumps(asdict(episode))) for step, episode in self._episodes.items()],
            "info_seen": sorted(self.info_seen),
        }

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        """Restores the pool and sends the outstanding requests again. Returns why the resume is not exact, if known.

        Each actor restores its own episodes, and reports with its next rollout if it could not.
        """
        self._next_worker, self._requested_steps, self._consumed = state["rotation"]
        self._weights_by_version = {int(version): weights for version, weights in state["versions"].items()}
        infos = state["rows"]["info"] and np.fromiter(json.loads(state["rows"]["info"]), object)
        self._steps = Steps(**state["rows"] | {"info": infos})
        self._row_ends = state["ends"]
        self._episodes = {step: Episode(**json.loads(text)) for step, text in state["episodes"]}
        self.info_seen = set(state["info_seen"])
        for index, worker in enumerate(self._workers):
            saved = state["actors"][str(index)]
            worker.request_version = saved["version"]
            worker.state = saved["state"]
            worker.total_reward = saved["total_reward"]
            worker.episodes = saved["episodes"]
            if request := saved["request"]:
                worker.request = RolloutRequest(
                    steps=self._config.request_steps,
                    counters=Counters(**request["clock"]),
                    exploration_parameter=request["follows"],
                )
                self._send(worker, worker.state, replay_actions)
        return "" if replay_actions else "replay_on_resume is off"
