"""A saved model as a Gymnasium environment. It needs no torch, and runs none of the user's network code."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np

from relive.agents.auxiliary.files import ModelFile, model_outputs
from relive.core.errors import ReliveError, as_command, for_interface
from relive.core.observation_spec import ACTION, MASK, MASK_KEY
from relive.core.types import NEGLIGIBLE_CHANCE, Array, Arrays, Field, nest
from relive.engine.runtime import bind, open_session
from relive.envs.actions.masks import Masks
from relive.envs.factory import EnvSource
from relive.envs.single import SingleEnv
from relive.envs.spaces import SpaceWriter, check_playable
from relive.envs.vector import open_env_batch, time_limit
from relive.policy.preprocessing import ObservationPreprocessor
from relive.settings.base import Settings, setting

_DEFAULT_TIME_LIMIT = 1000


class _Options(Settings):
    """The valid range of each of Simulated's arguments."""

    observations: Literal["free", "one_step"] = setting("free", "")
    rewards: Literal["predicted", "real"] = setting("predicted", "")
    margin: float | None = setting(0.05, "", at_least=0)
    max_steps: int | None = setting(None, "", at_least=1)
    env_kwargs: dict[str, Any] = setting({}, "")


class Simulated(gym.Env[Any, Any]):
    """A learned dynamics model as an environment. Its id is relive/Simulated-v0.

    model: a file that `train_model` wrote, or a run that learned a model.
    observations: "free" feeds the model its own predictions. "one_step" predicts each from the real one before.
    rewards: "predicted" or "real".
    env, env_kwargs: the real environment, which "one_step" and "real" need. It then says when episodes end, too.
        Without it, episodes begin at first observations that the model has kept.
    margin: running free, an episode ends this share of an element's range beyond what the model has seen. It then pays
        for all its remaining steps at the lowest reward seen, if that is negative. None never ends it.
    max_steps: the time limit; by default the real one's.
    """

    def __init__(
        self,
        model: Any,
        env: Any = None,
        *,
        observations: str = "free",
        rewards: str = "predicted",
        env_kwargs: dict[str, Any] | None = None,
        margin: float | None = 0.05,
        max_steps: int | None = None,
    ) -> None:
        stated: dict[str, Any] = {"observations": observations, "rewards": rewards, "env_kwargs": env_kwargs or {}}
        self._options = options = _Options(margin=margin, max_steps=max_steps, **stated)
        self._file = file = ModelFile.read(model, "model")
        self._obs_spec = obs_spec = file.spaces.obs_spec
        self._uses_real_env = options.observations == "one_step" or options.rewards == "real"
        _check_usable(file, str(model), options, env is not None)
        self.observation_space = file.spaces.observation_space
        self.action_space = file.spaces.action_space
        self._env_batch = None if env is None else open_env_batch(EnvSource(env, options.env_kwargs))
        if self._env_batch:
            check_playable(self._env_batch.spaces, obs_spec.given, file.spaces.actions, f"the model {model}")
            self.observation_space = self._env_batch.spaces.observation_space
            self._real = SingleEnv(self._env_batch)
            self._masks = Masks(self._env_batch)
        known_limit = (self._env_batch and time_limit(self._env_batch)) or file.data_range.time_limit
        self._limit = options.max_steps or known_limit or _DEFAULT_TIME_LIMIT

        self._preprocessor = ObservationPreprocessor(obs_spec)
        self._writer = SpaceWriter(file.spaces.actions.fields, "action")
        self._model_input, self._row = (
            {field.name: field.zeros(1) for field in fields} for fields in (obs_spec.seen, obs_spec.stored)
        )
        self._action = file.spaces.actions.stored_field.zeros(1)
        self._outputs = model_outputs(obs_spec, 1)
        arrays = {f"input/{name}": array for name, array in (self._model_input | {ACTION: self._action}).items()}
        arrays |= {f"weight/{name}": array for name, array in file.weights.items()}
        self._predict = bind(open_session(file.graph, batch=1), arrays, self._outputs)
        self._data_bounds = {}
        for name, lowest in file.data_range.low.items():
            if options.margin is not None and lowest.ndim < 2:  # some pixel of a predicted image is always a little out
                low = lowest.astype(float)
                high = file.data_range.high[name].astype(float)
                room = options.margin * (high - low) + 1e-5 * np.abs(high)
                self._data_bounds[name] = (low - room, high + room)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts an episode from the real environment's first observation, or from one that the model stored."""
        super().reset(seed=seed)
        self._steps = 0
        if self._env_batch:
            self._store_real(self._real.reset(int(self.np_random.integers(2**31))), self._env_batch.start_info(0))
        else:
            starts = self._file.data_range.starts
            chosen = self.np_random.integers(len(next(iter(starts.values()))))
            for name, array in self._row.items():
                array[0] = starts[name][chosen]
        self._preprocessor.see(self._row, 0, None, self._model_input, 0)
        return self._observation_and_info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Returns the model's prediction of the step, with whichever parts were asked to be real."""
        self._action[0] = self._stored_action(action)
        self._predict()
        self._steps += 1
        for field in self._obs_spec.stored:
            self._row[field.name][0] = self._sample(field, self._outputs[f"next/{field.name}"][0])
        observation, info = self._observation_and_info()
        lowest, highest = self._file.data_range.rewards.tolist()
        reward = min(max(self._outputs["reward"].item(), lowest), highest)
        truncated = self._steps >= self._limit
        terminated = bool(self._outputs["ending"].item() > self._uniform_thresholds(()))
        if self._uses_real_env:
            real, real_reward, terminated, is_cut, real_info = self._real.step(action)
            reward = real_reward if self._options.rewards == "real" else reward
            truncated = truncated or is_cut
            predicted = {name: array.copy() for name, array in self._row.items()}
            self._store_real(real, real_info)
            info = real_info | ({MASK_KEY: self._row[MASK][0].copy()} if self._obs_spec.masked else {})
            self._row |= predicted if self._options.observations == "free" else {}
        elif not terminated and self._is_out_of_range():
            reward = reward + min(0.0, lowest) * (self._limit - self._steps)
            terminated = True
            info["left_model"] = True
        self._preprocessor.see(self._row, 0, self._action[0], self._model_input, 0)
        return observation, reward, terminated, truncated, info

    def _stored_action(self, action: Any) -> Any:
        actions = self._file.spaces.actions
        written = {field.name: field.zeros(1) for field in actions.fields}
        self._writer.write(action, written, 0)
        return actions.encode(written)[0]

    def _uniform_thresholds(self, shape: tuple[int, ...]) -> Array:
        limits: Array = np.clip(self.np_random.random(shape), NEGLIGIBLE_CHANCE, 1 - NEGLIGIBLE_CHANCE)
        return limits

    def _sample(self, field: Field, expected: Array) -> Array:
        """Returns a field's next value: drawn from the predicted probabilities, or clipped to its bounds."""
        if field.counts:
            likely = expected * (expected >= NEGLIGIBLE_CHANCE * expected.max(1, keepdims=True))
            chosen: Array = (likely / self.np_random.exponential(size=likely.shape)).argmax(1) + field.starts
            return chosen.reshape(field.shape)
        if field.binary:
            bits: Array = expected > self._uniform_thresholds(field.shape)
            return np.ones_like(bits) if field.name == MASK and not bits.any() else bits
        low, high = _bounds(self.observation_space, field)
        values: Array = np.nan_to_num(expected.reshape(field.shape)).clip(low, high)
        return values if np.dtype(field.dtype).kind == "f" else values.round()

    def _is_out_of_range(self) -> bool:
        return any(
            ((self._row[name] < low) | (self._row[name] > high)).any()
            for name, (low, high) in self._data_bounds.items()
        )

    def _store_real(self, observation: Any, info: dict[str, Any]) -> None:
        self._preprocessor.store(observation, self._row, 0)
        if self._obs_spec.masked:
            legal = self._masks.find(0, observation, info, is_over=True)
            self._row[MASK][0] = True if legal is None else legal

    def _observation_and_info(self) -> tuple[Any, dict[str, Any]]:
        leaves: Arrays = {
            one.name: self._row[one.name][0].reshape(one.shape).copy()[()] for one in self._obs_spec.given
        }
        info = {MASK_KEY: self._row[MASK][0].copy()} if self._obs_spec.masked else {}
        return nest(self._obs_spec.given, leaves), info

    def close(self) -> None:
        """Closes the real environment, if there is one."""
        if self._env_batch:
            self._env_batch.close()


def _bounds(space: Any, field: Field) -> tuple[Any, Any]:
    for key in field.path:
        space = space[key]
    return space.low.reshape(field.shape), space.high.reshape(field.shape)


def _check_usable(file: ModelFile, name: str, options: _Options, has_env: bool) -> None:
    obs_spec = file.spaces.obs_spec
    if not file.graph:
        raise ReliveError(f"The model {name} has a network that could not be traced. It serves only as a model_file.")
    if [(one.shape, one.dtype) for one in obs_spec.frames] != [(one.shape, one.dtype) for one in obs_spec.given]:
        raise ReliveError(
            f"The model {name} predicts images as its run stored them, not as the environment gives them. "
            f"Train one with `{as_command('model')}`."
        )
    needs = {"observations=one_step": options.observations == "one_step", "rewards=real": options.rewards == "real"}
    if not has_env and (
        asked := [what for what, is_on in (needs | {"env_kwargs": options.env_kwargs}).items() if is_on]
    ):
        example = for_interface(python='env="CartPole-v1"', command_line="--set env_kwargs.env=CartPole-v1")
        raise ReliveError(f"{asked[0]} needs the real environment. Give it too, as in {example}.")
