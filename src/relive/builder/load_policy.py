"""Opens saved policies."""

import os
from typing import Any

from relive.agents.registry import AGENTS, find_agent
from relive.builder.config import Given, check_names, read_config
from relive.builder.layers import layered
from relive.core.errors import ReliveError, as_command
from relive.core.files import DamagedFile
from relive.core.run_dir import RunFolder, as_path
from relive.envs.spaces import Spaces
from relive.policy.file import PolicyFile
from relive.policy.file_kinds import read_policy
from relive.policy.policy import Policy, policy_from_graph
from relive.settings.convert import Code


def find_policy(run: str | os.PathLike[str], which: str | int = "best") -> tuple[PolicyFile, RunFolder | None]:
    """Returns the policy that a run folder or a file's path means, and the run it belongs to if that is there."""
    path = as_path(run, "The run")
    if path.is_file():
        if which != "best":
            raise ReliveError(f"{path} is one policy, so there is no {which!r} to choose. Give its run's folder.")
        owner = RunFolder(path.parent.parent if path.parent.name == "weights" else path.parent)
        return read_policy(path), owner if owner.is_run else None
    folder = RunFolder(path)
    if not folder.policy.is_file():
        folder = RunFolder.existing(path)
    try:
        return read_policy(folder.weights(which)), folder if folder.is_run else None
    except DamagedFile as fault:
        if which not in ("best", "last") or not folder.has_checkpoint:
            raise
        raise DamagedFile(
            f"{fault} `{as_command('resume', folder.given_path)}` writes it again from the checkpoint."
        ) from fault


def load(
    run: str | os.PathLike[str],
    which: str | int = "best",
    *,
    encoder: Any = None,
    network: Any = None,
    model_network: Any = None,
) -> Policy:
    """Returns the policy of a run folder or a policy file. Nothing named in the run's files is imported or run.

    which: "best", "last", or the step of a validation whose weights were kept.
    encoder, network, model_network: needed only if training said that yours could not be saved as a graph.
    """
    file, folder = find_policy(run, which)
    given = {"encoder": encoder, "network": network, "model_network": model_network}
    code = {name: one for name, one in given.items() if one is not None}
    if file.graph:
        if code:
            raise ReliveError("encoder and network cannot apply: this policy has all it needs to act. Leave them out.")
        return policy_from_graph(file)
    if not code:
        raise ReliveError(
            "This policy's network could not be saved as a graph, and loading never imports code. "
            "Pass it again, as in training: relive.load(run, network=...) or relive.load(run, encoder=...)."
        )
    return rebuild_policy(file, folder, file.spaces(), code, trust_config=False)


def rebuild_policy(
    file: PolicyFile, folder: RunFolder | None, spaces: Spaces, code: Given, trust_config: bool
) -> Policy:
    """Returns a policy with the user's own network: that in `code`, or with `trust_config` the one the run names."""
    from relive.training.compiled_agent import CompiledAgent

    if folder is None:
        raise ReliveError(
            "This policy has no acting graph, so it needs its run's config.toml. Load it from that folder."
        )
    stored = read_config(folder.config)
    agent = code.get("agent") or str(stored.get("agent"))
    if not trust_config and agent not in AGENTS:
        raise ReliveError("This policy has no acting graph and its agent is not relive's own. Use relive.evaluate.")
    kind = find_agent(agent)
    check_names(code, kind)
    named = [name for name, declared in kind.kinds().items() if declared == Code | None]
    unloaded = [name for name in named if not trust_config or name == "extra_loss"]
    unused = {"heuristic": [0.0]} if stored.get("heuristic", "none") != "none" else {}  # the weights have its values
    if stored.get("dyna"):  # acting does without its model
        unloaded.append("model_network")
    settings = layered(kind, stored, dict.fromkeys(unloaded) | unused | code)
    return CompiledAgent(settings, spaces.seen_through(file.obs_spec), 0, "eager", 1).policy_with(file)
