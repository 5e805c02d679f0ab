"""Feeds a training's events to a local MLflow store. Any other tracker takes them in the same way.

pip install mlflow-skinny sqlalchemy alembic        # or the whole of mlflow, which also has the viewer
python examples/mlflow_tracking.py CartPole-v1 --steps 30000
mlflow ui --backend-store-uri sqlite:///mlflow.db
"""

import argparse
import os
import time
import tomllib
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # it is read on import

import mlflow
from mlflow.entities import Metric

import relive


def track(training: relive.Training, store: Path) -> None:
    mlflow.set_tracking_uri(f"sqlite:///{store.absolute().as_posix()}")
    mlflow.set_experiment("relive")
    client = mlflow.MlflowClient()
    with mlflow.start_run(run_name=training.run.name) as run:
        mlflow.log_params(tomllib.loads((training.run / "config.toml").read_text(encoding="utf-8")))
        waiting: list[Metric] = []
        for event in training:
            now = int(1000 * time.time())
            waiting += [Metric(f"{event.kind}/{name}", value, now, event.step) for name, value in event.metrics.items()]
            if event.kind != "episode":  # a write for each short episode would cost more than the training
                client.log_batch(run.info.run_id, waiting)
                waiting = []
            if event.message:
                print(event.message)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train with relive, and track the run in MLflow.")
    parser.add_argument("env", nargs="?", default="CartPole-v1")
    parser.add_argument("--steps", type=int, default=30_000)
    parser.add_argument("--config", help="a TOML file of relive's settings")
    parser.add_argument("--out", help="relive's run folder")
    parser.add_argument("--store", type=Path, default=Path("mlflow.db"), help="MLflow's SQLite file")
    arguments = parser.parse_args()
    training = relive.Training(arguments.env, steps=arguments.steps, config=arguments.config, out=arguments.out)
    track(training, arguments.store)


if __name__ == "__main__":
    main()
