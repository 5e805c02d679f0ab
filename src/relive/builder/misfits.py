"""Refuses settings that cannot apply to an environment, and gives notice of those that will do nothing."""

import math

from relive.agents.adaptation_rules import GAMMA_TRIALS
from relive.agents.auxiliary.knowledge.settings import NEED_LOGIC
from relive.agents.computed_defaults import rollout_capacity, why_no_branches, why_no_hindsight
from relive.agents.default_rules import OFFLINE_REPLAY_RATIO
from relive.agents.facts import Facts
from relive.agents.planning.settings import Lookahead, Tabular
from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.hindsight import GoalSettings
from relive.builder.environments import Environments
from relive.core.errors import ReliveError, as_setting
from relive.envs.actions.discrete import MOST_JOINT_ACTIONS
from relive.envs.goals import has_goals
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.observations.sets import refuse_sets
from relive.training.settings import RunSettings

NO_TRIALS = (
    "gamma=auto and gamma_trials cannot apply: they need validation episodes during the run, and this run "
    "can play none. State a gamma, such as 0.99."
)
NEED_OWN_LOOP: tuple[str, ...] = ("adaptive_regularization", "average_weights", "input_penalty")
_EXPLORATION = ("epsilon", "hold_", "exploration", "temperature", "action_noise", "ou_", "noisy")


def check_offline(agent: AgentSettings) -> list[str]:
    """Checks what the user asks of offline RL, where a step is an update. Returns notices."""
    stated, changed = agent.stated(), agent.changed()
    asked = [name for name, value in OFFLINE_REPLAY_RATIO.items() if stated.get(name) not in (None, value)]
    asked += [name for name in changed if name.endswith("_episodes")]
    if asked:
        raise ReliveError(
            f"{asked[0]} cannot apply to learning from data alone, where steps counts updates. Remove it."
        )
    unused = [name for name in changed if name.startswith(_EXPLORATION) and not name.endswith("decay_steps")]
    return [f"Learning from data alone explores nothing, so there is no use for {', '.join(unused)}."] if unused else []


def check_asked(asked: AgentSettings, facts: Facts) -> list[str]:
    """Checks the settings before any rule has added to them. Returns notices."""
    has_states = facts.has_machine_state if asked.logic_keys is None else bool(asked.logic_keys)
    for name in NEED_LOGIC:
        if not has_states and name in asked.changed() and getattr(asked, name):
            raise ReliveError(
                f"{name} cannot apply: there are no logic states. Give a task, or name some in logic_keys."
            )
    notices = _check_counterfactual(asked, facts)
    for auxiliary in ("vae", "model"):
        _check_stays_frozen(asked, auxiliary)
    if facts.chooses_gamma:
        if not isinstance(asked, AdaptationSettings):
            raise ReliveError("gamma=auto cannot apply: it needs DQN or an off-policy actor-critic. State a number.")
        try:
            asked.replace(gamma_trials=GAMMA_TRIALS)
        except ReliveError as clash:  # to which the rule would give way
            raise ReliveError(str(clash).replace("gamma_trials", "gamma=auto", 1)) from None
    if asked.memory == "auto" and (facts.is_offline or not facts.has_env):
        raise ReliveError("memory=auto cannot apply: it needs an environment to play in. State none or traces.")
    for name in ("adaptive_regularization", "novelty_bonus") if facts.is_offline else ():
        if getattr(asked, name, False):
            raise ReliveError(f"{name} cannot apply to learning from data alone: it needs new experience. Remove it.")
    if asked.vae and asked.pixels is False:
        raise ReliveError("vae cannot apply with pixels=false: it needs images. Remove one of the two.")
    if asked.end_on_life_loss and not facts.is_atari:
        raise ReliveError("end_on_life_loss cannot apply: only a preprocessed Atari game tells of lost lives.")
    return notices


def check_resolved(agent: AgentSettings, asked: AgentSettings, facts: Facts) -> list[str]:
    """Checks what only the resolved settings show. Returns notices."""
    longest_burst = math.inf if agent.update_every_episodes else agent.update_every_steps
    _check_spaces(agent, facts)
    if getattr(agent, "novelty_bonus", 0) and agent.pixels is None:  # the rule that found images had to give way
        raise ReliveError(
            "novelty_bonus cannot apply to images, as hardly two fall in one cell. "
            f"Remove it, or read them as plain numbers with {as_setting('pixels', False)}."
        )
    if (
        agent.fresh
        and not agent.learns_in_epochs
        and max(longest_burst, round(1 / agent.updates_per_step, 6)) > agent.batch_size
    ):
        raise ReliveError(
            f"With fresh, an update learns from the latest {agent.batch_size} steps, so some would never be used. "
            f"Set updates_per_step=1/{agent.batch_size} or more, and save no updates up for longer than that."
        )
    return _check_hindsight(agent, asked, facts)


def check_limits(agent: AgentSettings, environments: Environments) -> None:
    """Refuses a run that could not keep its limits."""
    run = environments.settings
    obstacles = {
        "the agent is not DQN or an off-policy actor-critic": not isinstance(agent, AdaptationSettings) or agent.fresh,
        "logged steps have no costs": run.data is not None or run.warm_start_replay,
        "dyna's imagined steps have no costs": agent.dyna,
        "the environment is a game of several players": isinstance(environments.training.envs[0], PettingZooAdapter),
        "this run can play no validation episodes while it trains": not environments.can_validate,
    }
    if why := next((words for words, holds in obstacles.items() if holds), ""):
        raise ReliveError(f"limits cannot apply, as {why}. Change that, or report the figure with info_sum instead.")


def check_capacity(agent: AgentSettings, run: RunSettings, facts: Facts) -> None:
    """Checks that the replay buffer can hold what the run will put in it."""
    if agent.fresh and (facts.dataset_rows or facts.takes_replay):
        raise ReliveError("data and warm_start_replay cannot apply with fresh: there is no replay buffer to fill.")
    capacity = agent.replay_capacity or 0
    if agent.learns_in_epochs and capacity < (needed := rollout_capacity(agent, facts)):
        raise ReliveError(f"replay_capacity must be at least {needed}, to hold a rollout. Leave it out.")
    fewest = (1 + agent.history) * facts.copies
    if capacity <= fewest:
        times = "twice" if agent.history == 1 else "history + 1 times"
        raise ReliveError(f"replay_capacity must be above {times} the number of environments, so above {fewest}.")
    if run.actors and capacity <= 2 * run.request_steps(run.envs or 1):
        raise ReliveError("replay_capacity must be above twice actor_request_steps. Change one of the two.")


def _check_spaces(agent: AgentSettings, facts: Facts) -> None:
    """Refuses what cannot work with many combinations of actions, mixed actions, sets or a memory."""
    actions = facts.spaces.actions
    plans = isinstance(agent, Lookahead | Tabular)
    if plans and agent.memory != "none":
        raise ReliveError("memory cannot apply: this agent plans over observations. Use history, or another agent.")
    for name, is_on in (("This agent", plans), ("dyna", agent.dyna), ("heuristic", agent.heuristic is not None)):
        if is_on:
            refuse_sets(facts.spaces.fields, name)
    if actions.is_mixed and (clash := next((one for one in ("dyna", "batch_norm") if getattr(agent, one, False)), "")):
        raise ReliveError(f"{clash} cannot apply to actions that mix discrete and continuous parts. Remove it.")
    if len(actions.branches) > 1 and not agent.action_branches:
        raise ReliveError(
            f"action_branches=false cannot apply: the action has over {MOST_JOINT_ACTIONS:,} combinations. Remove it."
        )
    if (
        agent.action_branches
        and actions.discrete
        and len(actions.discrete.counts) > 1
        and (why := why_no_branches(agent))
    ):
        need = (
            "action_branches is on" if actions.discrete.is_joint else f"it has over {MOST_JOINT_ACTIONS:,} combinations"
        )
        raise ReliveError(f"The action needs a branch for each element, as {need}, but {why}.")


def _check_counterfactual(asked: AgentSettings, facts: Facts) -> list[str]:
    if asked.counterfactual and not facts.can_relabel:
        raise ReliveError(
            "counterfactual cannot apply: it needs the steps of an environment with an automaton. Give one as task."
        )
    if not (facts.can_relabel and facts.outer_wrapper) or asked.counterfactual is False:
        return []
    cause = f"the wrapper {facts.outer_wrapper} lies outside the automaton, and may change its rewards or ends"
    remedy = "Put it inside, and give the automaton as task."
    if asked.counterfactual:
        raise ReliveError(f"counterfactual cannot apply: {cause}. {remedy}")
    return [f"There are no counterfactual steps, as {cause}. {remedy}"]


def _check_stays_frozen(asked: AgentSettings, auxiliary: str) -> None:
    """A setting of its learning must not unfreeze a loaded module unasked."""
    frozen = f"{auxiliary}_frozen"
    if getattr(asked, f"{auxiliary}_file") is None or getattr(asked, frozen) is not None:
        return
    for name, value in asked.stated().items():
        if value is not None and True not in asked.describe()[name].only_with.get(frozen, (True,)):
            raise ReliveError(
                f"{name} cannot apply: a {auxiliary}_file stays frozen. Remove it, or set {frozen}=false."
            )


def _check_hindsight(agent: AgentSettings, asked: AgentSettings, facts: Facts) -> list[str]:
    names = [name for name in GoalSettings.describe() if name in asked.changed()]
    if agent.latent_goals or asked.hindsight is False or (agent.fresh and not names):
        return []
    why = why_no_hindsight(agent, facts) or ("with fresh there is no replay buffer to relabel" if agent.fresh else "")
    if why and names:
        raise ReliveError(f"{names[0]} cannot apply: {why}. Remove it, or see docs/algorithms/her.md.")
    if why and has_goals(facts.spaces):
        return [f"Training without hindsight replay, as {why}. {as_setting('hindsight', False)} ends this notice."]
    return []
