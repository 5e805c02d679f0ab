"""The process behind Window. It shows frames from standard input, until that ends or the window is closed."""

import json
import os
import signal
import sys
import threading
import time
from collections import deque
from typing import Any

import pygame

_SMALLEST_SIDE = 400  # pixels; a smaller picture is enlarged
_HEADLESS_DRIVERS = ("offscreen", "dummy", "evdev")


def main() -> None:
    """Prints "ready", or why there can be no window, and then shows frames."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which decides
    try:
        pygame.display.init()
        # With no screen SDL falls back to drawing in memory, which will do only if it was asked for.
        has_screen = pygame.display.get_driver() not in _HEADLESS_DRIVERS or "SDL_VIDEODRIVER" in os.environ
        answer = "ready" if has_screen else "there is no screen"
    except pygame.error as error:
        answer = f"there is no screen ({error})"
    print(answer, flush=True)
    if answer == "ready":
        waiting: deque[dict[str, Any]] = deque()
        reader = threading.Thread(target=_read, args=(waiting,), daemon=True)
        reader.start()
        _show(waiting, reader)
    pygame.quit()
    os._exit(0)  # the reader may be blocked on standard input, which an ordinary exit would trip over


def _read(waiting: deque[dict[str, Any]]) -> None:
    while (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        frame = json.loads(line)
        length = 3 * frame["size"][0] * frame["size"][1]
        if len(pixels := sys.stdin.buffer.read(length)) == length:
            waiting.append(frame | {"pixels": pixels})


def _show(waiting: deque[dict[str, Any]], reader: threading.Thread) -> None:
    shown = None
    while reader.is_alive():
        events = pygame.event.get()
        if any(map(_is_closing, events)):
            return
        before = shown
        while waiting and waiting[0]["at"] <= time.time():
            shown = waiting.popleft()
        if shown and (shown is not before or events):  # it may have been resized or uncovered
            _draw(shown)
        time.sleep(0.004)


def _is_closing(event: pygame.event.Event) -> bool:
    return event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE)


def _draw(frame: dict[str, Any]) -> None:
    surface = pygame.image.frombuffer(frame["pixels"], frame["size"], "RGB")
    zoom = max(1, _SMALLEST_SIDE // max(surface.get_size()))
    size = [zoom * side for side in surface.get_size()]
    screen = pygame.display.get_surface() or pygame.display.set_mode(size, pygame.RESIZABLE)
    rect = surface.get_rect().fit(screen.get_rect())
    screen.fill("black")
    screen.blit(pygame.transform.scale(surface, rect.size), rect)
    pygame.display.set_caption(frame["title"])
    pygame.display.flip()


if __name__ == "__main__":
    main()
