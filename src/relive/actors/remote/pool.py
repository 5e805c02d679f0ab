"""Actors in other processes, as one actor for the loop.

Each has one request outstanding, and their deliveries are taken in a fixed rotation. So what is learned does not
depend on who was quicker, and no queue can grow.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, ActorFailure, failures_unwrapped
from relive.actors.episode_record import actions_to_repeat
from relive.actors.remote.connection import Failure, WorkerConnection, WorkerLost, close_all
from relive.actors.remote.worker import RolloutRequest, RolloutResult
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import Arrays, Episode, State, Steps
from relive.exploration.base import ExplorationLevel, Explorer

_PATIENCE_SECONDS = 0.1  # so that Ctrl-C is heard


@dataclass(frozen=True)
class PoolConfig:
    envs: int  # of each actor
    streams: int  # likewise
    request_steps: int
    weights_every_steps: int
    restarts: int


@dataclass
class _WorkerHandle:
    """What the learner knows of one actor."""

    link: WorkerConnection
    is_starting: bool = True
    has_version: int = -1  # of the weights
    request: RolloutRequest | None = None  # outstanding, less its weights
    version: int = -1  # that the request goes with
    state: State | None = None  # at its last delivery
    restarts: int = 0
    total_reward: float = 0.0  # of its episodes since the logs last asked
    episodes: int = 0


class ActorPool(Actor):
    def __init__(
        self,
        start: Callable[[int], WorkerConnection],
        explorers: Sequence[Explorer],
        weights: Callable[[], Arrays],
        terms: PoolConfig,
        nothing: Steps,
    ) -> None:
        """`explorers` are the learner's twins of the actors' own, which only say how far each explores."""
        super().__init__()
        self._start, self._explorers, self._weights, self._terms = start, explorers, weights, terms
        self._nothing, self._posts = nothing, list[_WorkerHandle]()
        self._versions: dict[int, Arrays] = {}  # of the weights that requests go with, by the step they are from
        self._turn = self._planned_steps = 0
        # The delivery that is being handed out: its rows, and how many of its steps have gone.
        self._steps, self._ends, self._episodes, self._handed = nothing, list[int](), dict[int, Episode](), 0

    def launch(self) -> None:
        self._posts += (_WorkerHandle(self._start(number)) for number in range(len(self._explorers)))

    def wait_until_started(self) -> None:
        """So that what cannot work in another process is told before a folder is made."""
        for number, post in enumerate(self._posts):
            try:
                with failures_unwrapped():
                    while post.is_starting:
                        self._poll(number)
            except WorkerLost as lost:
                raise ReliveError(f"Actor {number} {lost} as it started.") from None

    def close(self) -> None:
        close_all([post.link for post in self._posts])

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        if self._handed == len(self._ends) and not self._receive(counters):
            return self._nothing, None
        first, last = self._handed, min(self._handed + limit, len(self._ends))
        ending = next(iter(self._episodes), last)
        episode = self._episodes.pop(ending) if ending < last else None
        self._handed = ending + 1 if episode else last
        counters.steps += self._handed - first
        if episode:
            post = self._posts[episode.stream // self._terms.envs]
            post.total_reward, post.episodes = post.total_reward + episode.total_reward, post.episodes + 1
            counters.episodes += 1
        return self._steps.part(self._ends[first - 1] if first else 0, self._ends[self._handed - 1]), episode

    def _receive(self, counters: Counters) -> bool:
        for number, post in enumerate(self._posts):
            if post.request is None:
                self._ask(number, counters)
        number, started = self._turn, perf_counter()
        try:
            rollout: RolloutResult | None = self._poll(number)
        except WorkerLost as lost:
            self._replace(number, lost)
            return False
        finally:
            self.env_seconds += perf_counter() - started
        if rollout is None:
            return False
        if rollout.failure:
            self.notices.append(
                f"Open episodes of actor {number} end here as truncated, and the resume is not exact: "
                f"{rollout.failure}."
            )
        self._posts[number].state, self._turn = rollout.state, (number + 1) % len(self._posts)
        self._ask(number, counters)  # it collects while this delivery is learned from
        self.info_seen |= rollout.info_seen
        self._steps, self._ends, self._handed = rollout.steps, rollout.ends, 0
        self._steps.stream += number * self._terms.streams
        first_env = number * self._terms.envs
        self._episodes = {
            step: dataclasses.replace(one, stream=first_env + one.stream) for step, one in rollout.episodes.items()
        }
        return True

    def _poll(self, number: int) -> RolloutResult | None:
        post = self._posts[number]
        reply = post.link.poll(_PATIENCE_SECONDS)
        if isinstance(reply, Failure):
            raise ActorFailure(reply.exception(f"actor {number}"))
        if isinstance(reply, str):
            self.notices.append(reply)
            post.is_starting, reply = False, None
        rollout: RolloutResult | None = reply
        return rollout

    def _ask(self, number: int, counters: Counters) -> None:
        post, terms = self._posts[number], self._terms
        if not self._versions or counters.steps - max(self._versions) >= terms.weights_every_steps:
            self._versions[counters.steps] = self._weights()
        then = dataclasses.replace(counters, steps=self._planned_steps)
        post.request = RolloutRequest(terms.request_steps, then, None, self._explorers[number].follows())
        post.version = max(self._versions)
        self._planned_steps += terms.request_steps
        self._versions = {one.version: self._versions[one.version] for one in self._posts if one.request}
        self._send(post)

    def _send(self, post: _WorkerHandle, state: State | None = None, replay_actions: bool = False) -> None:
        assert post.request
        weights = None if post.has_version == post.version else self._versions[post.version]
        request = dataclasses.replace(post.request, weights=weights, state=state, replay_actions=replay_actions)
        post.link.submit(request, silent_steps=(actions_to_repeat(state) or 0) if state and replay_actions else 0)
        post.has_version = post.version

    def _replace(self, number: int, lost: WorkerLost) -> None:
        post, most = self._posts[number], self._terms.restarts
        close_all([post.link], grace_seconds=0)
        if post.restarts >= most:
            remedy = "actor_timeout_seconds, if a step can take that long" if "sign of life" in str(lost) else "memory"
            raise ActorFailure(
                ReliveError(
                    f"Actor {number} {lost}, and actor_restarts={most} allows no more replacements. "
                    f"Look to the environment, and to {remedy}. The run has been saved."
                )
            )
        post.restarts += 1
        self.notices.append(
            f"Actor {number} {lost}, so it is replaced ({post.restarts} of at most {most} times). "
            "Its open episodes end here as truncated, and the run no longer repeats exactly."
        )
        post.link, post.is_starting, post.has_version = self._start(number), True, -1
        self._send(post, post.state)

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        if env is not None:
            return self._explorers[env // self._terms.envs].level(counters, env % self._terms.envs)
        levels = [explorer.level(counters) for explorer in self._explorers]
        epsilons = {level.epsilon for level in levels}
        return (
            levels[0]._replace(epsilon=np.mean([one.epsilon for one in levels]).item())
            if len(epsilons) > 1
            else levels[0]
        )

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        diagnostics = {}
        for number, (post, explorer) in enumerate(zip(self._posts, self._explorers, strict=True)):
            diagnostics[f"actor_{number}_return"] = post.total_reward / post.episodes if post.episodes else np.nan
            diagnostics[f"actor_{number}_epsilon"] = explorer.level(counters).epsilon
            post.total_reward, post.episodes = 0.0, 0
        return diagnostics

    def state_dict(self) -> State:
        def post_state(post: _WorkerHandle) -> State:
            asked = post.request and {"clock": asdict(post.request.counters), "follows": post.request.follows}
            scores = {"total_reward": post.total_reward, "episodes": post.episodes}
            return {"request": asked, "version": post.version, "state": post.state} | scores

        steps = self._steps
        rows = {name: part for name, part in asdict(steps).items() if name != "info"}
        return {
            "actors": {str(number): post_state(post) for number, post in enumerate(self._posts)},
            "versions": {str(step): weights for step, weights in self._versions.items()},
            "rotation": [self._turn, self._planned_steps, self._handed],
            "rows": rows | {"info": None if steps.info is None else json.dumps(steps.info.tolist())},
            "ends": self._ends,
            "episodes": [(step, json.dumps(asdict(episode))) for step, episode in self._episodes.items()],
            "info_seen": sorted(self.info_seen),
        }

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        """Each actor brings its own episodes back, and says so with its next delivery if it could not."""
        self._turn, self._planned_steps, self._handed = state["rotation"]
        self._versions = {int(step): weights for step, weights in state["versions"].items()}
        infos = state["rows"]["info"] and np.fromiter(json.loads(state["rows"]["info"]), object)
        self._steps, self._ends = Steps(**state["rows"] | {"info": infos}), state["ends"]
        self._episodes = {step: Episode(**json.loads(text)) for step, text in state["episodes"]}
        self.info_seen = set(state["info_seen"])
        for number, post in enumerate(self._posts):
            saved = state["actors"][str(number)]
            post.version, post.state = saved["version"], saved["state"]
            post.total_reward, post.episodes = saved["total_reward"], saved["episodes"]
            if asked := saved["request"]:
                post.request = RolloutRequest(
                    self._terms.request_steps, Counters(**asked["clock"]), None, asked["follows"]
                )
                self._send(post, post.state, replay_actions)
        return "" if replay_actions else "replay_on_resume is off"
