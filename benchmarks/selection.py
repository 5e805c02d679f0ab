"""How well validation chooses and scores a policy, where the week drawn matters far more than the policy does.

python benchmarks/selection.py [--seeds 20]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import relive

STEPS, STOP, DAYS, CUES = 8000, 5100, 50, 12


class Weeks(gym.Env):
    """Each day, the action that matches a cue earns 0.2. The week's weather, which is seen, adds to every reward.

    So a return is from 3.3, at random, to 10, plus luck with a standard deviation of 30.
    """

    observation_space = gym.spaces.Tuple((gym.spaces.Discrete(CUES), gym.spaces.Box(-np.inf, np.inf, (1,))))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.weather = 0, self.np_random.normal()
        return self.observe(), {}

    def observe(self):
        self.cue = int(self.np_random.integers(CUES))
        return self.cue, np.float32([self.weather])

    def step(self, action):
        reward = 0.2 * (action == self.cue % 3) + 0.6 * self.weather
        self.day += 1
        return self.observe(), reward, False, self.day == DAYS, {}


def true_return(policy):
    """Over every cue, and 41 evenly spaced quantiles of the weather."""
    weathers = [statistics.NormalDist().inv_cdf((i + 0.5) / 41) for i in range(41)]
    right = [policy.act((cue, np.float32([weather]))) == cue % 3 for cue in range(CUES) for weather in weathers]
    return 0.2 * DAYS * statistics.fmean(right)


def outcomes(seed, folder):
    """Stopped early, and then resumed to its end."""
    training = relive.Training(Weeks, steps=STEPS, seed=seed, out=folder, threads=1, report=False)
    for stop in (STOP, STEPS + 1):
        for event in training:
            if event.step >= stop:
                break
        result = training.result
        last = true_return(relive.load(folder, "last"))
        yield true_return(result.policy), last, result.validation_return, result.validation_error


def with_error(values):
    return f"{statistics.fmean(values):+.2f} ± {statistics.stdev(values) / len(values) ** 0.5:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    with tempfile.TemporaryDirectory() as folder:
        runs = [list(outcomes(100 + n, Path(folder, str(n)))) for n in range(parser.parse_args().seeds)]
    print("| run | saved policy | last weights | saved − last | reported − true | within two of its own errors |")
    print("|---|---|---|---|---|---|")
    for label, rows in zip((f"stopped at {STOP:,}", f"ended at {STEPS:,}"), zip(*runs, strict=True), strict=True):
        saved, last, reported, error = np.array(rows).T
        cells = [f"{saved.mean():.2f}", f"{last.mean():.2f}", with_error(saved - last), with_error(reported - saved)]
        print(f"| {label} | {' | '.join(cells)} | {np.sum(abs(reported - saved) <= 2 * error)} of {len(rows)} |")


if __name__ == "__main__":
    main()
