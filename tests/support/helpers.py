"""What many tests share."""

import contextlib
import csv
import io
import json
import subprocess
import sys
from typing import NamedTuple

import relive
from relive.cli.main import main

# A run that does a few hundred small updates, for tests that are not about how well it learns.
QUICK = dict(steps=400, warmup_steps=100, hidden=(16,), batch_size=8, log_every_steps=100)


def quick_train(env, out, **settings):
    defaults = {name: value for name, value in QUICK.items() if not (name == "hidden" and "network" in settings)}
    return relive.train(env, out=out, progress=False, **defaults | settings)


def quick_flags():
    return [f"--set={name}={list(value) if isinstance(value, tuple) else value}" for name, value in QUICK.items()]


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*words):
    """Runs the command line in this process, which spares the import of torch."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return Finished(status, out.getvalue(), err.getvalue())


def command_in_new_process(*words, **options):
    done = subprocess.run([sys.executable, "-m", "relive", *map(str, words)], capture_output=True, text=True, **options)
    return Finished(done.returncode, done.stdout, done.stderr)


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]
