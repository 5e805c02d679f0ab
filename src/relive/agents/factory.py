"""Builds the agent that resolved settings describe. Settings know nothing of their agents, and so need no torch."""

from collections.abc import Callable
from typing import Any

from relive.agents.actor_critic.agent import ActorCriticAgent
from relive.agents.actor_critic.settings import ActorCriticSettings
from relive.agents.auxiliary.composite import CompositeAgent
from relive.agents.base import Agent
from relive.agents.custom.agent import CustomAgent
from relive.agents.custom.settings import Algorithm
from relive.agents.dqn.agent import DQNAgent
from relive.agents.dqn.settings import DQN
from relive.agents.offline.iql import IQLAgent
from relive.agents.offline.settings import IQL
from relive.agents.on_policy.a3c import A3CAgent
from relive.agents.on_policy.ppo import PPOAgent
from relive.agents.on_policy.ppo_settings import PPO
from relive.agents.on_policy.settings import A3C
from relive.agents.planning.lookahead import LookaheadAgent
from relive.agents.planning.settings import Lookahead, Tabular
from relive.agents.planning.tabular import TabularAgent
from relive.agents.settings.base import AgentSettings
from relive.envs.spaces import Spaces

# A subclass of settings gets the agent of its nearest base that is listed.
AGENT_CLASSES: dict[type, Callable[[Any, Spaces], Agent]] = {
    DQN: DQNAgent,
    ActorCriticSettings: ActorCriticAgent,
    IQL: IQLAgent,
    A3C: A3CAgent,
    PPO: PPOAgent,
    Lookahead: LookaheadAgent,
    Tabular: TabularAgent,
    Algorithm: CustomAgent,
}


def build_agent(settings: AgentSettings, spaces: Spaces) -> Agent:
    """Returns the agent, joined with any auxiliary modules that the settings turn on."""
    make = next(AGENT_CLASSES[kind] for kind in type(settings).__mro__ if kind in AGENT_CLASSES)
    has_knowledge = settings.logic_keys or settings.heuristic is not None
    if settings.vae or settings.has_model or has_knowledge or spaces.obs_spec.memory_fields:
        return CompositeAgent(settings, spaces, make)
    return make(settings, spaces)
