"""What one shared policy learns in two PettingZoo games, with default settings.

python benchmarks/players.py [tictactoe] [spread] [--seeds N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pettingzoo

import relive


def tictactoe(out, seed, games=2000):
    """The games are refereed here, so that the score does not rest on relive's own adapter."""
    result = relive.train("classic/tictactoe-v3", steps=100_000, seed=seed, out=out, progress=False)
    env, rng = pettingzoo.make("aec", "classic/tictactoe-v3"), np.random.default_rng(seed)
    outcomes, illegal = [], 0
    for game in range(games):
        env.reset(seed=game)
        for player in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            is_ours, action = player == env.possible_agents[game % 2], None
            if terminated or truncated:
                outcomes += [reward] * is_ours
            else:
                legal = np.flatnonzero(observation["action_mask"])
                action = result.policy.act(observation) if is_ours else rng.choice(legal)
                illegal += action not in legal
            env.step(action)
    won, lost = (outcomes.count(reward) / games for reward in (1, -1))
    return f"won {won:.1%} and lost {lost:.2%} against a random player, {illegal} illegal moves, {result.seconds:.0f} s"


def spread(out, seed):
    result = relive.train("mpe2.simple_spread_v4:parallel_env", steps=100_000, seed=seed, out=out, progress=False)
    scores = relive.evaluate(out, baseline="random")
    low, high = scores.difference_interval
    return (
        f"{scores.mean_return:.1f} a player, against {scores.baseline.mean_return:.1f} at random "
        f"(95% interval of the gain: {low:.1f} to {high:.1f}), {result.seconds:.0f} s"
    )


def main():
    games = {game.__name__: game for game in (tictactoe, spread)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games", nargs="*", default=list(games), metavar="GAME")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.games:
            for seed in range(arguments.seeds):
                print(f"{name}, seed {seed}: {games[name](Path(folder, f'{name}_{seed}'), seed)}", flush=True)


if __name__ == "__main__":
    main()
