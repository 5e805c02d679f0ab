"""A machine that wears, small enough that any policy's return can be worked out exactly."""

import numpy as np
import pandas as pd

LEVELS, WEEKS = 8, 12
COLUMNS = dict(observation=["model", "wear"], action="decision", reward="profit", stream="machine", step="week")


def mean_reward(wear, services):
    return np.where(services, 20.0, 100.0 - 3.0 * wear**2)


def exact_return(chance_of_service):
    """By dynamic programming. Running wears it by a level in 70% of the weeks, and a service makes it new."""
    wear, values = np.arange(LEVELS), np.zeros(LEVELS)
    for _ in range(WEEKS):
        running = mean_reward(wear, False) + 0.3 * values + 0.7 * values[np.minimum(wear + 1, LEVELS - 1)]
        values = (1 - chance_of_service) * running + chance_of_service * (20 + values[0])
    return values[:4].mean()


def threshold(level, noise=0.0):
    return np.where(np.arange(LEVELS) >= level, 1 - noise, noise)


def machine_log(chance_of_service, machines=600, seed=0):
    rng, rows = np.random.default_rng(seed), []
    wear, model = rng.integers(4, size=machines), rng.choice(["A-100", "B-200"], machines)
    for week in range(WEEKS):
        services = rng.random(machines) < chance_of_service[wear]
        profit = mean_reward(wear, services) + rng.normal(0, 10, machines)
        own = dict(machine=np.arange(machines), week=week, model=model, wear=wear, profit=profit.round(2))
        rows.append(pd.DataFrame(own | dict(decision=np.where(services, "service", "run"))))
        wear = np.where(services, 0, np.minimum(wear + (rng.random(machines) < 0.7), LEVELS - 1))
    return pd.concat(rows, ignore_index=True)


def true_return(policy):
    actions = [[policy.act(dict(model=model, wear=wear)) for wear in range(LEVELS)] for model in ("A-100", "B-200")]
    return np.mean([exact_return(np.array(own) == "service") for own in actions])
