"""Defaults for images and goals, which stand in for the plain ones. docs/pixels.md and goals.md give the reasons."""

import math
from typing import Any

from relive.agents.settings import Budget
from relive.envs.images import is_picture
from relive.view import View

Defaults = dict[str, Any]

LONGEST_SIDE = 64
ATARI: Defaults = {"reward_clip": 1.0, "end_on_life_loss": True}
ATARI_ENVS = 8
FRESH_ENVS = 8  # with no replay to mix the steps, they must come from several episodes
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


def for_images(view: View, budget: Budget) -> Defaults:
    """`view` has the images at the size at which the environment gives them."""
    pictures = [field.shape for field in view.frames if field.is_image and is_picture(field.shape)]
    if not pictures:
        return _pace(2, budget) if view.controls else _GRIDS | _pace(16, budget)
    longest, shortest = max(max(shape[:2]) for shape in pictures), min(min(shape[:2]) for shape in pictures)
    shrinking = math.ceil(longest / LONGEST_SIDE)
    while not is_picture((shortest // shrinking,)):
        shrinking -= 1
    is_one_frame = all(shape[2] in (1, 3) for shape in pictures)
    sight = {"resize": longest // shrinking, "history": 4 if is_one_frame else 1}
    if view.controls:
        return {"batch_size": 64} | _pace(2, budget) | sight
    is_long = (budget.steps or 0) > 100_000  # where the usual fifth of the run would be more random play than helps
    return _PICTURES | _pace(8, budget) | sight | (budget.share(0.1, "epsilon_decay") if is_long else {})


def _pace(steps_per_update: int, budget: Budget) -> Defaults:
    affordable = budget.steps // FEWEST_UPDATES if budget.steps else steps_per_update
    return {"updates_per_step": 1 / min(steps_per_update, max(2, affordable))}
