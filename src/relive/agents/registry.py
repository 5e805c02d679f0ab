"""The agents and presets by name. The conformance tests run over all of them."""

import inspect

from relive.agents.actor_critic.settings import DDPG, SAC, TD3
from relive.agents.dqn.presets import PRESETS
from relive.agents.dqn.settings import DQN
from relive.agents.offline.settings import CQL, IQL
from relive.agents.on_policy.ppo_settings import PPO
from relive.agents.on_policy.settings import A3C
from relive.agents.planning.settings import Lookahead, Tabular
from relive.agents.settings.base import AgentSettings
from relive.core import import_paths
from relive.core.errors import ReliveError, suggestion

AGENTS: dict[str, type[AgentSettings]] = {
    "dqn": DQN,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "cql": CQL,
    "iql": IQL,
    "ppo": PPO,
    "a3c": A3C,
    "lookahead": Lookahead,
    "tabular": Tabular,
}
AGENTS |= dict.fromkeys(PRESETS, DQN)
# Where none is named: for discrete actions, and for continuous ones.
USUAL = ("dqn", "sac")
USUAL_FOR_DATA = ("cql", "iql")

Named = str | type[AgentSettings]


def find_agent(agent: Named) -> type[AgentSettings]:
    """Returns the settings class that a name, a `file.py:Name` or a class means."""
    if isinstance(agent, str) and ":" not in agent and agent != import_paths.UNNAMED:
        if _spelled(agent) in ("trpo", "recurrentppo", "maskableppo"):
            raise ReliveError(f"There is no agent {agent}. Use ppo: it reads action masks, and takes memory=recurrent.")
        if _spelled(agent) in ("a2c", "impala"):
            raise ReliveError(f"There is no agent {agent}. Use a3c: it is A2C without actors, and IMPALA with them.")
        if _spelled(agent) not in AGENTS:
            raise ReliveError(f"There is no agent {agent}.{suggestion(agent, AGENTS)} There is: {', '.join(AGENTS)}.")
        return AGENTS[_spelled(agent)]
    found = import_paths.resolve(agent, "agent")
    if not (inspect.isclass(found) and issubclass(found, AgentSettings)):
        raise ReliveError(
            f'agent must be a name such as "dqn" or settings such as relive.DQN(), not {agent!r}. '
            "For an algorithm of your own, subclass relive.Algorithm."
        )
    return found


def preset_name(agent: Named) -> str:
    """Returns the preset's name, or an empty string if `agent` is no preset."""
    return _spelled(agent) if isinstance(agent, str) and _spelled(agent) in PRESETS else ""


def agent_name(agent: Named) -> str:
    """Returns the name that config.toml stores for an agent."""
    kind = find_agent(agent)
    known = next((name for name, other in AGENTS.items() if other is kind), None)
    return preset_name(agent) or known or import_paths.name_of(kind)


def _spelled(name: str) -> str:
    return name.strip().lower().replace("_", "-")
