"""Renders the policy while it trains: in a window for `watch`, and as videos for `video_every_steps`."""

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from relive.builder.environments import training_source, validation_source
from relive.core.errors import ReliveError, as_setting
from relive.core.run_dir import RunFolder
from relive.core.seeds import derive_seed
from relive.envs.rendering.frames import natural_fps, render_frame, with_rendering
from relive.envs.rendering.window import Window
from relive.envs.vector import EnvBatch, open_env_batch, time_limit, unwrapped
from relive.evaluation.play_steps import PlayState, play_steps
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
    """Plays the greedy policy in separate environments, without changing what the training does."""

    def __init__(self, settings: RunSettings, compiled: "CompiledAgent", closing: contextlib.ExitStack) -> None:
        self._settings = settings
        self._compiled = compiled
        self._video_env: EnvBatch | None = None
        self._live: _LiveView | None = None
        with self._compiled.preserve_rng():
            self._policy = compiled.live_policy()
            if settings.video_every_steps:
                find_ffmpeg()
                self._video_env = _separate_environment(settings, "video_every_steps", closing)
            if settings.watch:
                env_batch = _separate_environment(settings, "watch", closing)
                window = Window(f"Leave watch out, and record videos instead: {as_setting('video_every_steps', 10000)}")
                closing.callback(window.close)
                self._live = _LiveView(window, env_batch, self._play(env_batch, "watch", None))

    def on_event(self, event: Event, folder: RunFolder) -> None:
        """Writes a video, or draws more frames in the window, if that is due."""
        env_batch = self._video_env
        period = self._settings.video_every_steps
        if env_batch and period and event.kind == "progress" and event.step % period == 0:
            with self._compiled.preserve_rng():
                pictures = (
                    render_frame(env_batch) for _ in self._play(env_batch, "video", self._settings.video_episodes)
                )
                write_video(folder.videos / f"step_{event.step}.mp4", pictures, natural_fps(env_batch))
        if self._live and self._live.needs_frames():
            with self._compiled.preserve_rng():
                self._live.add_frames(event.step)

    def _play(self, env_batch: EnvBatch, purpose: str, episodes: int | None) -> Iterator[PlayState]:
        """Yields the policy's steps. Every video has the same starts, so two differ only by what was learned."""
        cap = self._settings.validation_max_steps or time_limit(env_batch) or CAP_STEPS
        return play_steps(
            env_batch, self._policy._player(), derive_seed(self._settings.seed, purpose), cap=cap, episodes=episodes
        )


def _separate_environment(settings: RunSettings, purpose: str, closing: contextlib.ExitStack) -> EnvBatch:
    for source in (training_source(settings), validation_source(settings)):
        if source.is_instance:
            continue
        first = open_env_batch(source)
        second = open_env_batch(source)
        if unwrapped(first.envs[0]) is not unwrapped(second.envs[0]):  # a function may hand out the same one each time
            closing.callback(first.close)
            closing.callback(second.close)
            return with_rendering(source, first, closing)
    raise ReliveError(
        f"{purpose} needs an environment of its own, but there is only one, already made. "
        "Give env as an id, or as a function that makes a new one on each call."
    )


class _LiveView:
    """Keeps a window moving at the environment's own speed.

    Training pauses only at events, so each pause plays far enough ahead to last until the next. When drawing every
    step would cost too much, some are skipped.
    """

    def __init__(self, window: Window, env_batch: EnvBatch, played: Iterator[PlayState]) -> None:
        self._window = window
        self._env_batch = env_batch
        self._played = played
        self._step_seconds = 1 / natural_fps(env_batch)
        self._last_event = self._played_until = time.time()
        self._lead_seconds = 0.0  # how far ahead to play
        self._budget_seconds = 0.0  # the seconds that may be spent
        self._drawing_due = 0.0

    def needs_frames(self) -> bool:
        """Returns whether the window is running out of frames, and there is time to draw more."""
        now = time.time()
        gap = now - self._last_event
        self._last_event = now
        self._lead_seconds = min(LONGEST_LEAD_SECONDS, max(0.25, 1.5 * gap, self._lead_seconds - 0.1 * gap))
        self._budget_seconds = min(self._budget_seconds + WATCHING_SHARE * gap, WATCHING_SHARE * LONGEST_LEAD_SECONDS)
        return self._budget_seconds > 0 and self._played_until < now + self._lead_seconds and self._window.is_open

    def add_frames(self, training_step: int) -> None:
        """Plays ahead, and queues the frames for the window."""
        began = time.time()
        self._played_until = max(self._played_until, began)
        while self._played_until < began + self._lead_seconds and time.time() - began < self._budget_seconds:
            state = next(self._played)
            if self._played_until >= self._drawing_due:
                before = time.time()
                title = f"relive, trained for {training_step:,} steps: {state.caption}"
                self._window.show(render_frame(self._env_batch), title, self._played_until)
                pause = (time.time() - before) / _DRAWING_SHARE
                self._drawing_due = self._played_until + min(pause, LONGEST_LEAD_SECONDS)
            self._played_until += self._step_seconds
        self._last_event = time.time()
        self._budget_seconds -= self._last_event - began
