"""Makes the samples of format 3, and of the data sets' format 1. README.md says what each holds."""

import json
import os
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

import lightning
from sample_envs import Corridor, Screen, Slider

import relive
from relive.lightning import AgentModule

SMALL = dict(hidden=4, batch_size=8, replay_capacity=150, warmup_steps=20)
QUIET = dict(report=False, tensorboard=False)


def note_actions(name, policy, observations):
    rows = [dict(observation=one, action=policy.act(one).tolist()) for one in observations]
    Path(name, "expected.json").write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
    Path(name, "run/.lock").unlink(missing_ok=True)


def _make_aided(cells, often):
    worker_config = often | dict(steps=45, replay_capacity=150)
    plan = dict(hidden=4, batch_size=8, warmup_steps=20) | worker_config
    ahead = relive.train("sample_envs:Corridor", "lookahead", out="model_3/run", model_hidden=4, **plan)
    note_actions("model_3", ahead.policy, cells)

    preprocessor = dict(env_kwargs={"image": True}, vae=True, vae_latents=2, vae_hidden=2)
    seeing = relive.train("sample_envs:Corridor", out="vae_3/run", **preprocessor, **plan)
    note_actions("vae_3", seeing.policy, [[[[cell]] * 6 for cell in one] for one in cells])

    edges = [("there", "is_far", "back", 1), ("back", "not is_far", "done", 1)]
    task = relive.Automaton(
        events=["is_far"], states=["there", "back", "done"], accept="done", edges=edges, detector="sample_envs:events"
    )
    knowledge = dict(task=task, heuristic="sample_envs:nearness", logic_epsilon=True, bins=2)
    table = relive.train("sample_envs:Corridor", "tabular", out="knowledge_3/run", **knowledge, **worker_config)
    note_actions("knowledge_3", table.policy, [{"observation": one, "logic_state": 0} for one in cells])


def _make_pictures():
    small = SMALL | dict(replay_capacity=40, steps=30, validation=False)
    relive.train("sample_envs:Screen", out="picture_3/run", **small, **QUIET)
    note_actions("picture_3", relive.load("picture_3/run"), [Screen().reset(seed=0)[0].tolist()])
    for name, settings in {"plain": {}, "vae": dict(vae=True, vae_latents=2, vae_hidden=2)}.items():
        trainer = lightning.Trainer(max_steps=2, logger=False, enable_checkpointing=False, accelerator="cpu")
        trainer.fit(AgentModule("sample_envs:Screen", **small, **settings))
        trainer.save_checkpoint(f"picture_3/{name}.ckpt")


def main():
    os.chdir(Path(__file__).parent)
    for folder in (*Path().glob("*_3"), "data_set_1"):
        shutil.rmtree(folder, ignore_errors=True)
    goals = [{name: [(i * j % 7) / 4 - 1] for j, name in enumerate(Slider.observation_space, 1)} for i in range(5)]
    cells = [[255 * (cell == place) for cell in range(6)] for place in range(6)]
    often = QUIET | dict(validation_episodes=2, validation_every_steps=100, progress=False)

    policy = relive.train("sample_envs:Slider", steps=300, out="format_3/run", **SMALL, **often).policy
    note_actions("format_3", policy, goals)
    relive.record(policy, Slider, steps=15, noise=0.5, out="data_set_1")
    alone = relive.train(data="data_set_1", steps=30, hidden=4, out="data_alone_3/run", hindsight=False, **QUIET)
    note_actions("data_alone_3", alone.policy, goals)
    config = Path("data_alone_3/run/config.toml")
    config.write_text(config.read_text().replace(f"{Path.cwd().as_posix()}/", "../../"))

    spaces = Corridor().observation_space, Corridor.action_space
    with relive.Online(*spaces, steps=99, out="online_3/run", **SMALL, **QUIET) as agent:
        for step in range(60):
            ticket = agent.act(cells[step % 6], user="ab"[step % 2])[1]
            if step != 50:
                agent.reward(ticket, step % 3)
    note_actions("online_3", agent.policy, cells)

    game = relive.train("player_envs:Crowded", steps=45, out="players_3/run", **SMALL, **often)
    note_actions("players_3", game.policy, [[0, 0], [1, 2], [2, 1]])

    apart = dict(actors=2, actor_request_steps=8, validation_process=True, hidden=4, batch_size=8)
    spread = relive.train("sample_envs:Corridor", "a3c", steps=45, out="actors_3/run", **apart, **often)
    note_actions("actors_3", spread.policy, cells)

    _make_aided(cells, often)
    _make_pictures()

    model = AgentModule("sample_envs:Corridor", steps=100, samples_per_epoch=80, prioritized=True, **SMALL)
    trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model)
    trainer.save_checkpoint("lightning_3/model.ckpt")
    note_actions("lightning_3", model.policy, cells)


if __name__ == "__main__":
    main()
