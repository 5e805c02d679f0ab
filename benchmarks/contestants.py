"""Times one library on one workload, and prints its steps per second. `speed.py` runs this in a new process.

python benchmarks/contestants.py LIBRARY WORKLOAD.toml THREADS TIMED_STEPS DEVICE PRECISION
"""

import os
import sys
import tempfile
import time
import tomllib
from pathlib import Path

# Timing starts once the warm-up, compilation and a few bursts of updates are behind.
SETTLING_STEPS, SETTLING_STEPS_IF_SLOW = 1024, 128


def time_relive(workload, path, threads, device, first, last, folder):
    import relive

    marks = {}
    settings = dict(steps=last + 1000, threads=threads or None, device=device, precision=workload["precision"])
    training = relive.Training(config=path, out=Path(folder, "run"), **settings)
    # Events come at least once in 1,000 steps, so the marks are the first at or after each end.
    for event in training:
        for mark in (first, last):
            if event.step >= mark and mark not in marks:
                marks[mark] = (event.step, time.perf_counter())
        if last in marks:
            break
    return (marks[last][0] - marks[first][0]) / (marks[last][1] - marks[first][1])


def peer_arguments(workload, folder):
    burst = workload.get("update_every_steps", 1)
    if workload.get("agent") == "sac":
        own = dict(tau=workload["tau"])
    else:
        own = dict(target_update_interval=workload["target_sync_steps"])
        own |= dict(exploration_initial_eps=workload["epsilon"], exploration_final_eps=workload["epsilon"])
    return dict(
        learning_rate=workload["learning_rate"],
        buffer_size=workload["replay_capacity"],
        learning_starts=workload["warmup_steps"],
        batch_size=workload["batch_size"],
        train_freq=burst,
        gradient_steps=round(burst * workload["updates_per_step"]),
        tensorboard_log=folder,
        seed=0,
        **own,
    )


def time_peer(model, first, last):
    model.learn(first)
    steps, started = model.num_timesteps, time.perf_counter()
    model.learn(last - first, reset_num_timesteps=False)
    model.predict(model.observation_space.sample(), deterministic=True)  # JAX may still be computing
    return (model.num_timesteps - steps) / (time.perf_counter() - started)


def peer_ppo(kind, workload, folder, device):
    from stable_baselines3.common.env_util import make_vec_env

    env = make_vec_env(workload["env"], workload["envs"], seed=0)
    sizes = dict(n_steps=workload["rollout_steps"] // workload["envs"], batch_size=workload["batch_size"])
    own = dict(n_epochs=workload["epochs"], policy_kwargs={"net_arch": workload["hidden"]}, tensorboard_log=folder)
    return kind("MlpPolicy", env, seed=0, device=device, **sizes, **own)


def time_sb3(workload, path, threads, device, first, last, folder):
    import stable_baselines3
    import torch

    torch.set_num_threads(threads)
    network = {"net_arch": workload["hidden"]}
    if workload.get("agent") == "ppo":
        return time_peer(peer_ppo(stable_baselines3.PPO, workload, folder, device), first, last)
    policy, env = "MlpPolicy", workload["env"]
    if "image_encoder" in workload:
        import ale_py  # noqa: F401
        from stable_baselines3.common.env_util import make_atari_env
        from stable_baselines3.common.vec_env import VecFrameStack

        # Its Nature network includes the layer of 512.
        policy, env, network = "CnnPolicy", VecFrameStack(make_atari_env(env, seed=0), workload["history"]), None
    kind = getattr(stable_baselines3, workload.get("agent", "dqn").upper())
    model = kind(policy, env, policy_kwargs=network, device=device, **peer_arguments(workload, folder))
    return time_peer(model, first, last)


def time_sbx(workload, path, threads, device, first, last, folder):
    import sbx

    if workload.get("agent") == "ppo":
        return time_peer(peer_ppo(sbx.PPO, workload, folder, device), first, last)
    network = {"net_arch": workload["hidden"]}
    kind = getattr(sbx, workload.get("agent", "dqn").upper())
    model = kind("MlpPolicy", workload["env"], policy_kwargs=network, **peer_arguments(workload, folder))
    return time_peer(model, first, last)


def time_rltools(workload, path, threads, device, first, last, folder):
    os.environ |= {"MKL_NUM_THREADS": str(threads), "RL_TOOLS_FORCE_MKL": "1"}
    import gymnasium
    import rltools

    def make():  # it takes only actions from -1 to 1
        return gymnasium.wrappers.RescaleAction(gymnasium.make(workload["env"]), -1, 1)

    width, batch = workload["hidden"][0], workload["batch_size"]
    sizes = dict(ACTOR_HIDDEN_DIM=width, CRITIC_HIDDEN_DIM=width, ACTOR_BATCH_SIZE=batch, CRITIC_BATCH_SIZE=batch)
    own = dict(STEP_LIMIT=workload["replay_capacity"], OPTIMIZER_ALPHA=workload["learning_rate"])
    name = f"relive_{width}_{batch}"  # under which it keeps what it compiles
    state = rltools.SAC(make, enable_evaluation=False, interface_name=name, **sizes, **own).State(0)
    for _ in range(first):
        state.step()
    started = time.perf_counter()
    for _ in range(last - first):
        state.step()
    return (last - first) / (time.perf_counter() - started)


LIBRARIES = {"relive": time_relive, "sb3": time_sb3, "sbx": time_sbx, "rltools": time_rltools}

if __name__ == "__main__":
    library, path, threads, steps, device, precision = sys.argv[1:]
    workload = tomllib.loads(Path(path).read_text()) | {"precision": precision}
    is_slow = "image_encoder" in workload or workload.get("agent") == "sac"
    first = workload.get("warmup_steps", 0) + (SETTLING_STEPS_IF_SLOW if is_slow else SETTLING_STEPS)
    first += workload.get("rollout_steps", 0)
    with tempfile.TemporaryDirectory() as folder:
        print(LIBRARIES[library](workload, path, int(threads), device, first, first + int(steps), folder))
