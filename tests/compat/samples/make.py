"""Makes one sample run, and records what its policy does. README.md says which version of relive makes which."""

import json
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from sample_envs import Corridor

import relive

COMMON = dict(
    steps=300, seed=0, hidden=8, batch_size=8, replay_capacity=150, log_every_steps=100, validation_every_steps=100,
    validation_episodes=2, report=False, tensorboard=False,
)  # fmt: skip
SAMPLES = {
    "format_1_image": dict(env_kwargs=dict(image=True)),
    "format_1_mask": dict(env_kwargs=dict(masked=True)),
    "format_2": dict(
        env_kwargs=dict(image=True, masked=True), image_encoder="grid", history=2, history_actions=True, noisy=True,
        prioritized=True, head="categorical", atoms=7, hidden=2, updates_per_step=0.25, device="cpu",
        double=True, n_step=3, epsilon=0, tau=0.02, resize="none", random_shift_pixels=0,
    ),
}  # fmt: skip


def make(name):
    folder, settings = Path(__file__).parent / name, COMMON | SAMPLES[name]
    shutil.rmtree(folder, ignore_errors=True)
    policy = relive.train("sample_envs:Corridor", out=folder / "run", progress=False, **settings).policy
    (folder / "run/.lock").unlink(missing_ok=True)

    env, rows = Corridor(**settings["env_kwargs"]), []
    observation, info = env.reset(seed=0)
    for _ in range(8):  # the policy is never reset, so its history runs on
        masks = {"mask": info["action_mask"].tolist()} if name != "format_1_mask" and info else {}
        values, action = policy.values(observation, **masks).tolist(), int(policy.act(observation, **masks))
        rows.append(dict(observation=observation.tolist(), **masks, action=action, values=values))
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            observation, info = env.reset()
    (folder / "expected.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")

    # What the same version goes on to do.
    later = shutil.copytree(folder / "run", folder / "later")
    relive.resume(later, steps=400, progress=False)
    shutil.copy(later / "episodes.csv", folder / "episodes_to_400.csv")
    values = relive.load(later, "last").values(rows[0]["observation"], **({"mask": [True] * 3} if masks else {}))
    (folder / "values_at_400.json").write_text(json.dumps(values.tolist()) + "\n")
    shutil.rmtree(later)


if __name__ == "__main__":
    for sample in sys.argv[1:]:
        make(sample)
