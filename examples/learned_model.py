"""Three uses of one learned model of CartPole: to train inside it, to look ahead through it, and Dyna.

python examples/learned_model.py [--share 0.1] [--out FOLDER]
"""

import argparse
from pathlib import Path

import relive

REAL = "CartPole-v1"


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--share", type=float, default=1, help="of the usual lengths, for a quick look")
    parser.add_argument("--out", type=Path, default=Path("runs/learned_model"))
    arguments = parser.parse_args(words)
    steps = round(20_000 * arguments.share)

    model = relive.train_model(REAL, out=arguments.out / "pole.safetensors", steps=steps, updates=steps)
    share = model.errors["step_1"] / model.errors["step_1_no_change"]
    print(f"One step ahead, its error is {share:.3%} of predicting no change. See {model.picture}")

    uses = {
        "inside": dict(env="relive/Simulated-v0", env_kwargs={"model": str(model.path)}),  # takes no real step
        "lookahead": dict(env=REAL, agent="lookahead", model_file=model.path),
        "dyna": dict(env=REAL, dyna=True, model_file=model.path, model_frozen=False),  # the model goes on learning
    }
    for name, settings in uses.items():
        result = relive.train(steps=steps, out=arguments.out / name, **settings)
        print(f"{name}: {relive.evaluate(result.policy, REAL).mean_return:.0f} in the real CartPole")


if __name__ == "__main__":
    main()
