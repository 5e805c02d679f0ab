"""Renders a saved policy's episodes, in a window or as a video."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from relive.builder.config import Given
from relive.core.output_paths import output_path
from relive.envs.rendering.frames import natural_fps, render_frame
from relive.envs.rendering.window import Window
from relive.envs.vector import EnvBatch
from relive.evaluation.play_steps import PlayState, play_steps
from relive.evaluation.session import episodes_seed, open_session
from relive.reporting.video import SUFFIXES, write_video
from relive.settings.base import Settings, setting

WINDOW_EPISODES = 5
VIDEO_EPISODES = 1


class PlaySettings(Settings):
    """The checked arguments of `relive play`."""

    episodes: int | None = setting(None, "How many episodes to show.", at_least=1)
    episode: int | None = setting(None, "The number of the first to show, from 1.", at_least=1)
    seed: int = setting(0, "The same seed gives the episodes that it gives an evaluation.", at_least=0)
    fps: float | None = setting(None, "Steps shown each second.", at_least=0.01, at_most=10_000)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


@dataclass(frozen=True)
class PlayResult:
    """What was shown."""

    endings: list[PlayState]  # of the episodes that were shown to their end
    fps: float
    max_steps: int
    was_closed: bool  # the user closed the window before the end


def play_policy(
    run: str, env: Any, options: PlaySettings, *, which: str | int, video: str | None, given: Given
) -> PlayResult:
    """Shows greedy episodes in a window, or writes them to `video`."""
    with open_session(run, env, which, max_steps=options.max_steps, given=given, rendered=True) as session:
        env_batch = session.env_batch
        fps = options.fps or natural_fps(session.env_batch)
        episodes = options.episodes or (VIDEO_EPISODES if video or options.episode else WINDOW_EPISODES)
        endings = []

        def played() -> Iterator[PlayState]:
            player, seed = session.policy._player(), episodes_seed(options.seed)
            for state in play_steps(
                env_batch, player, seed, cap=session.cap, episodes=episodes, first=options.episode or 1
            ):
                if state.is_last:
                    endings.append(state)
                yield state

        if video is None:
            _show_in_window(played(), env_batch, fps)
        else:
            write_video(output_path(video, "--video", *SUFFIXES), (render_frame(env_batch) for _ in played()), fps)
    return PlayResult(endings, fps, max_steps=session.cap, was_closed=len(endings) < episodes)


def _show_in_window(played: Iterable[PlayState], env_batch: EnvBatch, fps: float) -> None:
    with contextlib.closing(Window("Write a video instead: add --video play.mp4")) as window:
        due = time.time()
        for state in played:
            pixels = render_frame(env_batch)
            _wait(window, due)
            if not window.is_open:
                return
            window.show(pixels, f"relive: {state.caption}", due)
            due = max(due + 1 / fps, time.time())  # after a delay, do not rush to catch up
        _wait(window, due)


def _wait(window: Window, until: float) -> None:
    while window.is_open and (seconds := until - time.time()) > 0:
        time.sleep(min(seconds, 0.1))
