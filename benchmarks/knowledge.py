"""What an automaton, counterfactual experience and a heuristic save."""

import runpy
import statistics
from pathlib import Path

import numpy as np
from trials import main, steps_to_reach, train

import relive

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
DOOR_KEY, MAZE = EXAMPLES / "door_key.py", EXAMPLES / "maze_heuristic.py"


def _errands(seeds, steps=20_000, **settings):
    plan = dict(steps=steps, validation_every_steps=500) | settings
    results = steps_to_reach("relive/Errands-v0", 0.98, seeds, f"Errands with {settings}", **plan)
    print("  success:", [relive.evaluate(one.run).success_rate for one in results], flush=True)


def conditionings(seeds):
    for conditioning in ("append", "scale_shift", "heads"):
        _errands(seeds, conditioning=conditioning)


def blind(seeds):
    _errands(seeds, 8000, conditioning="none")


def images(seeds):
    _errands(seeds, env_kwargs={"observation": "image"})


def real_only(seeds):
    """Counterfactual experience comes with more updates by default, so those are tried alone too."""
    _errands(seeds, counterfactual=False)
    _errands(seeds, counterfactual=False, updates_per_step=2)


def ample(seeds):
    """With so many updates that only experience is short."""
    for counterfactual in (True, False):
        _errands(seeds, 10_000, counterfactual=counterfactual, updates_per_step=6, warmup_steps=200)


def door_key(seeds):
    """The automaton's edges pay 0.6 in all, so the two thresholds ask the same."""
    example = runpy.run_path(str(DOOR_KEY))
    plan, task = example["FOR_MINIGRID"] | {"steps": 30_000}, example["FOR_TASK"] | {"task": f"{DOOR_KEY}:TASK"}
    for name, stop_at, settings in (("an automaton", 1.4, task), ("its own reward", 0.8, {})):
        results = steps_to_reach(f"{DOOR_KEY}:door_key", stop_at, seeds, f"DoorKey with {name}", **plan | settings)
        print(
            "  returns:", [round(relive.evaluate(one.run, episodes=50).mean_return, 2) for one in results], flush=True
        )


def maze(seeds):
    plan = dict(steps=30_000, validation_every_steps=500, validation_episodes=1)
    for agent in ("dqn", "tabular"):
        for name, heuristic in (("a heuristic", f"{MAZE}:nearness"), ("none", None)):
            steps_to_reach(f"{MAZE}:maze", 1, seeds, f"{agent} with {name}", agent=agent, heuristic=heuristic, **plan)


def misleading(seeds):
    """On Sutton and Barto's maze, whose best path has 14 steps, it values the corner furthest from the goal."""
    rows, columns = np.indices((6, 9))
    wrong = (0.99 ** (5 - rows + columns)).ravel().tolist()
    for agent in ("dqn", "tabular"):
        results = [train("relive/GridWorld-v0", agent=agent, heuristic=wrong, steps=15_000, seed=s)[0] for s in seeds]
        lengths = [
            relive.evaluate(relive.load(one.run, "last"), "relive/GridWorld-v0", episodes=1).lengths[0]
            for one in results
        ]
        print(f"{agent}, misled: a final path of {statistics.median(lengths)} steps, of {lengths}", flush=True)


if __name__ == "__main__":
    main(__doc__, conditionings, blind, images, real_only, ample, door_key, maze, misleading)
