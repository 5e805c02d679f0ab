"""Every source of chance in a run gets its own seed, so that no part's draws shift another's."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed for one purpose. It has 31 bits, since some environments accept no more."""
    digest = hashlib.blake2b("/".join(map(str, (seed, *purpose))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def episode_seed(seed: int, env_index: int, number: int) -> int:
    """Of a training episode, counted from 0 in its lane."""
    return derive_seed(seed, "episode", env_index, number)
