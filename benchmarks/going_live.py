"""Whether `Online` withdraws a bad policy and keeps a good one, when it is killed and resumed on the way.

python benchmarks/going_live.py [--seeds N] [--first-seed N]

The plant is examples/maintenance. The good policy is trained on its log with the defaults, and the bad one on the same
log with its profits negated. 200 machines spend a quarter in shadow, and then a fifth of them get the policy for a
year. In the second week of that, the folder is copied as a kill would leave it, and the run goes on from the copy.
"""

import argparse
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import relive

EXAMPLE = Path(__file__).parents[1] / "examples/maintenance"
sys.path.insert(0, str(EXAMPLE))
from plant import Machine, crew, write_log  # noqa: E402


def trial(run, seed, folder):
    """Returns the shadow's actions that were not the rule's, and the live week of any withdrawal."""
    rng = np.random.default_rng(seed)
    fleet = {f"{seed}-{number}": Machine(rng) for number in range(200)}
    given = dict(warm_start=run, fallback=crew, seed=seed, report=False, tensorboard=False, threads=1)
    agent, strays = relive.Online(shadow=True, out=folder / "first", **given), 0
    for week in range(-13, 52):
        if week == 0:
            agent.go_live(0.2)
        if week == 2:
            shutil.copytree(folder / "first", folder / "second")
            agent.close()
            agent = relive.Online(out=folder / "second", resume=True, **given)
        rows = {name: machine.reading() for name, machine in fleet.items()}
        for name, (decision, ticket) in agent.act_many(rows).items():
            strays += week < 0 and decision != crew(rows[name])
            agent.reward(ticket, fleet[name].week(decision))
        for name in fleet if week % 13 == 12 else ():
            agent.end(fleet[name].reading(), name)
        if agent.status["mode"] == "withdrawn":
            break
    agent.close()
    return strays, week + 1 if agent.status["mode"] == "withdrawn" else None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    given = tomllib.loads((EXAMPLE / "maintenance.toml").read_text()) | dict(progress=False, threads=1)
    with tempfile.TemporaryDirectory() as name:
        write_log(path := Path(name, "log.csv"))
        log = pd.read_csv(path, sep=";", decimal=",")
        for kind, sign in (("good", 1), ("bad", -1)):
            run = relive.train(data=log.assign(profit=sign * log.profit), out=Path(name, kind), **given)
            seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
            strays, weeks = zip(*(trial(run, seed, Path(name, f"{kind}{seed}")) for seed in seeds), strict=True)
            withdrawn = f"withdrawn on {sum(map(bool, weeks))} of {len(weeks)} seeds, in the weeks {weeks}"
            print(f"{kind}: {sum(strays)} actions in shadow were not the rule's; {withdrawn}", flush=True)


if __name__ == "__main__":
    main()
