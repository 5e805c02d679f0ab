"""Brings what earlier releases saved up to today's format, so that no other module knows of the earlier ones.

Format 1 has no images, history, masks or priorities. Format 2 has no continuous actions, goals, games, data, actors or
reward machines. Format 3 has no score, extra replay columns, live hyperparameters or sources of settings.
"""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from relive.core.types import State

_PANEL_NOT_YET_SIZED = 2560  # validation's largest panel, which it shrinks once it has seen an episode

# What a config.toml or a sweep of each format meant by saying nothing, where these are now automatic.
UNSAID: dict[int, State] = {4: {}, 3: {"action_branches": False, "adapt": False}}
UNSAID[2] = UNSAID[3] | {"hindsight": False, "success_rate": False, "logic_keys": [], "counterfactual": False}
UNSAID[1] = UNSAID[2] | {"pixels": False, "action_masks": False, "atari": False, "device": "cpu"}

UNSET = (None, "none", "auto")  # as settings are stored and typed
# Format 4 changed these defaults for images, and the last for all. Work that began earlier keeps its own.
CHANGED_DEFAULTS = (
    "image_encoder", "head", "hidden", "prioritized", "n_step", "replay_capacity", "vae_keypoints", "history",
    "priority_by",
)  # fmt: skip

# Up to format 3, a public class or function was stored under the inner module that defined it.
_INNER_MODULES = {
    "relive.agents.a3c_settings": ("A3C",),
    "relive.agents.actor_critic_settings": ("DDPG", "SAC", "TD3"),
    "relive.agents.algorithm_settings": ("Algorithm",),
    "relive.agents.dqn_settings": ("DQN",),
    "relive.agents.offline_settings": ("CQL", "IQL"),
    "relive.agents.planner_settings": ("Lookahead", "Tabular"),
    "relive.api.simulation": ("Simulated",),
    "relive.envs.atari": ("make_atari",),
    "relive.envs.automaton": ("Automaton",),
    "relive.envs.bundled.bit_flipping": ("BitFlipping",),
    "relive.envs.bundled.grid_world": ("GridWorld",),
}
_PUBLIC_NAMES = {f"{module}:{name}": f"relive:{name}" for module, names in _INNER_MODULES.items() for name in names}


def upgraded_config(version: int, settings: State) -> State:
    """Returns the settings of a run's config.toml of that format, with all that it implied spelled out."""
    # Before there was round_images, pictures were always rounded. Since then, a run with images always states it.
    rounding = {"round_images": True} if settings.get("pixels") is True else {}
    baseline: State = {"baseline": []} if version < 4 and settings.get("validation") is True else {}
    keypoints = {"vae_keypoints": 0} if version < 4 and settings.get("vae") is True else {}
    encoder = {"image_encoder": "flat"} if version < 4 and _has_automatic_encoder(settings) else {}
    is_by_loss = version < 4 and settings.get("prioritized") is True and settings.get("head", "scalar") != "scalar"
    priorities = {"priority_by": "loss"} if is_by_loss else {}
    return UNSAID[version] | rounding | baseline | keypoints | priorities | with_public_names(settings) | encoder


def _has_automatic_encoder(settings: State) -> bool:
    is_replaced = settings.get("vae") is True or any(settings.get(one) not in UNSET for one in ("encoder", "network"))
    return settings.get("pixels") is True and settings.get("image_encoder", "") in UNSET and not is_replaced


def changed_defaults_in(settings: State) -> State:
    """Returns the values of `CHANGED_DEFAULTS` in these upgraded settings."""
    names = CHANGED_DEFAULTS if settings.get("pixels") is True else CHANGED_DEFAULTS[-1:]
    return {name: settings[name] for name in names if settings.get(name) not in UNSET}


def with_public_names(settings: State) -> State:
    """Returns the settings with each inner path of a public class replaced by `relive:Name`."""
    return {
        name: _PUBLIC_NAMES.get(value, value) if isinstance(value, str) else value for name, value in settings.items()
    }


def guessed_sources(
    values: State, *, defaults: Mapping[str, Any], automatic: Collection[str], preset: str, preset_values: State
) -> dict[str, str]:
    """Returns a likely source for each of an agent's `values`, for a config that was saved without its sources."""

    def source(name: str, value: Any) -> str:
        if name in preset_values:
            return f"preset {preset}" if value == preset_values[name] else "config file"
        if name == "epsilon" and value == 0 and values.get("noisy"):
            return "rule noisy_nets"
        if value is None if defaults[name] is None else value == defaults[name]:
            return "default"
        return "earlier run" if name in automatic else "config file"

    return {name: source(name, value) for name, value in values.items()}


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


def _vae(state: State) -> State:
    return state | {"settings": state["settings"] | {"vae_keypoints": 0}}


def _replay(rows: State) -> State:
    return {"extras/log_prob" if name == "log_chance" else name: column for name, column in rows.items()}


def _checkpoint(state: State) -> State:
    state.setdefault("exploration", None)
    state["adaptation"] = {}
    for table in state["logs"]["tables"].values():
        table["pending"] = ""
    return _training(state)


def _lightning(state: State) -> State:
    state["replay"]["rows"] = _replay(state["replay"]["rows"])
    return _training(state)


def _training(state: State) -> State:
    state["model"].setdefault("agent", {})
    if state["settings"].get("image_encoder", "") is None:  # which now has a name
        del state["settings"]["image_encoder"]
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
    "vae": _vae,
    "replay": _replay,
    "checkpoint": _checkpoint,
    "lightning": _lightning,
}
