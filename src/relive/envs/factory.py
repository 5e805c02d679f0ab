"""Makes an environment from an id, a file, a class, a function or an instance, and applies its wrappers and task."""

import contextlib
import dataclasses
import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym

from relive.core import import_paths
from relive.core.errors import ReliveError, as_command, missing_extra, suggestion
from relive.envs.atari import PLAIN_ATARI_ONLY, is_atari_spec, make_atari, registered_conflict
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import Others, PettingZooAdapter, is_pettingzoo, registered_game
from relive.envs.provenance.file_access import report_env_made
from relive.envs.provenance.working_dir import HOME, anchored, is_other_folder, pin_working_dir, working_in
from relive.envs.registration import register_on_demand, with_minatar_fixes
from relive.envs.reward_machine.machine import automaton_of

_FORMS = "a Gymnasium id, module:Id, file.py:Name, a function or class that makes an environment, or an environment"
_EXTRAS = {"box2d": ("Box2D", "box2d"), "pygame": ("Rendering", "render"), "mujoco": ("MuJoCo", "mujoco")}


@dataclass(frozen=True)
class EnvSource:
    """Everything needed to make an environment. `setting` and `kwargs_setting` are its names in messages."""

    env: Any
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()
    setting: str = "env"
    kwargs_setting: str = "env_kwargs"
    atari: bool | None = None  # whether an Atari id is preprocessed; None: wherever that is possible
    others: Others | None = "policy"  # who controls a game's other players; None: chosen from its rewards
    task: Any = None
    registry: dict[str, bytes] = field(default_factory=dict, repr=False)  # the parent process's, pickled
    home: Path | None = field(default_factory=HOME.get)  # the folder that it works in; None: the working folder

    @property
    def is_atari_id(self) -> bool:
        """Whether `env` is the id of an Atari game."""
        return is_atari_spec(self._maker())

    def no_atari_preprocessing_reason(self) -> str:
        """Returns why Atari preprocessing is off by default for this source, or "" if it is on."""
        if self.wrappers:
            return "wrappers are given"
        others = self.kwargs.keys() & PLAIN_ATARI_ONLY
        return f"{self.kwargs_setting}.{min(others)} is set" if others else registered_conflict(self._maker())

    @property
    def is_instance(self) -> bool:
        """Whether `env` is already made. An instance cannot be copied or given arguments, and its owner closes it."""
        return _is_env(self._maker())

    def check_remakeable(self) -> None:
        """Raises if `env` is an instance, of which another process could not make its own."""
        if self.is_instance:
            raise ReliveError(
                f"{self.setting} is already made, and another process needs its own. "
                "Give its id, or a function that makes a new one on each call."
            )

    def portable(self) -> "EnvSource":
        """Returns a copy for another process, with absolute paths and the ids that the user's script registered."""
        self.check_remakeable()
        env = import_paths.anchored(self.env, Path.cwd()) if isinstance(self.env, str) else self.env
        task = None if self.task is None else automaton_of(self.task)
        return dataclasses.replace(self, env=env, task=task, registry=_pickled_registry())

    def arrive(self) -> None:
        """Registers the ids that `portable` carried. Call it in the other process before making anything."""
        for name, spec in self.registry.items():
            with contextlib.suppress(Exception):  # it may be one that this environment has no use for
                gym.registry[name] = cloudpickle.loads(spec)

    def make(self, **extra_kwargs: Any) -> Any:
        """Returns a new instance, built with the global random generators in the same state each time.

        Otherwise a layout sampled in `__init__` would make training, validation and evaluation three different tasks.
        """
        with PrivateGenerators():
            maker = self._maker()
        changes_folder = is_other_folder(self.home) and not self.is_instance
        wrappers = [_anchor_reference(Path.cwd(), wrapper) for wrapper in self.wrappers]
        task = anchored(self.task, Path.cwd()) if isinstance(self.task, str) else self.task
        with working_in(self.home if changes_folder else None), PrivateGenerators():
            env = self._make(maker, self.kwargs | extra_kwargs, wrappers=wrappers, task=task)
            if changes_folder:
                pin_working_dir(env)
        return env

    def _make(self, maker: Any, kwargs: dict[str, Any], wrappers: list[Any], task: Any) -> Any:
        makers = [maker]
        if _is_env(maker):
            if kwargs:
                raise ReliveError(
                    f"{self.setting} is already made, so {', '.join(kwargs)} cannot be passed to it. "
                    "Give its id, or a function that makes it."
                )
            env = maker
        elif is_atari_spec(maker) and (not self.no_atari_preprocessing_reason() if self.atari is None else self.atari):
            self._check_arguments(make_atari, {"env_id": maker} | kwargs)
            env = make_atari(maker, **kwargs)
        elif isinstance(maker, gym.envs.registration.EnvSpec):
            env = self._from_registry(maker, kwargs)
        else:
            self._check_arguments(maker, kwargs)
            with reporting_missing_extras():
                env = maker(**kwargs)
        try:
            _check_interface(env, self.setting)
            for wrapper in wrappers:
                _check_interface(wrapped := _wrap(env, wrapper, makers), "A wrapper")
                env = wrapped
            report_env_made(self.setting, makers, env)
            env = env if task is None else automaton_of(task).wrap(env)
            env = PettingZooAdapter(env, self.others) if is_pettingzoo(env) else env
        except BaseException:
            if not _is_env(maker):
                close_env(env)
            raise
        return env

    def _maker(self) -> Any:
        """Returns what `env` refers to: an EnvSpec, a callable or an instance."""
        env = os.fspath(self.env) if isinstance(self.env, os.PathLike) else self.env
        if env is None or (isinstance(env, str) and not env.strip()):
            raise ReliveError(f"Name an environment, as in `{as_command('train', 'CartPole-v1')}`. It may be {_FORMS}.")
        maker = _anchor_reference(Path.cwd(), env) if self.home else env
        with working_in(self.home):  # its file may read others as it is imported
            maker = _find(maker, self.setting) if isinstance(maker, str) else maker
        if not (_is_env(maker) or callable(maker) or isinstance(maker, gym.envs.registration.EnvSpec)):
            raise ReliveError(f"{self.setting} must be {_FORMS}, not {type(maker).__name__}.")
        return maker

    def _from_registry(self, spec: Any, kwargs: dict[str, Any]) -> Any:
        with reporting_missing_extras(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*pkg_resources is deprecated")
            warnings.filterwarnings("ignore", ".*MinAtar/.* is out of date")  # v0 has all actions, as in the paper
            creator = spec.entry_point
            if isinstance(creator, str):
                creator = gym.envs.registration.load_env_creator(creator)
            own_kwargs = {name: value for name, value in kwargs.items() if name != "max_episode_steps"}
            self._check_arguments(creator, spec.kwargs | own_kwargs)
            # Gymnasium's checker is slow and warns vaguely; relive checks what matters on every step.
            with _reporting_bad_arguments(spec.id, kwargs, self.kwargs_setting):
                env = gym.make(spec.id if spec.id in gym.registry else spec, disable_env_checker=True, **kwargs)
        return with_minatar_fixes(env)

    def _check_arguments(self, maker: Callable[..., Any], kwargs: dict[str, Any]) -> None:
        _check_call(maker, (), kwargs, remedy=f"Set its arguments as {self.kwargs_setting}.NAME=VALUE.")


OLD_RESET = (
    "That is the old Gym interface. Write `def reset(self, *, seed=None, options=None)`, "
    "call `super().reset(seed=seed)` in it, and return `(observation, info)`."
)
OLD_STEP = (
    "The environment's step does not return five values. The old Gym interface had four: "
    "return `(observation, reward, terminated, truncated, info)`, with truncated true only at a time limit."
)


@contextlib.contextmanager
def reporting_missing_extras() -> Iterator[None]:
    """A context that turns Gymnasium's missing-dependency error into one that names the extra to install."""
    try:
        yield
    except gym.error.DependencyNotInstalled as error:
        for word, (purpose, extra) in _EXTRAS.items():
            if word in str(error).lower():
                raise missing_extra(purpose, extra) from error
        raise ReliveError(str(error)) from error


def _pickled_registry() -> dict[str, bytes]:
    specs = {}
    for name, spec in gym.registry.items():
        with contextlib.suppress(Exception):
            entry: Any = spec.entry_point
            is_in_script = isinstance(entry, str) and entry.startswith("__main__:")
            entry = gym.envs.registration.load_env_creator(entry) if is_in_script else entry
            specs[name] = cloudpickle.dumps(dataclasses.replace(spec, entry_point=entry))
    return specs


def close_env(env: Any) -> None:
    """Closes `env`, if it has a `close` method."""
    getattr(env, "close", lambda: None)()


def raising_modules(error: BaseException) -> list[str]:
    """Returns the modules that an exception and its causes passed through, ending with the first to raise."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return modules + raising_modules(error.__cause__) if error.__cause__ else modules


@contextlib.contextmanager
def _reporting_bad_arguments(name: str, kwargs: dict[str, Any], setting: str) -> Iterator[None]:
    """A context that reports Gymnasium's error as a mistake in `setting`, if none of the user's code ran."""
    try:
        yield
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        packages = {module.partition(".")[0] for module in raising_modules(error)}
        if not kwargs or "gymnasium" not in packages or packages - {"relive", "gymnasium", "numpy"}:
            raise
        given = ", ".join(f"{key}={value!r}" for key, value in kwargs.items())
        raise ReliveError(f"{name} refused {given} ({type(error).__name__}: {error}). Check {setting}.") from error


def _check_interface(env: Any, origin: str) -> None:
    if hasattr(env, "env_method") and hasattr(env, "step_wait"):
        raise ReliveError(
            "This is a Stable-Baselines3 VecEnv. Pass the function that makes one Gymnasium environment, "
            "with envs=N for several, or a gymnasium.vector environment."
        )
    if missing := [name for name in ("observation_space", "action_space", "reset", "step") if not hasattr(env, name)]:
        raise ReliveError(
            f"{origin} gave a {type(env).__name__}, which has no {' or '.join(missing)}. "
            "A Gymnasium environment has observation_space, action_space, reset and step."
        )
    _check_call(getattr(env, "unwrapped", env).reset, (), {"seed": 0}, remedy=OLD_RESET)


def _is_env(thing: Any) -> bool:
    return not inspect.isclass(thing) and hasattr(thing, "reset") and hasattr(thing, "step")


def _find(name: str, setting: str) -> Any:
    """Returns the registry's entry for an id, or the object that `name` refers to."""
    if name == import_paths.UNNAMED:
        raise import_paths.passed_in_python(setting)
    if name.endswith((".py", ":")):
        raise ReliveError(f"Add the name of the environment's class or function, as in {name.rstrip(':')}:MyEnv.")
    place, env_id = import_paths.split(name)
    if place:
        module = import_paths.load_place(place)  # importing it may register the id
        if hasattr(module, env_id.partition(".")[0]) or (env_id.isidentifier() and not _versions(env_id)):
            return import_paths.load(name, setting)
    if env_id not in gym.registry and not _versions(env_id):
        register_on_demand(env_id)
    if env_id in gym.registry:
        return gym.registry[env_id]
    if game := registered_game(env_id):
        return game
    versions = _versions(env_id)
    if versions and gym.envs.registration.parse_env_id(env_id)[2] is None:
        return gym.registry[versions[-1]]
    nearest = f" Use {versions[-1]}." if versions else suggestion(env_id, gym.registry)
    raise ReliveError(
        f"There is no environment {env_id}.{nearest} "
        "Name another package's environment as module:Id, and your own as file.py:Name."
    )


def _versions(env_id: str) -> list[str]:
    stem = env_id.rpartition("-v")[0] or env_id
    specs = [spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == stem]
    return [spec.id for spec in sorted(specs, key=lambda spec: spec.version or 0)]


def _anchor_reference(folder: Path, code: Any) -> Any:
    """Returns a file.py:Name reference, or a wrapper's table, with its path made absolute from `folder`."""
    if isinstance(code, dict) and "name" in code:
        return code | {"name": _anchor_reference(folder, code["name"])}
    return import_paths.anchored(code, folder) if isinstance(code, str) else code


def _wrap(env: Any, wrapper: Any, makers: list[Any]) -> Any:
    """Returns `env` inside `wrapper`, and appends the wrapper's class or function to `makers`."""
    kwargs = dict(wrapper) if isinstance(wrapper, dict) else {"name": wrapper}
    maker = kwargs.pop("name", None)
    if isinstance(maker, str) and ":" not in maker and maker != import_paths.UNNAMED:
        is_vector = isinstance(env, gym.vector.VectorEnv)
        maker = f"gymnasium.wrappers{'.vector' if is_vector else ''}:{maker}"
    maker = import_paths.resolve(maker, "wrappers")
    if not callable(maker):
        raise ReliveError(
            f"{wrapper!r} is not a wrapper. Give a name in gymnasium.wrappers, file.py:Name, "
            'or a table such as {name = "TimeLimit", max_episode_steps = 200}.'
        )
    makers.append(maker)
    _check_call(maker, (env,), kwargs, remedy="Put a wrapper's arguments in its table, beside its name.")
    with (
        reporting_missing_extras(),
        _reporting_bad_arguments(getattr(maker, "__name__", "A wrapper"), kwargs, "wrappers"),
    ):
        return maker(env, **kwargs)


def _check_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], remedy: str) -> None:
    """Raises if the arguments do not fit the signature, so that a TypeError in the user's code stays distinct."""
    called = function.__init__ if inspect.isclass(function) else function
    try:
        # object.__init__ claims to take anything, and takes nothing.
        signature = inspect.signature((lambda self: None) if called is object.__init__ else called)
    except (TypeError, ValueError):
        return
    try:
        self_argument = [None] if inspect.isclass(function) else []
        signature.bind(*self_argument, *args, **kwargs)
    except TypeError as error:
        takes = ", ".join(name for name in signature.parameters if name != "self") or "no arguments"
        name = getattr(function, "__name__", type(function).__name__)
        raise ReliveError(
            f"{name} {error}; it takes {takes}. {remedy}".replace(" missing a ", " is missing a ")
        ) from None
