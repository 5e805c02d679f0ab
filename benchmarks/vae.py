"""Control from a VAE's latents against end-to-end convolutions, and goals that are given as images."""

import statistics
import time

from trials import main, train

import relive

GRID, REACH, OUTSIDE = "relive/PixelGrid-v0", "relive/PixelReach-v0", "MinAtar/Breakout-v1"


def share_of_best(run):
    scores = relive.evaluate(run, episodes=200, info_last=["best_return"])
    return scores.mean_return / statistics.fmean(scores.info["best_return"])


def _ways(env, seed):
    """Each with the CPU seconds that it has taken before its run starts."""
    yield "convolutions", {"history": 1}, 0
    yield "a VAE alongside", {"vae": True}, 0
    started = time.process_time()
    file = relive.train_vae(env, out=f"{env.replace('/', '-')}_{seed}.safetensors", seed=seed).path
    yield "a frozen VAE", {"vae": True, "vae_file": file}, time.process_time() - started


def grid(seeds):
    for seed in seeds:
        for name, settings, before in _ways(GRID, seed):
            result, seconds = train(GRID, seed=seed, steps=60_000, stop_at=0.82, **settings)
            cost = f"{result.steps:,} steps and {before:.0f} + {seconds:.0f} s"
            print(f"PixelGrid, seed {seed}, {name}: {share_of_best(result.run):.1%} of the best, in {cost}", flush=True)


def outside(seeds):
    for seed in seeds:
        for name, settings, before in _ways(OUTSIDE, seed):
            result, seconds = train(OUTSIDE, seed=seed, steps=60_000, **settings)
            score = relive.evaluate(result.run).mean_return
            print(f"Breakout, seed {seed}, {name}: {score:.1f}, in {before:.0f} + {seconds:.0f} s", flush=True)


def goals(seeds):
    """With no validation, since that would choose the policy by the true reward."""
    for seed in seeds:
        result, seconds = train(REACH, seed=seed, steps=10_000, vae=True, latent_goals=True, validation=False)
        print(
            f"PixelReach, seed {seed}: {relive.evaluate(result.run).success_rate:.0%}, in {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main(__doc__, grid, outside, goals)
