"""Seed derivation. Each source of randomness in a run has its own seed, so that none shifts another's samples."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """Returns an independent seed for one purpose. It has 31 bits, since some environments accept no more."""
    digest = hashlib.blake2b("/".join(map(str, (seed, *purpose))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def episode_seed(seed: int, env_index: int, number: int) -> int:
    """Returns the seed of training episode `number`, counted from 0, in the environment at `env_index`."""
    return derive_seed(seed, "episode", env_index, number)
