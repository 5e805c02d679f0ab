"""Control from a VAE's latents against end-to-end convolutions, and goals that are given as images."""

import statistics
import time

from problems.held_out_motion import HeldOutMotion
from problems.held_out_pictures import HeldOut
from problems.pictures import Catch, Moth
from trials import main, train

import relive

GRID, REACH, OUTSIDE = "relive/PixelGrid-v0", "relive/PixelReach-v0", "MinAtar/Breakout-v1"


def share_of_best(run):
    scores = relive.evaluate(run, episodes=200, info_last=["best_return"])
    return scores.mean_return / statistics.fmean(scores.info["best_return"])


def _pretrained(env, seed):
    """The settings that use it, and the CPU seconds that it took."""
    started = time.process_time()
    file = relive.train_vae(env, out=f"{env.replace('/', '-')}_{seed}.safetensors", seed=seed).path
    return {"vae": True, "vae_file": file}, time.process_time() - started


def _on_grid(name, seed, settings, before=0):
    result, seconds = train(GRID, seed=seed, steps=60_000, stop_at=0.83, **settings)
    cost = f"{result.steps:,} steps and {before:.0f} + {seconds:.0f} s"
    print(f"PixelGrid, seed {seed}, {name}: {share_of_best(result.run):.1%} of the best, in {cost}", flush=True)


def frozen(seeds):
    for seed in seeds:
        _on_grid("a frozen VAE", seed, *_pretrained(GRID, seed))


def small_objects(seeds, games=(Catch, Moth, HeldOut, HeldOutMotion)):
    """Nothing is set but the VAE and the steps."""
    for game in games:
        for seed in seeds:
            started = time.process_time()
            vae = relive.train_vae(game, out=f"{game.__name__}_{seed}.safetensors", seed=seed, progress=False)
            before = time.process_time() - started
            result, seconds = train(game, seed=seed, steps=100_000, vae=True, vae_file=vae.path)
            share = relive.evaluate(result.run, game, episodes=500).mean_return / game.BEST
            missed = {name: round(error, 3) for name, error in vae.errors.items() if name.startswith("missed")}
            cost = f"{before:.0f} + {seconds:.0f} s"
            print(f"{game.__name__}, seed {seed}: {share:.1%} of the best, in {cost}; {missed}", flush=True)


def alongside(seeds):
    for seed in seeds:
        _on_grid("a VAE alongside", seed, {"vae": True})


def convolutions(seeds):
    """One frame tells all here, and the VAE gets no more."""
    for seed in seeds:
        _on_grid("convolutions", seed, {"history": 1})


def outside(seeds):
    for seed in seeds:
        for name, settings, before in (("convolutions", {}, 0), ("a frozen VAE", *_pretrained(OUTSIDE, seed))):
            result, seconds = train(OUTSIDE, seed=seed, steps=60_000, **settings)
            score = relive.evaluate(result.run).mean_return
            print(f"Breakout, seed {seed}, {name}: {score:.1f}, in {before:.0f} + {seconds:.0f} s", flush=True)


def goals(seeds):
    """With no validation, since that would choose the policy by the true reward."""
    for seed in seeds:
        result, seconds = train(REACH, seed=seed, steps=5000, vae=True, latent_goals=True, validation=False)
        print(
            f"PixelReach, seed {seed}: {relive.evaluate(result.run).success_rate:.0%}, in {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main(__doc__, frozen, small_objects, alongside, convolutions, outside, goals)
