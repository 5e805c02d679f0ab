"""Checks that the environment reports what has a limit. A key that never appears would seem to be within it."""

from relive.core.errors import ReliveError, as_setting, suggestion
from relive.envs.episode_stats import EpisodeStats, InfoKeys
from relive.envs.vector import EnvBatch
from relive.policy.rollout import DEFAULT_CAP_STEPS, Consequence, Move, play, random_player

_STEPS = 1000


class _AllSeen(Exception):
    """Ends the play."""


def refuse_unreported_limits(env_batch: EnvBatch, keys: InfoKeys, is_masked: bool) -> None:
    """Plays at random until each limited figure's key has been in the info, and raises ReliveError if one never is."""
    stats, found = EpisodeStats(), set[str]()

    def note(record: Move | Consequence) -> None:
        if isinstance(record, Consequence):
            stats.add(0.0, record.info, keys)
            found.update(map(str, record.info))
            if stats.info.keys() >= set(keys.limited):
                raise _AllSeen

    player = random_player(env_batch.spaces.actions, is_masked)
    try:
        for _ in play(env_batch, player, 0, DEFAULT_CAP_STEPS, InfoKeys(), note):
            if stats.length >= _STEPS:
                break
    except _AllSeen:
        return
    key = next(one.key for one in keys.figures if one.column in keys.limited and one.column not in stats.info)
    stem, _, end = key.rpartition("_")
    advice = f"{suggestion(key, found)} Have step report it always, as 0 where there is none."
    if end in ("max", "min") and stem in found:
        advice = f" For each episode's {end} of {stem}, add {as_setting(f'info_{end}', [stem])}."
    raise ReliveError(f"{key} has a limit, but the environment's info never held it in {stats.length:,} steps.{advice}")
