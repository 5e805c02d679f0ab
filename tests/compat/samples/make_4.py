"""Makes the sample of format 4. README.md says what it holds."""

import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from make_3 import QUIET, SMALL, note_actions

import relive


def main():
    os.chdir(Path(__file__).parent)
    shutil.rmtree("format_4", ignore_errors=True)
    often = dict(validation_episodes=2, validation_every_steps=100, log_every_steps=100)
    training = relive.Training("sample_envs:Corridor", steps=350, out="format_4/run", **SMALL, **QUIET, **often)
    for event in training:
        if event.step >= 300:
            break
    cells = [[255 * (cell == place) for cell in range(6)] for place in range(6)]
    note_actions("format_4", training.result.policy, cells)
    record = Path("format_4/run/environment.json")
    record.write_text(
        record.read_text().replace(str(Path.cwd()), "/elsewhere")
    )  # as on a machine that it was copied to


if __name__ == "__main__":
    main()
