"""Shows or records the policy while it trains."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from relive.builder.environments import training_source, validation_source
from relive.core.errors import ReliveError
from relive.core.run_dir import RunFolder
from relive.core.seeds import derive_seed
from relive.envs.rendering.frames import natural_fps, picture, with_pictures
from relive.envs.rendering.window import Window
from relive.envs.vector import EnvBatch, innermost, open_env_batch, time_limit
from relive.evaluation.play_steps import PlayState, scenes
from relive.reporting.video import find_ffmpeg, write_video
from relive.training.events import Event
from relive.training.settings import RunSettings

if TYPE_CHECKING:
    from relive.training.compiled_agent import CompiledAgent

CAP_STEPS = 1000  # for an environment that declares no time limit
WATCHING_SHARE = 0.1  # of the wall time
_DRAWING_SHARE = 0.07  # the rest is for the steps themselves
LONGEST_LEAD_SECONDS = 2.0


class RenderMonitor:
    """Plays the greedy policy in environments of its own, and leaves no trace on the training."""

    def __init__(self, settings: RunSettings, compiled: "CompiledAgent", closing: contextlib.ExitStack) -> None:
        self._settings, self._compiled = settings, compiled
        self._filmed: EnvBatch | None = None
        self._live: _LiveView | None = None
        with self._compiled.preserve_rng():
            self._policy = compiled.live_policy()
            if settings.video_every_steps:
                find_ffmpeg()
                self._filmed = _own_environment(settings, "video_every_steps", closing)
            if settings.watch:
                env_batch = _own_environment(settings, "watch", closing)
                window = Window("Leave watch out, and record videos instead: --set video_every_steps=10000")
                closing.callback(window.close)
                self._live = _LiveView(window, env_batch, self._scenes(env_batch, "watch", None))

    def see(self, event: Event, folder: RunFolder) -> None:
        env_batch, period = self._filmed, self._settings.video_every_steps
        if env_batch and period and event.kind == "progress" and event.step % period == 0:
            with self._compiled.preserve_rng():
                pictures = (picture(env_batch) for _ in self._scenes(env_batch, "video", self._settings.video_episodes))
                write_video(folder.videos / f"step_{event.step}.mp4", pictures, natural_fps(env_batch))
        if self._live and self._live.is_hungry():
            with self._compiled.preserve_rng():
                self._live.feed(event.step)

    def _scenes(self, env_batch: EnvBatch, purpose: str, episodes: int | None) -> Iterator[PlayState]:
        """Every video has the same starts, so what differs between two is what was learned."""
        cap = self._settings.validation_max_steps or time_limit(env_batch) or CAP_STEPS
        return scenes(env_batch, self._policy._player(), derive_seed(self._settings.seed, purpose), cap, episodes)


def _own_environment(settings: RunSettings, purpose: str, closing: contextlib.ExitStack) -> EnvBatch:
    for source in (training_source(settings), validation_source(settings)):
        if source.is_instance:
            continue
        first, second = open_env_batch(source), open_env_batch(source)
        if innermost(first.envs[0]) is not innermost(second.envs[0]):  # a function may hand out the same one each time
            closing.callback(first.close)
            closing.callback(second.close)
            return with_pictures(source, first, closing)
    raise ReliveError(
        f"{purpose} needs an environment of its own, but there is only one, already made. "
        "Give env as an id, or as a function that makes a new one on each call."
    )


class _LiveView:
    """Training pauses only at events, so each pause plays far enough ahead to keep the window moving until the next.

    Play keeps the environment's own speed. When drawing every step would cost too much, some are not drawn.
    """

    def __init__(self, window: Window, env_batch: EnvBatch, played: Iterator[PlayState]) -> None:
        self._window, self._env_batch, self._played = window, env_batch, played
        self._step_seconds = 1 / natural_fps(env_batch)
        self._last_event = self._played_until = time.time()
        self._lead = 0.0  # how far ahead to play
        self._credit = 0.0  # the seconds that may be spent
        self._drawing_due = 0.0

    def is_hungry(self) -> bool:
        now = time.time()
        gap, self._last_event = now - self._last_event, now
        self._lead = min(LONGEST_LEAD_SECONDS, max(0.25, 1.5 * gap, self._lead - 0.1 * gap))
        self._credit = min(self._credit + WATCHING_SHARE * gap, WATCHING_SHARE * LONGEST_LEAD_SECONDS)
        return self._credit > 0 and self._played_until < now + self._lead and self._window.is_open

    def feed(self, training_step: int) -> None:
        began = time.time()
        self._played_until = max(self._played_until, began)
        while self._played_until < began + self._lead and time.time() - began < self._credit:
            scene = next(self._played)
            if self._played_until >= self._drawing_due:
                before = time.time()
                title = f"relive, trained for {training_step:,} steps: {scene.caption}"
                self._window.show(picture(self._env_batch), title, self._played_until)
                pause = (time.time() - before) / _DRAWING_SHARE
                self._drawing_due = self._played_until + min(pause, LONGEST_LEAD_SECONDS)
            self._played_until += self._step_seconds
        self._last_event = time.time()
        self._credit -= self._last_event - began
