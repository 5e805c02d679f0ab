"""Defaults for a run that starts from a trained policy and must go on acting well. docs/online.md has the reasons."""

from collections.abc import Set
from typing import Any

from relive.agents.actor_critic.settings import ActorCriticSettings
from relive.agents.settings.base import AgentSettings, Budget

EPSILON, MAX_REGRET = 0.01, 0.3
NOISY_SHARE = 0.05
# Of the usual learning rate. A critic does not act, so it may move faster.
Q_RATE_SHARE, CRITIC_RATE_SHARE, ACTOR_RATE_SHARE = 0.05, 0.1, 0.03
WARMUP_STEPS = 2000


def with_little_exploration(agent: AgentSettings, budget: Budget) -> AgentSettings:
    """Comes before the recipes, whose exploration is for a network that knows nothing."""
    stated = agent.stated()
    # An actor's own noise stays near its best action, where one uniform action could topple a body.
    epsilon = 0.0 if isinstance(agent, ActorCriticSettings) else min(EPSILON, stated.get("epsilon_start", 1))
    defaults: dict[str, Any] = {
        "warmup_actions": "policy",
        "keep_observation_scale": True,
        "epsilon_end": epsilon,
        "epsilon_start": stated.get("epsilon_end", epsilon),
        "hold_max_steps": 1,
        "action_noise_share": NOISY_SHARE,
    }
    if not any(name.startswith("epsilon") for name in stated):
        defaults["epsilon_max_regret"] = MAX_REGRET
    if stated.get("exploration") == "boltzmann":
        defaults["temperature_start"] = getattr(agent, "temperature_end")  # noqa: B009
    if not (budget.has_experience or agent.fresh) and agent.warmup_steps is None:
        defaults["warmup_steps"] = min(WARMUP_STEPS, (budget.steps or 10_000) // 5)
    return agent.with_defaults(defaults)


def with_small_updates(agent: AgentSettings, stated: Set[str]) -> AgentSettings:
    """Comes after the recipes, whose learning rate it takes a share of. `stated` names what the user set."""
    # Good play shows few bad actions, so a Q-network forgets their cost. This keeps the gaps between actions wide.
    agent = agent.with_defaults({"munchausen": True})
    if "learning_rate" in stated:
        return agent
    rate, share = agent.learning_rate, CRITIC_RATE_SHARE if isinstance(agent, ActorCriticSettings) else Q_RATE_SHARE
    defaults = {"actor_learning_rate": round(rate * ACTOR_RATE_SHARE, 12)}
    if not any(name.startswith("learning_rate") for name in stated):
        defaults["learning_rate_end_share"] = 1.0  # a live task may change at any time
    return agent.with_defaults(defaults).replace(learning_rate=round(rate * share, 12))
