"""Four radios learn to share three channels, in a program that owns its loop.

python examples/radio_channels.py [--slots N] [--seed N] [--out FOLDER]

In each time slot a radio waits, or sends a packet on one channel. A packet gets through if it has its channel to
itself, so at best three get through in a slot. A radio hears what became of a slot up to 12 slots later, or never.
"""

import argparse
import collections

import numpy as np
from gymnasium import spaces

import relive

RADIOS, CHANNELS, WAIT = 4, 3, 0  # any other action is a channel's number
LONGEST_DELAY_SLOTS, LOSS_PROBABILITY = 12, 0.1
DELIVERED, COLLIDED = 1.0, -0.5  # a collision wastes battery

OBSERVATIONS = spaces.Dict(radio=spaces.Discrete(RADIOS), was_busy=spaces.MultiBinary(CHANNELS))
ACTIONS = spaces.Discrete(1 + CHANNELS)


def observe(senders):
    """Each radio knows which one it is, and senses which channels were in use."""
    return {radio: {"radio": radio, "was_busy": senders[1:] > 0} for radio in range(RADIOS)}


def train(agent, slots, rng):
    senders, on_the_way = np.zeros(1 + CHANNELS, int), collections.defaultdict(list)
    for slot in range(slots):
        answers = agent.act_many(observe(senders)).values()
        senders = np.bincount([action for action, _ in answers], minlength=1 + CHANNELS)
        for action, ticket in answers:
            reward = 0.0 if action == WAIT else DELIVERED if senders[action] == 1 else COLLIDED
            if rng.random() >= LOSS_PROBABILITY:
                on_the_way[slot + rng.integers(LONGEST_DELAY_SLOTS + 1)].append((ticket, reward))
        for ticket, reward in on_the_way.pop(slot, ()):
            agent.reward(ticket, reward)


def throughput(choose, slots=1000):
    """Packets delivered in a slot."""
    senders, delivered = np.zeros(1 + CHANNELS, int), 0
    for _ in range(slots):
        senders = np.bincount([choose(seen) for seen in observe(senders).values()], minlength=1 + CHANNELS)
        delivered += np.sum(senders[1:] == 1)
    return delivered / slots


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slots", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="the run's folder (default: the next free one in runs/)")
    arguments = parser.parse_args(words)

    rng, steps = np.random.default_rng(arguments.seed), RADIOS * arguments.slots
    settings = dict(
        gamma=0.5,  # a choice hardly matters beyond its own slot
        max_wait_steps=RADIOS * (LONGEST_DELAY_SLOTS + 1),  # after which a reward is surely lost
    )
    with relive.Online(OBSERVATIONS, ACTIONS, steps=steps, seed=arguments.seed, out=arguments.out, **settings) as agent:
        train(agent, arguments.slots, rng)
    learned, at_random = throughput(agent.policy.act), throughput(lambda seen: rng.integers(ACTIONS.n))
    print(f"{agent.counts['dropped_steps']:,} of {steps:,} steps were dropped, as their rewards never came.")
    print(f"Packets a slot: {learned:.2f} learned, {at_random:.2f} at random, {CHANNELS} at best.")
    return learned


if __name__ == "__main__":
    main()
