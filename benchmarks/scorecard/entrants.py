"""Runs one entrant on one task, on one core, and prints the outcome as JSON.

python benchmarks/scorecard/entrants.py ENTRANT TASK SEED
"""

import copy
import itertools
import json
import os
import sys
import tempfile
import tomllib
from pathlib import Path

from judge import Judge
from tasks import TASKS

ZOO = tomllib.loads(Path(__file__).with_name("zoo.toml").read_text())
ENDLESS = 10**9
REPLAY_CAPACITY = 200_000  # for RLtools, whose default is the run's length


def run_relive(name, seed, judge, agent=None):
    import relive

    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        # No return is this high, so only the judge ends the run. Its own validation goes on, and costs it time.
        limits = dict(steps=task.steps) if task.steps else dict(stop_at=1e30)
        limits |= dict(seed=seed, threads=1, device="cpu")
        training = relive.Training(task.make, agent, out=Path(folder, "run"), **limits)
        for event in training:
            if not task.steps and judge.ends_race(event.step, lambda: live_player(training.policy)):
                break
        if task.steps:
            judge.score(lambda: saved_player(training.result.policy))
            judge.score_last(lambda: saved_player(relive.load(training.run, which="last")))


def live_player(policy):
    return lambda playing: [policy.act(observation) for observation in playing.values()]


def saved_player(policy):
    """A copy for each lane, since a policy may remember its episode."""
    copies = {}

    def act(env_index, observation):
        if env_index not in copies:
            copies[env_index] = copy.copy(policy)
        return copies[env_index].act(observation)

    return lambda playing: [act(env_index, observation) for env_index, observation in playing.items()]


def run_random(name, seed, judge):
    space = TASKS[name].make().action_space
    space.seed(seed)
    judge.score(lambda: lambda playing: [space.sample() for _ in playing])


def run_rltools(name, seed, judge):
    os.environ["RL_TOOLS_FORCE_MKL"] = "1"
    import gymnasium
    import numpy as np
    import rltools

    def make():  # it takes only actions from -1 to 1
        return gymnasium.wrappers.RescaleAction(TASKS[name].make(), np.float32(-1), np.float32(1))

    def player(playing):
        return [bound * np.clip(state.action(observation), -1, 1) for observation in playing.values()]

    bound = TASKS[name].make().action_space.high
    lengths = dict(STEP_LIMIT=ENDLESS, REPLAY_BUFFER_CAP=REPLAY_CAPACITY)
    state = rltools.SAC(make, enable_evaluation=False, interface_name=f"scorecard_{name}", **lengths).State(seed)
    for step in itertools.count(1):
        state.step()
        if step % 100 == 0 and judge.ends_race(step, lambda: player):
            break


def run_peer(entrant, name, seed, judge):
    import numpy as np

    task = TASKS[name]
    model = build_peer(entrant, name, seed)
    scaler = model.get_vec_normalize_env()

    def player(playing):
        batch = np.stack(list(playing.values()))
        return model.predict(scaler.normalize_obs(batch) if scaler else batch, deterministic=True)[0]

    if task.steps:
        model.learn(task.steps)
        judge.score(lambda: player)
    else:
        model.learn(ENDLESS, callback=lambda *_: not judge.ends_race(model.num_timesteps, lambda: player))


def build_peer(entrant, name, seed):
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    task, library = TASKS[name], stable_baselines3
    if entrant == "sbx-tuned":
        import sbx as library
    settings = {} if entrant == "sb3-default" else dict(ZOO["ppo" if entrant == "ppo-tuned" else "off_policy"][name])
    if task.package == "minigrid":  # whose codes, all below 11, would otherwise be divided by 255
        settings["policy_kwargs"] = {"normalize_images": False}
    env = make_vec_env(task.make, settings.pop("envs", 1), seed)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    kind = "PPO" if entrant == "ppo-tuned" else "SAC" if env.action_space.shape else "DQN"

    # A race goes on past the published length, and each schedule still ends where that says.
    share = 1 if task.steps else settings.pop("steps") / ENDLESS
    if kind == "DQN":
        settings["exploration_fraction"] = share * settings.get("exploration_fraction", 0.1)
    for key in settings.pop("falling", ()):
        settings[key] = lambda left, start=settings[key]: start * max(0.01, 1 - (1 - left) / share)
    return getattr(library, kind)("MlpPolicy", env, seed=seed, device="cpu", **settings)


def keep_to_one_core(entrant):
    os.environ |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    if entrant == "sbx-tuned" and hasattr(os, "sched_setaffinity"):  # JAX sizes its threads by this alone
        current = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[36])
        os.sched_setaffinity(0, {current})


if __name__ == "__main__":
    entrant, name, seed = sys.argv[1], sys.argv[2], int(sys.argv[3])
    keep_to_one_core(entrant)
    judge = Judge(TASKS[name], seed)
    if entrant == "relive":
        run_relive(name, seed, judge)
    elif entrant == "relive-ppo":
        run_relive(name, seed, judge, "ppo")
    elif entrant == "random":
        run_random(name, seed, judge)
    elif entrant == "rltools":
        run_rltools(name, seed, judge)
    else:
        run_peer(entrant, name, seed, judge)
    print(json.dumps(judge.outcome))
