"""Atari games with the standard preprocessing, which ALE's vector environment does in C++ on a thread of its own."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from relive.core.errors import ReliveError, import_extra, suggestion
from relive.core.types import Array, Field
from relive.settings.base import Settings, setting

FRAME_SIZE = 84
SCREEN = (210, 160)
LIFE_LOST = "life_lost"  # the key in info
STEPS_PER_SEED = 4000  # a seeded reset loads the ROM again, which takes as long as 250 steps
_PREPROCESSED_KEY = "preprocessed_atari"  # in metadata, which a vector environment takes from its first copy
PLAIN_ATARI_ONLY = {"obs_type", "mode", "difficulty", "continuous", "continuous_action_threshold", "sound_obs"}
_FROM_THE_ID = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode")


class _Arguments(Settings):
    """The validated arguments of `make_atari`."""

    actions: tuple[int | str, ...] | None = setting(None, "")
    repeat_action_probability: float = setting(0.25, "", at_least=0, at_most=1)
    full_action_space: bool = setting(False, "")
    frameskip: int = setting(4, "", at_least=1, at_most=1000)
    noop_max: int = setting(30, "", at_least=0, at_most=10_000)
    fire_on_reset: bool = setting(True, "")
    grayscale: bool = setting(True, "")
    max_num_frames_per_episode: int = setting(108_000, "", at_least=1, below=2**31)
    max_episode_steps: int | None = setting(None, "", at_least=1)


def is_atari_spec(spec: Any) -> bool:
    """Returns whether `spec` is the EnvSpec of an ALE game."""
    return isinstance(spec, gym.envs.registration.EnvSpec) and spec.entry_point == "ale_py.env:AtariEnv"


def is_atari(env: Any) -> bool:
    """Returns whether `env` is a game from `make_atari`, wraps one, or is a vector environment of them."""
    return _PREPROCESSED_KEY in (getattr(getattr(env, "unwrapped", env), "metadata", None) or {})


def is_raw_screen(observation: Any, expected: tuple[Field, ...]) -> bool:
    """Returns whether `observation` looks like ALE's raw screen, where a preprocessed frame is expected."""
    return getattr(observation, "shape", ())[:2] == SCREEN and expected[0].shape[:2] == (FRAME_SIZE, FRAME_SIZE)


def registered_conflict(spec: Any) -> str:
    """Returns why the preprocessing cannot apply to an id that the user registered, or "" if it can."""
    asked = [*sorted(spec.kwargs.keys() & PLAIN_ATARI_ONLY)]
    asked += [name for name in ("max_episode_steps", "additional_wrappers") if getattr(spec, name)]
    return f"{spec.id} is registered with {asked[0]}" if asked else ""


def make_atari(
    env_id: Any,
    *,
    actions: Sequence[int | str] | None = None,
    repeat_action_probability: float | None = None,
    full_action_space: bool | None = None,
    frameskip: int = 4,
    noop_max: int = 30,
    fire_on_reset: bool = True,
    grayscale: bool = True,
    max_num_frames_per_episode: int | None = None,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
) -> gym.Env[Any, Any]:
    """Returns an Atari game as relive trains on it: one 84×84 frame a step, unclipped rewards, whole games.

    env_id: such as "ALE/Pong-v5" or "PongNoFrameskip-v4".
    actions: a subset of the game's actions, by name ("NOOP", "RIGHT") or number.
    repeat_action_probability: the probability of a sticky action. By default this is the id's own, and so are
        full_action_space and max_num_frames_per_episode.
    render_mode: "rgb_array" gives the whole screen in colour, by playing the game a second time.
    """
    import_extra("ale_py", "Atari", "atari")
    spec = gym.registry.get(env_id.removeprefix("ale_py:")) if isinstance(env_id, str) else env_id
    if spec is None or not is_atari_spec(spec):
        games = [name for name, known in gym.registry.items() if is_atari_spec(known)]
        raise ReliveError(f"{env_id} is no Atari id, as ALE/Pong-v5 is.{suggestion(str(env_id), games)}")
    if obstacle := registered_conflict(spec):
        raise ReliveError(f"The Atari preprocessing cannot apply, as {obstacle}. Use one of ALE's own ids.")
    if render_mode not in (None, "rgb_array"):
        raise ReliveError(
            f'render_mode must be "rgb_array" or None, not {render_mode!r}. `relive play` opens a window.'
        )
    given = locals()
    stated = {name: given[name] for name in _Arguments.describe() if given[name] is not None}
    own = {name: spec.kwargs[name] for name in _FROM_THE_ID if spec.kwargs.get(name) is not None}
    return AtariGame(spec, _Arguments(**own | stated), render_mode)


class AtariGame(gym.Env[Any, Any]):
    """One preprocessed Atari game. It has its own ALE vector environment of size 1, so it can be seeded alone."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], _PREPROCESSED_KEY: True}  # type: ignore[misc]

    def __init__(self, spec: Any, arguments: _Arguments, render_mode: str | None) -> None:
        self._arguments = arguments
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": 60 / arguments.frameskip}  # type: ignore[misc]
        self._max_steps = math.ceil(arguments.max_num_frames_per_episode / arguments.frameskip)
        self._max_steps = min(self._max_steps, arguments.max_episode_steps or self._max_steps)
        self.spec = dataclasses.replace(spec, max_episode_steps=self._max_steps)
        self._emulators = [self._emulator(spec.kwargs["game"], FRAME_SIZE, FRAME_SIZE, grayscale=arguments.grayscale)]
        if render_mode:
            self._emulators.append(self._emulator(spec.kwargs["game"], *SCREEN, grayscale=False))
        names = [action.name for action in self._emulators[0].ale.get_action_set()]
        self._action_indices = _chosen_actions(arguments.actions, names)
        self._names = [names[number] for number in self._action_indices]
        self.action_space = gym.spaces.Discrete(len(self._action_indices))
        self.observation_space = gym.spaces.Box(0, 255, self._emulators[0].single_observation_space.shape[1:], np.uint8)
        self._screen: Array | None = None
        self._lives = 0
        self._steps = 0
        self._is_stepping = False
        self._is_running = False

    def _emulator(self, game: str, height: int, width: int, grayscale: bool) -> Any:
        import ale_py
        from ale_py.vector_env import AtariVectorEnv

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        arguments = self._arguments
        # ALE's own reward clipping would lose the score, and its episodic_life restarts the whole game.
        return AtariVectorEnv(
            game,
            num_envs=1,
            num_threads=1,
            stack_num=1,
            reward_clipping=False,
            episodic_life=False,
            img_height=height,
            img_width=width,
            grayscale=grayscale,
            frameskip=arguments.frameskip,
            maxpool=arguments.frameskip > 1,
            noop_max=arguments.noop_max,
            use_fire_reset=arguments.fire_on_reset,
            full_action_space=arguments.full_action_space,
            repeat_action_probability=arguments.repeat_action_probability,
            max_num_frames_per_episode=arguments.max_num_frames_per_episode,
        )

    def preprocessed_spec(self, spec: Any) -> Any:
        """Returns `spec`, its own or a wrapper's, changed so that gymnasium.make gives the preprocessed game."""
        arguments = {name: getattr(self._arguments, name) for name in _Arguments.describe()}
        return dataclasses.replace(spec, entry_point="relive:make_atari", kwargs={"env_id": spec.id} | arguments)

    def get_action_meanings(self) -> list[str]:
        """Returns the name of each action, such as "NOOP" or "FIRE"."""
        return list(self._names)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts a new game, and returns its first frame and an info with `lives`."""
        if not self._emulators:
            raise ReliveError("The game is closed. Make a new one with relive.make_atari.")
        super().reset(seed=seed)
        self._receive()
        if self._screen is None or seed is not None:
            seed = int(self.np_random.integers(2**31 - 1))  # ALE takes 31 bits, and the emulators must agree
        results = [emulator.reset(seed=seed) for emulator in self._emulators]
        frame, info = results[0]
        self._screen = results[-1][0][0, 0]
        self._lives = int(info["lives"][0])
        self._steps = 0
        self._is_running = True
        return frame[0, 0], {"lives": self._lives}

    def start_step(self, action: Any) -> None:
        """Starts emulating a step in the background. `step`, with the same action, waits for the result."""
        if not self._is_running:
            raise ReliveError("The game is over, or has not begun. Call reset first.")
        if not (np.ndim(action) == 0 and np.asarray(action).item() in range(len(self._action_indices))):
            raise ReliveError(
                f"The action must be a whole number from 0 to {len(self._action_indices) - 1}, not {action!r}."
            )
        for emulator in self._emulators:
            emulator.send(np.array([self._action_indices[int(action)]]))
        self._is_stepping = True

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Plays `frameskip` frames. A lost life sets `info["life_lost"]`, and does not end the episode."""
        if not self._is_stepping:
            self.start_step(action)
        results = self._receive()
        frame, reward, terminated, truncated, info = results[0]
        self._screen = results[-1][0][0, 0]
        self._steps += 1
        lives = self._lives
        self._lives = int(info["lives"][0])
        ends = bool(terminated[0]), bool(truncated[0]) or self._steps >= self._max_steps
        self._is_running = not any(ends)
        return frame[0, 0], float(reward[0]), *ends, {"lives": self._lives, LIFE_LOST: self._lives < lives}

    def _receive(self) -> list[Any]:
        was_stepping = self._is_stepping
        self._is_stepping = False
        return [emulator.recv() for emulator in self._emulators] if was_stepping else []

    def render(self) -> Any:
        """Returns the whole screen in colour, [210, 160, 3], or None without a `render_mode`."""
        return self._screen if self.render_mode else None

    def close(self) -> None:
        """Waits for any step in progress, and releases the emulators."""
        self._receive()
        self._emulators = []
        self._is_running = False


def _chosen_actions(chosen: tuple[int | str, ...] | None, names: list[str]) -> list[int]:
    if chosen is None:
        return list(range(len(names)))
    known: dict[int | str, int] = {key: number for number, name in enumerate(names) for key in (number, name)}
    numbers = [known.get(one.strip().upper() if isinstance(one, str) else one, -1) for one in chosen]
    if not numbers or -1 in numbers or len(set(numbers)) < len(numbers):
        raise ReliveError(
            f"actions must name some of this game's actions, each once, not {list(chosen)}. It has {', '.join(names)}."
        )
    return numbers
