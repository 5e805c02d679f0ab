"""Brings what earlier releases saved up to today's format, so that no other module knows of the earlier ones.

Format 1 has no images, history, masks or priorities. Format 2 has no continuous actions, goals, games, data, actors or
reward machines. Format 3 has no score, extra replay columns or live hyperparameters.
"""

import math
from collections.abc import Callable

import numpy as np

from relive.core.types import State

_PANEL_NOT_YET_SIZED = 2560  # validation's largest panel, which it shrinks once it has seen an episode


def upgraded(kind: str, version: int, state: State) -> State:
    """Returns the content of a safetensors file of that kind and format, as the current format has it."""
    return _UPGRADES[kind](state) if version < 4 and kind in _UPGRADES else state


def _policy(state: State) -> State:
    box = state.get("controls")
    if box:
        actions = _actions(box["fields"], (box["low"], box["high"]))
        outputs = dict.fromkeys(("action", "center", "spread"), ([len(box["low"])], "float32"))
    else:
        field = state["action"]
        actions = _actions([field], None)
        count = math.prod(field["counts"]) if field["counts"] else 2 ** min(64, math.prod(field["shape"]))
        outputs = {"action": ([], "int64"), "values": ([count], "float32")}
    fields = [{"name": name, "path": [], "shape": shape, "dtype": dtype} for name, (shape, dtype) in outputs.items()]
    absent: State = {"images": [], "view": {}, "temperature": 0.0, "noise": 0.0}
    return absent | state | {"actions": actions, "signature": {"outputs": fields}}


def _actions(fields: list[State], bounds: tuple[object, object] | None) -> State:
    names = [field["name"] for field in fields]
    return {"fields": fields, "continuous": bounds and {"names": names, "low": bounds[0], "high": bounds[1]}}


def _with_spaces(state: State) -> State:
    if spaces := state.get("spaces"):
        bounds = spaces["action_bounds"]
        spaces["actions"] = _actions(spaces["action"], None if bounds is None else tuple(bounds))
    return state


def _replay(rows: State) -> State:
    return {"extras/log_prob" if name == "log_chance" else name: column for name, column in rows.items()}


def _checkpoint(state: State) -> State:
    state.setdefault("exploration", None)
    for table in state["logs"]["tables"].values():
        table["pending"] = ""
    return _training(state)


def _lightning(state: State) -> State:
    state["replay"]["rows"] = _replay(state["replay"]["rows"])
    return _training(state)


def _training(state: State) -> State:
    state["model"].setdefault("agent", {})
    learner = state["learner"]
    learner |= {"counted": np.ravel(learner["counted"]).tolist(), "hyperparameters": {}, "replay_ratio": {"credit": 0}}
    return state | {"actor": _actor(state["actor"]), "validator": state["validator"] and _validator(state["validator"])}


def _actor(state: State) -> State:
    if "actors" in state:
        log_probs = state["rows"].pop("log_chance")
        state["rows"]["extras"] = {} if log_probs is None else {"log_prob": log_probs}
        for worker in state["actors"].values():
            worker["state"] = worker["state"] and _actor(worker["state"])
    elif "begun" in state:
        log_probs = state.get("explorer", {}).pop("log_chances", None)
        state["extras"] = {} if log_probs is None else {"log_prob": log_probs}
        state.setdefault("has_chosen", False)
        for episode in (*state["episodes"].values(), *state.setdefault("unseeded", {}).values()):
            episode.setdefault("earlier", np.zeros(0, np.int32))
    elif pending := state.get("ledger"):
        pending["has_latest"] = np.zeros(len(pending["trails"]), bool)
        pending["latests"] = {name: rows[:0] for name, rows in pending["firsts"].items()}
        pending |= {"long_silent": [], "extras": {}}
    return _with_spaces(state)


def _validator(state: State) -> State:
    """It held one best policy, with its mean return on episodes of its own."""
    best, job = state["best"], state.get("pending")
    champion = score = None
    if best:
        exploration = [best["epsilon"], best.get("temperature", 0.0), best.get("noise", 0.0)]
        champion = {"step": best["step"], "weights": best["weights"], "exploration": exploration, "episodes": []}
        score = {"policy_step": best["step"], "mean": best["mean_return"], "episodes": 0}
        score |= {"standard_error": None, "cut_at": None}
    selector = {
        "champion": champion,
        "kept": None,
        "score": score,
        "counts": [state["spent_steps"], 0, _PANEL_NOT_YET_SIZED, 0],
        "has_probed": False,
        "is_declining": False,
    }
    return {"selector": selector, "waiting": {"0": job | {"episodes": []}} if job else {}}


_UPGRADES: dict[str, Callable[[State], State]] = {
    "policy": _policy,
    "model": _with_spaces,
    "replay": _replay,
    "checkpoint": _checkpoint,
    "lightning": _lightning,
}
