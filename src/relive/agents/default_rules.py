"""Defaults for images, goals and tasks, which stand in for the plain ones. Their pages in docs give the reasons."""

import math
from typing import Any

from relive.agents.settings.base import Budget
from relive.core.observation_spec import ObservationSpec
from relive.envs.observations.images import is_picture

Defaults = dict[str, Any]

LONGEST_SIDE = 64
ATARI: Defaults = {"reward_clip": 1.0, "end_on_life_loss": True}
ATARI_ENVS = 8
FRESH_ENVS = 8  # with no replay to mix the steps, they must come from several episodes
SHORT_RUN_STEPS = 100_000
FEWEST_UPDATES = 10_000  # a short run updates more often, up to every second step, to come near this many

_PICTURES: Defaults = {
    "hidden": (256,),
    "double": False,
    "n_step": 6,
    "learning_rate": 7.5e-4,
    "target_sync_updates": 100,
    "epsilon_end": 0.01,
}
_GOALS: Defaults = {
    "gamma": 0.95,
    "n_step": 1,
    "standard_score_clip": 5.0,
    "clamp_targets": True,
    "entropy_in_targets": False,
    "temperature_start": 0.1,
}
_GOALS_BY_CONTROLS: Defaults = {
    "hidden": (256, 256),
    "layer_norm": False,
    "batch_size": 256,
    "updates_per_step": 0.25,
    "epsilon": 0.2,
}
_GRIDS: Defaults = {"hidden": (128,), "double": False, "head": "categorical", "batch_size": 128, "epsilon_end": 0.01}


def for_goals(are_continuous: bool) -> Defaults:
    return _GOALS | (_GOALS_BY_CONTROLS if are_continuous else {"hidden": (256,), "batch_size": 128})


def for_tasks(legs: int, time_limit: int | None, is_counterfactual_dqn: bool) -> Defaults:
    """An automaton cuts a task into short legs. A counterfactual step stands for several, so it bears more updates."""
    horizon = min(max((time_limit or 0) / legs, 20), 100)
    return {"gamma": round(1 - 1 / horizon, 3)} | ({"updates_per_step": 2.0} if is_counterfactual_dqn else {})


def for_codes(budget: Budget) -> Defaults:
    """A small grid world pays seldom, for a short and exact sequence of moves, which takes long to hit upon."""
    return {"gamma": 0.95, "hold_max_steps": 1, "epsilon_end": 0.2} | budget.share(0.5, "epsilon_decay")


def for_latents(obs_spec: ObservationSpec, has_goals: bool) -> Defaults:
    """Behind a VAE the agent has vectors, and so the plain defaults."""
    smooth = {"vae_beta": 8.0, "vae_every_updates": 2}  # distances between latents must follow the real ones
    goals = _GOALS | {"clamp_targets": False, "gamma": 0.9} | smooth if has_goals else {}
    return {"resize": usual_size(obs_spec)} | goals


def usual_size(obs_spec: ObservationSpec) -> int | None:
    """`view` has the images at the size at which the environment gives them. Grids keep theirs."""
    if not (pictures := _pictures(obs_spec)):
        return None
    longest, shortest = max(max(shape[:2]) for shape in pictures), min(min(shape[:2]) for shape in pictures)
    shrinking = math.ceil(longest / LONGEST_SIDE)
    while not is_picture((shortest // shrinking,)):
        shrinking -= 1
    return longest // shrinking


def _pictures(obs_spec: ObservationSpec) -> list[tuple[int, ...]]:
    return [field.shape for field in obs_spec.frames if field.is_image and is_picture(field.shape)]


def for_images(obs_spec: ObservationSpec, budget: Budget) -> Defaults:
    if not (pictures := _pictures(obs_spec)):
        return _replay_ratio(2, budget) if obs_spec.has_continuous_actions else _GRIDS | _replay_ratio(16, budget)
    is_one_frame = all(shape[2] in (1, 3) for shape in pictures)
    preprocessor = {"resize": usual_size(obs_spec), "history": 4 if is_one_frame else 1}
    if obs_spec.has_continuous_actions:
        return {"batch_size": 64} | _replay_ratio(2, budget) | preprocessor
    return _PICTURES | _replay_ratio(8, budget) | preprocessor | _long_schedules(budget)


def _long_schedules(budget: Budget) -> Defaults:
    """A long run has no use for a fifth of random play, and its policy settles over a last third at a low rate."""
    if (budget.steps or 0) <= SHORT_RUN_STEPS:
        return {}
    return budget.share(1 / 15, "epsilon_decay") | budget.share(2 / 3, "learning_rate_decay")


def _replay_ratio(steps_per_update: int, budget: Budget) -> Defaults:
    affordable = budget.steps // FEWEST_UPDATES if budget.steps else steps_per_update
    return {"updates_per_step": 1 / min(steps_per_update, max(2, affordable))}
