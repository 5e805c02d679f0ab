"""What a new run takes from the one that it starts from, before its networks are built: the agent and its settings."""

import re

import numpy as np

from relive.agents.offline.settings import TUNABLE
from relive.agents.registry import AGENTS, USUAL
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.weights import INHERITED
from relive.builder.config import Config, configure
from relive.core.choices import Choices
from relive.core.errors import ReliveError
from relive.core.migrations import UNSAID
from relive.core.run_dir import RunFolder, as_path
from relive.core.types import Arrays, State
from relive.envs.actions.spec import ActionSpec
from relive.policy.file import PolicyFile
from relive.policy.file_kinds import read_policy
from relive.settings.resolve import WARM_START, Layers, Mode, Sources
from relive.settings.toml import read_toml
from relive.training.settings import RunSettings


def with_source_agent(config: Config) -> Config:
    """Returns the config with the source run's agent, if it names none and that is no kind of DQN."""
    if config.unsettled is None or config.run.warm_start is None or config.run.data is not None:
        return config
    name = str(source_config(config.run).get("agent"))
    if name not in AGENTS or issubclass(AGENTS[name], AGENTS[USUAL[0]]):
        return config
    base, given = config.unsettled
    return configure(base, given | {"agent": name}).with_agent_source(WARM_START)


def with_source_log(config: Config) -> Config:
    """Returns the config of a run that takes over from offline RL, with that run's log, agent and caution.

    It is for a run in which a rule acts. Those actions alone say nothing of the others, whose values would drift.
    """
    source = config.run.warm_start
    if config.unsettled is None or source is None or config.run.data is not None:
        return config
    stored, (base, given) = source_config(config.run), config.unsettled
    agent = AGENTS.get(str(stored.get("agent")))
    if not (agent and agent.learns_offline):
        return config
    ours = {name: stored[name] for name in TUNABLE if name in stored and name != "gamma"}
    ours |= {"warm_start_replay": True} if RunFolder(as_path(source, "warm_start")).has_checkpoint else {}
    return configure(ours | base, given | {"agent": stored["agent"]}).with_agent_source(WARM_START)


def with_source_settings(
    layers: Layers[AgentSettings], run: RunSettings, policy: PolicyFile, actions: ActionSpec
) -> Layers[AgentSettings]:
    """Returns the layers over the source run's network, discount and scales."""
    stored = source_config(run) or _shown_by(policy, actions)
    agent = layers.settings
    names = INHERITED | ({"weight_by_variance"} if run.warm_start_optimizer else set())  # whose layer no policy holds
    if agent.learns_offline and stored.get("holdout"):  # what the source chose for itself
        names |= set(TUNABLE)
    try:
        theirs = {name: agent.converted(name, stored[name]) for name in agent.describe() if name in names & {*stored}}
    except ReliveError:  # it is another kind of agent's
        return layers
    for name in ("memory", "gamma"):
        if getattr(agent, name) == "auto":  # the weights have settled it, or where it starts
            layers = layers.over(WARM_START, {name: theirs.get(name, agent.describe()[name].default)}, Mode.REVISE)
    differing = {name: value for name, value in theirs.items() if value != agent.describe()[name].default}
    if policy.obs_spec.images:  # whose rules would replace the plain values of these
        differing |= {name: theirs[name] for name in ("head", "hidden") if name in theirs}
    # Twice, as one may apply only once a later one is set. So only the second time's drops count.
    first = layers.over(WARM_START, differing)
    return Layers(first.settings, Sources(first.sources.by_name, layers.sources.dropped)).over(WARM_START, differing)


def _shown_by(policy: PolicyFile, actions: ActionSpec) -> State:
    """Returns the settings that a policy file shows without its run's config."""
    obs_spec = policy.obs_spec
    shown: State = {"memory": obs_spec.memory, "center_rewards": "offset.value" in policy.weights}
    if obs_spec.memory == "recurrent":
        shown["recurrent_size"] = obs_spec.memory_size
    if obs_spec.max_items:
        shown["max_items"] = obs_spec.max_items
    if critics := {name.split(".")[2] for name in policy.weights if name.startswith("critics.members.")}:
        shown["critics"] = len(critics)
    if obs_spec.images:
        shown |= _shown_for_images(policy.weights)
    ours, theirs = actions.continuous, policy.actions.continuous
    if ours and theirs and ours.size == theirs.size:
        margins = np.array([theirs.low - ours.low, ours.high - theirs.high])
        if margins.min() >= 0 and margins.any():
            shown |= {"action_low": theirs.low.tolist(), "action_high": theirs.high.tolist()}
    return shown


def _shown_for_images(weights: Arrays) -> State:
    """Returns the settings that rules choose for images, as these weights have them."""
    if any(name.startswith("vision.") for name in weights):
        regions = weights.get("vision.vae.small.regions")
        return {"vae_keypoints": 0 if regions is None else regions.shape[1]}
    shown: State = {"image_encoder": "pooled"} if any(name.endswith(".positions") for name in weights) else {}
    if dense := [one for name, one in sorted(weights.items()) if re.fullmatch(r"online.dense.\d.weight", name)]:
        shown["hidden"] = [len(one) for one in dense if one.ndim == 2]
        shown["head"] = "categorical" if "support.atoms" in weights else "scalar"
    return shown


def source_folder(settings: RunSettings) -> RunFolder:
    """Returns the folder that the policy to start from is in, which may be no run."""
    source = as_path(settings.warm_start, "warm_start")
    return RunFolder(source if source.is_dir() else source.parent)


def source_config(settings: RunSettings) -> State:
    """Returns the config of the run to start from; empty for a policy file that has left its run."""
    try:
        folder = source_folder(settings)
        return UNSAID[3] | read_toml(folder.config) | Choices.read(folder.choices).settings
    except ReliveError:
        return {}


def source_policy(settings: RunSettings) -> PolicyFile:
    """Returns the policy to start from."""
    source = as_path(settings.warm_start, "warm_start")
    if not source.exists():
        raise ReliveError(f"There is no {source} to start from. Give a run's folder or a policy file as warm_start.")
    if source.is_file() and (settings.warm_start_optimizer or settings.warm_start_replay):
        raise ReliveError("A policy file holds no optimiser or replay. Give its run's folder as warm_start.")
    return read_policy(source if source.is_file() else RunFolder.existing(source).policy)
