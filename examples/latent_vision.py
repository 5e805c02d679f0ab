"""Pretrains a VAE on random play, and then trains an agent on its latents.

python examples/latent_vision.py [--share 0.1] [--out FOLDER]
"""

import argparse
from pathlib import Path

import relive

TASK = "relive/PixelGrid-v0"


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--share", type=float, default=1, help="of the usual lengths, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("runs/latent_vision"))
    arguments = parser.parse_args(words)
    frames, updates, steps = (round(count * arguments.share) for count in (20_000, 8000, 60_000))

    eyes = relive.train_vae(TASK, out=arguments.out / "eyes.safetensors", steps=frames, updates=updates)
    print(f"Check in {eyes.picture} that both discs come through.")
    result = relive.train(TASK, vae=True, vae_file=eyes.path, steps=steps, out=arguments.out / "control")
    print(f"It reaches the red disc in {relive.evaluate(result.run).success_rate:.0%} of episodes.")


if __name__ == "__main__":
    main()
