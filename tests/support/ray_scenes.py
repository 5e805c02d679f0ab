"""What test_ray.py runs inside a network of its own: python ray_scenes.py STEPS.

The head is started as relive starts one, and the second node from Python, so that Ray tries to reach nothing.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import ray  # before relive starts it, as a user's script may

import relive
from relive.actors.remote import ray_cluster

POLE = """
import os
from pathlib import Path

import gymnasium as gym
import ray
from pole_parts import NAME

def make():
    if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
        Path({marks!r}, f"{{os.getpid()}} {{ray.get_runtime_context().get_node_id()}}").touch()
    return gym.make(NAME)
"""


@contextlib.contextmanager
def two_nodes():
    with ray_cluster.connected("local"):
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        address = ray.get_runtime_context().gcs_address
        ports = dict(min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0, metrics_export_port=0)
        second = Node(RayParams(gcs_address=address, num_cpus=2, object_store_memory=2**27, **ports), head=False)
        try:
            while sum(node["Alive"] for node in ray.nodes()) < 2:
                pass
            yield address, second
        finally:
            second.kill_all_processes(check_alive=False)


def write_environment():
    for folder in ("code", "marks"):
        Path(folder).mkdir(exist_ok=True)
    Path("code/pole.py").write_text(POLE.format(marks=str(Path("marks").absolute())))
    Path("code/pole_parts.py").write_text("NAME = 'CartPole-v1'\n")


def nodes_used():
    return len({path.name.split()[1] for path in Path("marks").iterdir()})


def exposure(address):
    """What another machine, or another user of this one, could get at."""
    listening = {one.laddr.ip for one in psutil.net_connections("tcp") if one.status == psutil.CONN_LISTEN}
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    stranger = {name: value for name, value in os.environ.items() if not name.startswith("RAY_AUTH")}
    stranger |= {"HOME": os.getcwd(), "RAY_AUTH_MODE": "disabled"}
    code = f"import ray; print(len(ray._raylet.GcsClient({address!r}).get_all_node_info(timeout=5)))"
    asked = [
        subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
        for env in (None, stranger)
    ]
    return {
        "listening": sorted(listening),
        "is_private": any(folder.stat().st_mode & 0o077 == 0 for folder in session.parents),
        "owner": asked[0].stdout.strip(),
        "stranger": asked[1].stdout + asked[1].stderr[-1000:],
    }


def relive_command(*words):
    done = subprocess.run([sys.executable, "-m", "relive", *map(str, words), "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def sweep(address, steps):
    words = ["sweep", "code/pole.py:make", "--seeds", 2, "--steps", steps, "--out", "sweep"]
    runs = relive_command(*words, "--set", f"ray_address={address}")["runs"]
    scores = [relive.evaluate(run["run"], episodes=20).mean_return for run in runs]
    return {"statuses": [run["status"] for run in runs], "scores": scores}


def train_and_lose_a_node(address, node, steps):
    """Once the run has begun, its files are gone, as they would be absent on another machine."""
    training = relive.Training("code/pole.py:make", actors=4, ray_address=address, steps=steps, out="run")
    notices = []
    used = nodes_used()
    for file in Path("code").glob("*.py"):
        file.unlink()
    for event in training:
        if event.kind == "notice":
            notices.append(event.message)
        if node and event.step >= steps / 3:
            node.kill_all_processes(check_alive=False)
            node = None
    score = relive.evaluate(training.result.policy, "CartPole-v1").mean_return
    found = {"steps": training.result.steps, "stored": training._loop.learner.buffer.transitions}
    return found | {"nodes": used, "notices": notices, "score": score}


def main(steps):
    assert set(psutil.net_if_addrs()) == {"lo"}, "Run this in a network namespace that has only loopback."
    write_environment()
    with two_nodes() as (address, second):
        outcome = {"exposure": exposure(address)}
        outcome |= {"sweep": sweep(address, steps), "train": train_and_lose_a_node(address, second, steps)}
    Path("outcome.json").write_text(json.dumps(outcome))
    print(outcome, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]))
