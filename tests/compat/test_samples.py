"""Runs that earlier versions saved still load and resume. samples/README.md says how each was made."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows
from log_tools import machine_log, threshold
from run_tools import differences, resume, train
from sample_envs import Corridor, Screen, Slider

import relive
from relive.agents.auxiliary.files import VaeFile
from relive.core.files import FORMAT
from relive.data.load import read_data
from relive.engine.runtime import open_session
from relive.reporting.groups import group_runs
from relive.reporting.load_runs import read_records
from relive.reporting.sweep_index import Plan, SweepFolder

FOLDER = Path(__file__).parent / "samples"
SAMPLES = sorted(FOLDER.glob("format_*"))
SEARCH = ["tune", "CartPole-v1", "--steps", "60", "--trials", "2", "--seeds", "1", "--over", "tau=0.01..0.5"]
SEARCH += ["--set", "hidden=4", "--set", "tensorboard=false", "--set", "report=false"]
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


def test_every_format_has_a_sample():
    assert {f"format_{number}" for number in range(1, FORMAT + 1)} <= {sample.name for sample in SAMPLES}


def masks_of(row):
    return {"mask": row["mask"]} if "mask" in row else {}


@pytest.mark.parametrize("sample", sorted(FOLDER.glob("*/run")), ids=lambda run: run.parent.name)
def test_the_policy_acts_as_it_did(sample):
    policy = relive.load(sample)
    for row in json.loads((sample.parent / "expected.json").read_text()):
        if "values" in row:
            values = policy.values(row["observation"], **masks_of(row))
            assert values == pytest.approx(row["values"], rel=1e-4, abs=1e-5)
        assert policy.act(row["observation"], **masks_of(row)) == pytest.approx(row["action"], abs=1e-4)


@every_sample
def test_the_run_resumes(sample):
    shutil.copytree(sample / "run", "run")
    notices = resume("run", steps=400)
    assert [notice for notice in notices if "rounding may differ" not in notice] == []
    assert relive.load("run", "last").step == 400
    before, after = read_rows(sample / "run/episodes.csv"), read_rows("run/episodes.csv")
    assert after[: len(before)] == before
    assert sum(row["length"] for row in after) == after[-1]["step"] > 300  # so the open episode went on

    if (sample / "episodes_to_400.csv").exists():  # as the version that made it went on
        assert after == read_rows(sample / "episodes_to_400.csv")
        first = json.loads((sample / "expected.json").read_text())[0]
        values = relive.load("run", "last").values(first["observation"], **masks_of(first) and {"mask": [True] * 3})
        np.testing.assert_allclose(values, json.loads((sample / "values_at_400.json").read_text()), atol=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "data_alone_3",
        "players_3",
        "actors_3",
        "model_3",
        "vae_3",
        "picture_3",
        "knowledge_3",
        "recurrent_4",
        "ppo_4",
        "spaces_4",
        "limits_4",
        "pooled_4",
        "vae_4",
    ],
)
def test_every_other_kind_of_run_resumes(name):
    shutil.copytree(FOLDER / name / "run", "run")
    notices = resume("run", steps=70)
    assert [notice for notice in notices if not re.search("rounding may differ|episode reached", notice)] == []
    assert relive.load("run", "last").step == 70


def test_a_saved_model_vae_and_exhibits_serve_again():
    simulated = relive.Simulated(FOLDER / "model_3/run")
    simulated.reset(seed=0)
    assert simulated.step(1)[0] in Corridor().observation_space

    train("second", Corridor, env_kwargs={"image": True}, vae=True, vae_file=FOLDER / "vae_3/run", steps=2)
    kept, saved = (VaeFile.read(run).weights for run in ("second", FOLDER / "vae_3/run"))
    np.testing.assert_equal(kept, saved)

    assert command("report", FOLDER / "knowledge_3/run", "--out", "page.html").status == 0
    assert "not is_far" in Path("page.html").read_text(encoding="utf-8")


def test_a_live_run_resumes_with_its_waiting_steps():
    shutil.copytree(FOLDER / "online_3/run", "run")
    with relive.Online(Corridor().observation_space, Corridor.action_space, out="run", resume=True) as agent:
        assert (agent.counts["steps"], agent.counts["waiting_steps"]) == (54, 6)
        agent.reward(("a", 50), 1)
        assert (agent.counts["steps"], agent.counts["waiting_steps"]) == (58, 2)


def test_a_run_that_tunes_itself_resumes_with_its_holdout():
    shutil.copytree(FOLDER / "table_4/run", "run")
    before = json.loads(Path("run/estimate.json").read_text())
    result = relive.resume("run", steps=70, progress=False)
    assert result.steps == 70 and result.estimate.logged_return == pytest.approx(before["logged_return"])
    assert relive.evaluate("run", data=machine_log(threshold(5, 0.2), 60).replace({"wear": {7: None}})).episodes == 18


def test_a_live_run_resumes_with_its_share_and_its_log():
    shutil.copytree(FOLDER / "live_4/run", "run")
    with relive.Online(fallback=lambda row: "run", out="run", resume=True) as agent:
        assert (agent.status["share"], agent.counts["waiting_steps"]) == (0.5, 12)
        agent.reward(agent.act(dict(model="A-100", wear=3), 0)[1], 80)
    assert len(Path("run/decisions.csv").read_text().splitlines()) == 1 + 13


def test_the_data_set_opens():
    logged = read_data(str(FOLDER / "data_set_1"), {})
    assert logged.summary().startswith("15 steps in 2 episodes")
    assert logged.spaces.observation_space == Slider.observation_space
    moves = np.diff(logged.observation["achieved_goal"][:12], axis=0)
    np.testing.assert_allclose(moves, np.round(logged.action[""][1:12] - 1) / 10, atol=1e-6)


def test_lightnings_checkpoint_opens_and_goes_on():
    from lightning import Trainer

    from relive.lightning import AgentModule

    model = AgentModule.load_from_checkpoint(FOLDER / "lightning_3/model.ckpt")
    for row in json.loads((FOLDER / "lightning_3/expected.json").read_text()):
        assert model.policy.act(row["observation"]) == row["action"]
    trainer = Trainer(max_epochs=-1, logger=False, enable_checkpointing=False, accelerator="cpu")
    trainer.fit(model, ckpt_path=FOLDER / "lightning_3/model.ckpt")
    assert trainer.global_step == 40


@pytest.mark.parametrize("name", ["plain", "vae"])
def test_lightnings_checkpoint_on_pictures_keeps_its_network(name):
    pytest.importorskip("lightning")
    import torch

    from relive.lightning import AgentModule

    path = FOLDER / f"picture_3/{name}.ckpt"
    checkpoint = torch.load(path, weights_only=True)
    torch.testing.assert_close(AgentModule.load_from_checkpoint(path).state_dict(), checkpoint["state_dict"])

    vae = dict(vae=True, vae_latents=2, vae_hidden=2) if name == "vae" else {}
    small = dict(hidden=4, batch_size=8, replay_capacity=40, warmup_steps=20, steps=30, validation=False)
    model = AgentModule("sample_envs:Screen", **small, **vae)  # as the program that saved it does
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    torch.testing.assert_close(model.state_dict(), checkpoint["state_dict"])


def test_a_policy_on_pictures_starts_a_run_without_its_folder():
    source = shutil.copy(FOLDER / "picture_3/run/policy.safetensors", "alone")
    first = relive.train(Screen, out="run", warm_start=source, steps=2, warmup_steps=9, validation=False)
    frame = Screen().reset(seed=0)[0]
    np.testing.assert_allclose(first.policy.values(frame), relive.load(source).values(frame), atol=1e-5)
    assert relive.resume(first, steps=4).steps == 4


def test_the_runs_of_a_sweep_on_pictures_all_have_one_network():
    shutil.copytree(FOLDER / "picture_3/run", "sweep/seed_0")
    runs = {f"seed_{seed}": dict(env="sample_envs:Screen", agent="dqn", seed=seed) for seed in range(2)}
    folder = SweepFolder("sweep")
    folder.save_plan(Plan(["seed"], runs, format=3))
    theirs = dict(image_encoder="flat", head="scalar", hidden=[4], prioritized=False)
    assert theirs.items() <= folder.settings("seed_1").items()


@pytest.mark.parametrize("name", ["format_1_image", "format_1_mask"])
def test_a_config_from_before_images_and_masks_repeats_its_run(name):
    relive.train(config=FOLDER / name / "run/config.toml", out="run", progress=False)
    assert differences(FOLDER / name / "run", "run", ["episodes.csv"]) == []


def test_a_report_groups_an_old_run_with_new_ones_of_the_same_settings():
    settings = dict(steps=300, hidden=8, warmup_steps=None, replay_capacity=1000, validation_every_steps=100)
    train("new", "CartPole-v1", **settings, seed=1)
    assert [group.label for group in group_runs(read_records([FOLDER / "format_1/run", "new"]))] == ["all runs"]


def test_a_saved_search_and_its_sweep_go_on():
    shutil.copytree(FOLDER / "tune_3", "search")
    done = command(*SEARCH, "--out", "search", "--json")
    assert done.json["trials"] == json.loads((FOLDER / "tune_3/tune.json").read_text())["trials"]
    best, before = (tomllib.loads((folder / "best.toml").read_text()) for folder in (Path("search"), FOLDER / "tune_3"))
    assert best == before | {"format": FORMAT}
    assert command("train", "--config", "search/best.toml", "--json").json["steps"] == 60


def test_an_export_runs_as_its_policy_did():
    rows = json.loads((FOLDER / "format_1/expected.json").read_text())
    observations = np.float32([row["observation"] for row in rows])
    actions, values = open_session((FOLDER / "export_3.onnx").read_bytes()).run(None, {"observation": observations})
    assert actions.tolist() == [row["action"] for row in rows]
    np.testing.assert_allclose(values, [row["values"] for row in rows], rtol=1e-4, atol=1e-5)
