"""`memory=auto`: plays at random before the run, and tests whether the past predicts what the present cannot."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.seeds import derive_seed
from relive.envs.checker.markov import Transitions, gains_from_the_past
from relive.envs.episode_stats import InfoKeys
from relive.envs.vector import EnvBatch
from relive.policy.rollout import Consequence, Move, play, random_player

STEPS = 4000
MOST_INPUTS = 128
_CAP_STEPS = 500  # several episodes tell more than one long one
# The further share of the variance that counts. Small errors in a model of the dynamics are like a hidden state.
_REWARD_GAIN, _CHANGE_GAIN = 0.06, 0.2


def memory_verdict(env_batch: EnvBatch, seed: int, is_masked: bool) -> tuple[bool, str]:
    """Returns whether the task needs a memory, and a sentence with the evidence."""
    both = (env_batch.spaces.observation_space, env_batch.spaces.action_space)
    if not all(space.is_np_flattenable and spaces.flatdim(space) <= MOST_INPUTS for space in both):
        return False, (
            f"memory=auto chose none, as it can test only observations and actions of up to {MOST_INPUTS} numbers. "
            "If the past matters, state memory=traces or recurrent."
        )
    reward, *changes = gains_from_the_past(_random_steps(env_batch, seed, is_masked)).clip(0, 1)
    is_needed = bool(reward >= _REWARD_GAIN or max(changes) >= _CHANGE_GAIN)
    return is_needed, (
        f"memory=auto chose {'traces' if is_needed else 'none'}. In {STEPS:,} random steps, the past explained a "
        f"further {reward:.0%} of the reward's variance, and up to {max(changes):.0%} of that of an input's change."
    )


def _random_steps(env_batch: EnvBatch, seed: int, is_masked: bool) -> Transitions:
    of = env_batch.spaces
    episodes: dict[int, list[list[Any]]] = {}

    def note(happening: Move | Consequence) -> None:
        steps = episodes.setdefault(happening.episode, [])
        if isinstance(happening, Move):
            seen = spaces.flatten(of.observation_space, happening.observation)
            steps.append([np.array(seen, float), np.array(spaces.flatten(of.action_space, happening.action), float)])
        else:
            steps[-1] += [happening.reward, happening.terminated]

    count = 0
    player = random_player(of.actions, is_masked)
    played = play(env_batch, player, derive_seed(seed, "memory probe"), _CAP_STEPS, InfoKeys(), note)
    used = []  # a round of many environments can play far more than the regression should take
    for number, episode in enumerate(played):
        used.append(episodes[number])
        if (count := count + episode.length) >= STEPS:
            break
    env_batch.abandon()
    observation, action, reward, is_terminal = map(np.array, zip(*itertools.chain(*used), strict=True))
    is_first = np.concatenate([np.arange(len(steps)) == 0 for steps in used])
    is_last = np.roll(is_first, -1)
    next_observation = np.where(is_last[:, None], observation, np.roll(observation, -1, 0))
    return Transitions(observation, action, reward, next_observation, is_first, is_terminal)
