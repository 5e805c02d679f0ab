"""Kills a training again and again, resumes it each time, and compares the end with an unbroken run's, bit for bit.

python benchmarks/kills.py CartPole-v1 --steps 8000 --kills 20
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

COMPARED = ("last.safetensors", "policy.safetensors", "episodes.csv", "validation.csv")
MOMENTS = ("checkpoint", "training", "checkpoint", "training", "start")
PATIENCE_SECONDS = 300


def training_words(env: str, steps: int, run: Path) -> list[str]:
    return ["train", env, "--steps", str(steps), "--out", str(run), "--resume", "--set=log_every_steps=20"]


def start(words: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen([sys.executable, "-m", "relive", *words], stdout=output, stderr=output)


def logged_step(run: Path) -> int:
    with contextlib.suppress(OSError, IndexError, ValueError):
        return int((run / "progress.csv").read_bytes().split(b"\n")[-2].partition(b",")[0])
    return 0


def half_written(run: Path) -> set[tuple[str, int]]:
    """A file has this suffix from its first byte until it is whole and synced."""
    with contextlib.suppress(FileNotFoundError):
        return {(file.name, file.stat().st_mtime_ns) for file in run.glob("checkpoint/*.partial")}
    return set()


def kill_once(words: list[str], run: Path, moment: str, step: int, rng: random.Random) -> list[str]:
    """Starts the training and kills it: as it opens the run, or after `step` at any time or inside a checkpoint.

    Returns the checkpoint files that it left half written.
    """
    leftovers, starts = half_written(run), len(list(run.glob("tensorboard/*")))
    process, deadline = start(words, run.with_suffix(".log")), time.monotonic() + PATIENCE_SECONDS

    def wait_for(condition: Callable[[], object], pause: float) -> None:
        while not condition():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(
                    f"The training ended or hung before its kill:\n{run.with_suffix('.log').read_text()}"
                )
            time.sleep(pause)

    def is_caught_writing() -> bool:
        if not half_written(run) - leftovers:
            return False
        frozen = psutil.Process(process.pid)  # so that the write cannot end between the look and the kill
        frozen.suspend()
        wait_for(lambda: frozen.status() == psutil.STATUS_STOPPED, 0.001)
        if half_written(run) - leftovers:
            return True
        frozen.resume()
        return False

    try:
        wait_for(lambda: len(list(run.glob("tensorboard/*"))) > starts, 0.002 if moment == "start" else 0.02)
        if moment != "start":
            wait_for(lambda: logged_step(run) >= step, 0.01)
            time.sleep(rng.uniform(0, 0.05))
        if moment == "checkpoint":
            wait_for(is_caught_writing, 0.0002)
        wait_for(lambda: process.poll() is None, 0)
    finally:
        process.kill()
        process.wait()
    return sorted(name for name, _ in half_written(run) - leftovers)


def differing_files(first: Path, second: Path) -> list[str]:
    return [name for name in COMPARED if (first / name).read_bytes() != (second / name).read_bytes()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("env")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the moments, not of the training")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, killed = Path(scratch, "unbroken"), Path(scratch, "killed")
        words = [*training_words(arguments.env, arguments.steps, killed), "--set=checkpoint_every_seconds=0.05"]
        in_checkpoint = 0
        for number, step in enumerate(sorted(rng.sample(range(arguments.steps * 4 // 5), arguments.kills))):
            moment = MOMENTS[number % len(MOMENTS)]
            halves = kill_once(words, killed, moment, step, rng)
            in_checkpoint += bool(halves)
            print(f"kill {number + 1:2}: {moment:10} near step {logged_step(killed):6,}", *halves, flush=True)
        for run, command in ((killed, words), (unbroken, training_words(arguments.env, arguments.steps, unbroken))):
            if start(command, run.with_suffix(".log")).wait():
                raise RuntimeError(run.with_suffix(".log").read_text())
        differing = differing_files(unbroken, killed)
    print(f"{arguments.env}: {arguments.kills} kills, {in_checkpoint} of them with a checkpoint file half written.")
    print(f"Different: {', '.join(differing)}" if differing else f"The same, bit for bit: {', '.join(COMPARED)}")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
