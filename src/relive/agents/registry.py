"""Agents by name. The conformance tests run over all of them."""

import inspect

from relive import references
from relive.agents.dqn_settings import DQN
from relive.agents.settings import AgentSettings
from relive.errors import ReliveError, suggestion

AGENTS: dict[str, type[AgentSettings]] = {"dqn": DQN}
DEFAULT_AGENT = "dqn"


def find_agent(agent: str | type[AgentSettings]) -> type[AgentSettings]:
    if isinstance(agent, str) and ":" not in agent and agent != references.UNNAMED:
        if agent.lower() not in AGENTS:
            raise ReliveError(f"There is no agent {agent}.{suggestion(agent, AGENTS)} There is: {', '.join(AGENTS)}.")
        return AGENTS[agent.lower()]
    found = references.resolve(agent, "agent")
    if not (inspect.isclass(found) and issubclass(found, AgentSettings)):
        raise ReliveError(f'agent must be a name such as "dqn" or settings such as relive.DQN(), not {agent!r}.')
    return found


def agent_name(kind: type[AgentSettings]) -> str:
    return next((name for name, known in AGENTS.items() if known is kind), None) or references.name_of(kind)
