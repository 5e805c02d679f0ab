"""Makes the samples of format 4. README.md says what each holds."""

import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from make_3 import QUIET, SMALL, note_actions

import relive


def main():
    os.chdir(Path(__file__).parent)
    for folder in Path().glob("*_4"):
        shutil.rmtree(folder)
    often = dict(validation_episodes=2, validation_every_steps=100, log_every_steps=100)
    training = relive.Training("sample_envs:Corridor", steps=350, out="format_4/run", **SMALL, **QUIET, **often)
    for event in training:
        if event.step >= 300:
            break
    cells = [[255 * (cell == place) for cell in range(6)] for place in range(6)]
    note_actions("format_4", training.result.policy, cells)

    brief = QUIET | often | dict(steps=45, progress=False)
    memory = dict(memory="recurrent", recurrent_size=4, sequence_steps=4)
    recurrent = relive.train("sample_envs:Corridor", out="recurrent_4/run", **memory, **SMALL, **brief)
    note_actions("recurrent_4", recurrent.policy, cells)
    rollouts = dict(memory="traces", hidden=4, envs=1, rollout_steps=16, batch_size=8)
    note_actions(
        "ppo_4", relive.train("sample_envs:Corridor", "ppo", out="ppo_4/run", **rollouts, **brief).policy, cells
    )
    branched = relive.train("sample_envs:Tray", out="spaces_4/run", max_items=3, **SMALL, **brief)
    note_actions("spaces_4", branched.policy, [[], [[0.5]], [[0.25], [1.0]], [[0.0], [0.75], [0.5]]])

    limited = dict(limits={"moves": 9}, baseline=["random", 1], action_labels=["back", "stay", "on"], adapt=True)
    note_actions(
        "limits_4", relive.train("sample_envs:Tolled", out="limits_4/run", **limited, **SMALL, **brief).policy, cells
    )

    for record in Path().glob("*_4/run/environment.json"):  # as on a machine that it was copied to
        record.write_text(record.read_text().replace(str(Path.cwd()), "/elsewhere"))


if __name__ == "__main__":
    main()
