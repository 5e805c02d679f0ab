import re
import runpy
import sys
from pathlib import Path

import pytest
import tomli_w
from helpers import QUICK, read_rows

import relive

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_mlflow_holds_what_the_run_folder_does(monkeypatch):
    Path("quick.toml").write_text(tomli_w.dumps(QUICK | {"report": False}))
    monkeypatch.setattr(sys, "argv", ["example", "--steps", "300", "--config", "quick.toml", "--out", "pole"])
    runpy.run_path(str(EXAMPLES / "mlflow_tracking.py"), run_name="__main__")

    from mlflow import MlflowClient  # only now, as the example has turned its telemetry off

    client = MlflowClient(f"sqlite:///{Path('mlflow.db').absolute().as_posix()}")
    (run,) = client.search_runs([client.get_experiment_by_name("relive").experiment_id])
    assert (run.info.status, run.data.params["env"], run.data.params["steps"]) == ("FINISHED", "CartPole-v1", "300")
    for metric, file, column in [
        ("episode/return", "episodes.csv", "return"),
        ("progress/loss", "progress.csv", "loss"),
        ("validation/validation_return", "validation.csv", "validation_return"),
    ]:
        logged = [(row["step"], row[column]) for row in read_rows(Path("pole", file)) if column in row]
        assert logged
        assert sorted((one.step, one.value) for one in client.get_metric_history(run.info.run_id, metric)) == logged


def test_the_radios_learn_to_share_their_channels():
    main = runpy.run_path(str(EXAMPLES / "radio_channels.py"))["main"]
    assert main(["--slots", "1500"]) >= 2.7  # of 3, where random choices get 1.27


@pytest.mark.parametrize(
    ("name", "words", "said"),
    [
        ("learned_model", ["--share", "0.005"], r"(?s)its error is .*inside: \d+ .*lookahead: \d+ .*dyna: \d+ "),
        ("latent_vision", ["--share", "0.002"], r"reaches the red disc in \d+%"),
        ("stock_control", ["--steps", "100", "--quarters", "3"], r"The rule earns 1\d{3} a quarter"),
        ("door_key", ["--steps", "20"], r"It succeeds in \d+%"),
    ],
)
def test_a_script_runs_to_its_end(name, words, said, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](words)
    assert re.search(said, capsys.readouterr().out)


@pytest.mark.parametrize(
    "settings",
    [
        dict(config=EXAMPLES / "grid_world.toml"),
        dict(config=EXAMPLES / "goal_images.toml"),
        dict(env="relive/Errands-v0", env_kwargs={"task": False}, task=EXAMPLES / "errands.toml"),
        dict(env=f"{EXAMPLES}/maze_heuristic.py:maze", heuristic=f"{EXAMPLES}/maze_heuristic.py:nearness"),
    ],
)
def test_a_config_a_task_or_a_heuristic_trains(settings):
    worker_config = dict(steps=24, warmup_steps=20, validation=False, report=False, progress=False)
    assert relive.train(**settings, **worker_config).updates > 0


def test_the_heating_example_goes_from_its_config_to_a_page():
    result = relive.train(config=EXAMPLES / "heating/heating.toml", out="run", progress=False, **QUICK, limits={})
    found = relive.explain(result, scenarios=["held-out:years=[2024]"], episodes=3, info_sum=["cold_hours"])
    assert set(found.importance) == {"hour", "inside", "outside", "sun", "price", "charge"}
    rules = [one.baselines[0] for one in (found.figures.verdict, found.scenarios["held-out"])]
    assert rules[0].name == "building.py:thermostat" and rules[1].mean_return < rules[0].mean_return
    assert found.figures.verdict.figures["cold_hours"].baselines["building.py:thermostat"] == 0


def test_the_maintenance_example_goes_from_a_spreadsheet_to_a_live_system(monkeypatch):
    monkeypatch.syspath_prepend(folder := EXAMPLES / "maintenance")
    runpy.run_path(str(folder / "plant.py"))["write_log"]("log.csv", machines=150)
    result = relive.train(config=folder / "maintenance.toml", data="log.csv", steps=4500, progress=False)
    assert result.estimate.verdict == "better" and result.policy.act({"model": "B-200", "vibration": 9}) == "service"
    status = runpy.run_path(str(folder / "go_live.py"))["main"](result, machines=60)
    assert status["mode"] == "live" and status["gain"] > 0
