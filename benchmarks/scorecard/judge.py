"""The one rule that stops and scores every entrant."""

import statistics
import time

from tasks import LIMIT_SECONDS

LANES = 10
LONGEST_EPISODE = 5000  # for games with no limit of their own
FIRST_SEED = 10**9  # far from any that training uses


class Judge:
    """Its clock is the process's CPU time since it started, less what judging took."""

    def __init__(self, task, seed):
        self.task, self._envs = task, []
        self._next_seed = FIRST_SEED + seed * 10**6
        self._own_seconds, self._due = 0.0, 0.0
        self.outcome = {}

    @property
    def seconds(self):
        return time.process_time() - self._own_seconds

    def ends_race(self, step, new_player):
        """Looks whenever the clock has grown by a tenth. Ten episodes must pass, and then a hundred others."""
        seconds, threshold = self.seconds, self.task.threshold
        if seconds < self._due:
            return False
        score = self.mean_return(new_player, LANES)
        if score >= threshold:
            score = self.mean_return(new_player, self.task.episodes)
        self._own_seconds += self.seconds - seconds
        self._due = min(1.1 * seconds, LIMIT_SECONDS)
        self.outcome = dict(solved=score >= threshold, seconds=round(seconds, 1), steps=step, score=round(score, 2))
        return self.outcome["solved"] or seconds >= LIMIT_SECONDS

    def score(self, new_player):
        seconds = round(self.seconds, 1)
        score = self.mean_return(new_player, self.task.episodes)
        self.outcome = dict(seconds=seconds, steps=self.task.steps, score=round(score, 3))

    def score_last(self, new_player):
        """Where the saved policy was chosen by validation, which takes steps of its own."""
        self.outcome["last_score"] = round(self.mean_return(new_player, self.task.episodes), 3)

    def mean_return(self, new_player, episodes):
        """`new_player()` gives a function from {lane: observation} to those lanes' greedy actions."""
        self._envs = self._envs or [self.task.make() for _ in range(LANES)]
        return statistics.fmean(total for _ in range(episodes // LANES) for total in self._play(new_player()))

    def _play(self, player):
        playing = {
            env_index: env.reset(seed=self._next_seed + env_index)[0] for env_index, env in enumerate(self._envs)
        }
        self._next_seed += LANES
        totals = [0.0] * LANES
        for _ in range(LONGEST_EPISODE):
            for env_index, action in zip(list(playing), player(playing), strict=True):
                playing[env_index], reward, terminated, truncated, _ = self._envs[env_index].step(action)
                totals[env_index] += float(reward)
                if terminated or truncated:
                    del playing[env_index]
            if not playing:
                break
        return totals
