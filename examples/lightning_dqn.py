"""Prioritised DQN under Lightning, with its logger and checkpoints. It needs `pip install lightning`.

python examples/lightning_dqn.py [--seed N] [--resume CHECKPOINT]
"""

import argparse

import lightning

import relive
from relive.lightning import AgentModule


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", metavar="CHECKPOINT", help="a .ckpt file in lightning_logs/")
    arguments = parser.parse_args(words)

    model = AgentModule("CartPole-v1", prioritized=True, steps=40_000, stop_at=475, seed=arguments.seed)
    trainer = lightning.Trainer(max_epochs=-1)  # the module ends the fit
    trainer.fit(model, ckpt_path=arguments.resume)
    score = relive.evaluate(model.policy, "CartPole-v1").mean_return
    print(f"Mean return {score:.1f} after {trainer.global_step:,} updates.")
    return score


if __name__ == "__main__":
    main()
