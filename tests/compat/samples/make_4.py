"""Makes the samples of format 4. README.md says what each holds."""

import json
import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from log_tools import COLUMNS, machine_log, threshold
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

    make_from_images(brief)
    make_from_a_table()

    for record in (
        *Path().glob("*_4/run/environment.json"),
        Path("live_4/run/config.toml"),
    ):  # as on a machine that it was copied to
        record.write_text(record.read_text().replace(str(Path.cwd()), "/elsewhere"))


def make_from_images(brief):
    pooled = dict(env_kwargs={"image": True}, pixels=True, head="categorical", atoms=5)
    grids = [[[[255 * (row == place)]] * 6 for row in range(6)] for place in range(6)]
    note_actions(
        "pooled_4", relive.train("sample_envs:Corridor", out="pooled_4/run", **pooled, **SMALL, **brief).policy, grids
    )
    vae = dict(vae=True, vae_latents=2, vae_hidden=2, vae_keypoints=1)
    pictures = [[[[255 * (row // 4 == place)]] * 24 for row in range(24)] for place in (0, 4)]
    seeing = relive.train("sample_envs:Screen", out="vae_4/run", **vae, **SMALL | brief | dict(replay_capacity=100))
    note_actions("vae_4", seeing.policy, pictures)


def make_from_a_table():
    log = machine_log(threshold(5, 0.2), 60).replace({"wear": {7: None}})
    small = dict(hidden=4, batch_size=8, holdout=0.3, steps=45, progress=False)
    result = relive.train(data=log, data_columns=COLUMNS, out="table_4/run", **small, **QUIET)
    rows = [dict(model="A-100", wear=2), dict(model="B-200", wear=None)]
    expected = [
        dict(observation=one, action=result.policy.act(one), values=result.policy.values(one).tolist()) for one in rows
    ]
    Path("table_4/expected.json").write_text(json.dumps(expected) + "\n")
    live = dict(fallback=lambda row: "run", share=0.5, replay_capacity=600, **QUIET)
    with relive.Online(warm_start="table_4/run", out="live_4/run", **live) as agent:
        for user in range(12):
            agent.reward(agent.act(rows[0], user)[1], 90)
    Path("live_4/expected.json").write_text(json.dumps(expected) + "\n")
    for name in ("table_4", "live_4"):
        Path(name, "run/.lock").unlink(missing_ok=True)


if __name__ == "__main__":
    main()
