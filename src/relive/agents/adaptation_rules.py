"""The default rules that fit a run to its task. They are part of default_rules.RULES.

docs/algorithms/adaptation.md has the methods.
"""

from collections.abc import Callable

from relive.agents import computed_defaults as values
from relive.agents.actor_critic.settings import SAC
from relive.agents.computed_defaults import DEFAULT_STEPS, FEW_CONTINUOUS_ACTIONS
from relive.agents.dqn.settings import DQN
from relive.agents.facts import Facts
from relive.agents.offline.settings import TUNABLE, HoldoutSettings
from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.base import AgentSettings
from relive.settings.resolve import SKIP, Computed, Mode, Rule

GAMMA_TRIALS = (0.5, 0.9, 0.99, 0.999)
FEW_INPUTS = 8
FEWEST_HOLDOUT_ROWS, FEWEST_HOLDOUT_UPDATES = 1000, 3000
_PROBING = "`adapt` is on in a run of at least 20,000 steps for each actor"


def _adapts(agent: AgentSettings, facts: Facts) -> bool:
    return bool(agent.adapt) and facts.can_adapt and isinstance(agent, AdaptationSettings)


def _probes(agent: AgentSettings, facts: Facts) -> bool:
    return _adapts(agent, facts) and facts.can_probe


def _is_small(facts: Facts) -> bool:
    fields, actions = facts.spaces.fields, facts.spaces.actions
    is_smooth = not any(field.counts or field.binary or field.items for field in fields)
    has_few_actions = actions.size <= FEW_CONTINUOUS_ACTIONS and (actions.is_continuous or actions.is_index)
    return is_smooth and has_few_actions and sum(field.size for field in fields) <= FEW_INPUTS and not facts.warm_start


def _end_of_range(side: int) -> Computed:
    return Computed(
        "a corner of the bounds, if random actions do clearly best there",
        lambda agent, facts: (facts.probe("action_range", agent).value or (SKIP, SKIP))[side],
    )


def _searches(agent: AdaptationSettings, facts: Facts) -> bool:
    if "novelty_bonus" in agent.stated():
        return _adapts(agent, facts) and agent.novelty_bonus > 0
    return _probes(agent, facts) and bool(facts.probe("novelty_bonus", agent).value)


def _search_cost(agent: AgentSettings, facts: Facts) -> float:
    return float((facts.probe("novelty_bonus", agent).value or {}).get("cost", 0))


def _news(name: str, outcome: str) -> Callable[[AgentSettings, Facts], list[str]]:
    """Returns a rule's notice, which tells of a verdict that changes how the policy is used."""

    def notice(agent: AgentSettings, facts: Facts) -> list[str]:
        value, evidence = facts.probe(name, agent)
        return [f"{evidence} {outcome}"] if value else []

    return notice


def _holds_out(agent: AgentSettings, facts: Facts) -> bool:
    is_long = facts.dataset_rows >= FEWEST_HOLDOUT_ROWS and (facts.steps or 0) >= FEWEST_HOLDOUT_UPDATES
    is_plain = not (agent.pixels or agent.vae or agent.hindsight or agent.stated().get("adapt") is False)
    return facts.can_hold_out and (is_long or facts.chooses_gamma) and is_plain


def _tuned(agent: AgentSettings, facts: Facts) -> tuple[str, ...]:
    fixed = {name for name, value in agent.stated().items() if value != "auto"}
    fixed |= {"gamma"} if agent.heuristic is not None or agent.dyna else set()
    fixed |= {"n_step"} if agent.counterfactual or agent.memory == "recurrent" else set()
    return tuple(name for name in TUNABLE if name in agent.describe() and name not in fixed)


OFFLINE = (
    Rule(
        name="holdout",
        condition=f"learning from a log of at least {FEWEST_HOLDOUT_ROWS:,} rows, for at least "
        f"{FEWEST_HOLDOUT_UPDATES:,} updates, with no environment, images or `adapt=false`",
        reason="Nothing else can tell a good policy from a bad one.",
        values={"holdout": 0.3},
        when=_holds_out,
        agents=(HoldoutSettings,),
    ),
    Rule(
        name="tuned",
        condition="there is a `holdout`",
        reason="The best settings differ from log to log. With centred rewards, a network soon learns another horizon.",
        values={
            "tuned": Computed("those that are not set", _tuned),
            "center_rewards": Computed("on, where the head allows it", values.can_center_rewards),
            "average_weights": True,
        },
        when=lambda agent, facts: agent.holdout and facts.can_hold_out,
        agents=(HoldoutSettings,),
    ),
)

FIRST = (
    Rule(
        name="adaptation",
        condition="`adapt` is not set",
        reason="Papers' presets stay as they are. Images, goals and the other methods have their own defaults.",
        values={
            "adapt": Computed(
                "on for a new DQN or off-policy actor-critic that learns from vectors or a frozen VAE in an "
                f"environment, for at least {values.FEWEST_ADAPTING_STEPS:,} steps",
                values.suits_adaptation,
            )
        },
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="action_range",
        condition=f"{_PROBING}, with continuous actions and no `limits`",
        reason="Exploration would hardly ever come upon a small corner of the bounds.",
        values={"action_low": _end_of_range(0), "action_high": _end_of_range(1)},
        when=lambda agent, facts: _probes(agent, facts) and facts.spaces.actions.continuous and not facts.has_limits,
        switch="adapt",
        unless_set="action_[lh]*",
        notice=_news("action_range", "The actions stay in a corner of their bounds."),
    ),
    Rule(
        name="memory_detection",
        condition=f"`memory=auto`, or {_PROBING}",
        reason="A memory costs time and steps, and makes an export stateful, so it needs evidence.",
        values={
            "memory": Computed(
                "traces if the past predicts rewards or changes in random play, else none",
                lambda agent, facts: facts.probe("memory", agent).value or "none",
            )
        },
        when=lambda agent, facts: (
            agent.memory == "auto" or (_probes(agent, facts) and "memory" not in agent.stated() and agent.history == 1)
        ),
        mode=Mode.REVISE,
        notice=_news("memory", "The policy gets a memory, so call its reset() before each episode."),
    ),
    Rule(
        name="costly_search",
        condition=f"{_PROBING}, and random play among countable states earns nothing, where idling is free",
        reason="Small costs would end the search. Single random actions try what is untried at its frontier.",
        values={
            "novelty_bonus": 1.0,
            "least_reward_unit": Computed("300 times the cost", lambda agent, facts: 300 * _search_cost(agent, facts)),
            "novelty_decay_steps": Computed(
                "120,000 in a run that may be extended",
                lambda agent, facts: round(0.6 * DEFAULT_STEPS) if facts.is_open_ended else SKIP,
            ),
            "epsilon_decay_steps": 3000,
            "epsilon_end": 0.1,
            "hold_max_steps": 1,
            "updates_per_step": 0.5,
        },
        when=lambda agent, facts: _probes(agent, facts) and _search_cost(agent, facts),
        switch="adapt",
        unless_set="novelty_bonus",
    ),
    Rule(
        name="search",
        condition=f"{_PROBING}, and random play earns nothing; or `adapt` is on with a `novelty_bonus`",
        reason="Only a search for what is new can find a reward. The remedies for noise would take it for an outlier.",
        values={"novelty_bonus": 0.3, "adaptive_regularization": False, "weight_by_variance": False},
        when=_searches,
        switch="adapt",
    ),
    Rule(
        name="noise_free",
        condition=f"{_PROBING}, with no search, and the present predicts nearly all of random play",
        reason="Its TD errors are large only until it has learned, so the remedies for noise would slow it.",
        values={
            "adaptive_regularization": False,
            "weight_by_variance": False,
            "updates_per_step": Computed("the plain one", lambda agent, facts: agent.updates_per_step),
        },
        when=lambda agent, facts: (
            _probes(agent, facts) and not agent.novelty_bonus and facts.probe("noise_free", agent).value
        ),
        switch="adapt",
    ),
    Rule(
        name="small_task",
        condition=f"{_PROBING}, and the present predicts nearly all of random play, from at most {FEW_INPUTS} numbers "
        f"and no categories, with up to {FEW_CONTINUOUS_ACTIONS} continuous actions",
        reason="A smooth function of a few inputs needs no wide network.",
        values={"hidden": (64, 64)},
        when=lambda agent, facts: _probes(agent, facts) and _is_small(facts) and facts.probe("noise_free", agent).value,
        switch="adapt",
    ),
    Rule(
        name="small_task_batches",
        condition="the same, with no search",
        reason="There is no noise to average, so small batches and a short exploration are enough.",
        values={
            "batch_size": 64,
            "epsilon_decay_steps": Computed(
                "4,000, for DQN in a run that may be extended",
                lambda agent, facts: 4000 if isinstance(agent, DQN) and facts.is_open_ended else SKIP,
            ),
        },
        when=lambda agent, facts: not agent.novelty_bonus,
        after="small_task",
        switch="adapt",
    ),
    Rule(
        name="gamma_trials",
        condition="`gamma=auto`; or `adapt` is on, `gamma` is not set and the run validates as it goes",
        reason="Horizons of 2 to 1,000 steps. With centred rewards, a network soon learns another.",
        values={
            "gamma_trials": GAMMA_TRIALS,
            "center_rewards": Computed("on, where the head allows it", values.can_center_rewards),
        },
        when=lambda agent, facts: (
            (facts.chooses_gamma and not getattr(agent, "holdout", 0))
            or (_adapts(agent, facts) and facts.can_validate and "gamma" not in agent.stated())
        ),
        agents=(AdaptationSettings,),
    ),
    Rule(
        name="many_joints_unregularized",
        condition=f"`adapt` is on, for an actor-critic with over {FEW_CONTINUOUS_ACTIONS} continuous actions",
        reason="A body's TD errors are large without any noise, and it needs all its inputs.",
        values={"adaptive_regularization": False},
        when=lambda agent, facts: _adapts(agent, facts) and facts.spaces.actions.size > FEW_CONTINUOUS_ACTIONS,
        switch="adapt",
    ),
    Rule(
        name="noise",
        condition="`adapt` is on",
        reason="They cost little where there is no noise.",
        values={
            "center_rewards": Computed("on, where the head allows it", values.can_center_rewards),
            "average_weights": True,
            "adaptive_regularization": Computed(
                "on, unless `weight_decay` or `input_penalty` is set",
                lambda agent, facts: SKIP if agent.stated().keys() & {"weight_decay", "input_penalty"} else True,
            ),
        },
        when=_adapts,
        switch="adapt",
    ),
    Rule(
        name="failure_needs_all_inputs",
        condition=f"{_PROBING}, with at most {FEW_INPUTS} inputs, and episodes of random play end at varying times",
        reason="Its large TD errors come from those ends, which it takes every input to foresee.",
        values={"input_penalty": 0.0},
        when=lambda agent, facts: (
            _probes(agent, facts)
            and agent.adaptive_regularization
            and sum(field.size for field in facts.spaces.fields) <= FEW_INPUTS
            and facts.probe("failure", agent).value
        ),
        switch="adapt",
    ),
    Rule(
        name="adaptive_regularization",
        condition="`adaptive_regularization` is on",
        reason="The full strength, for a noisy task.",
        values={"input_penalty": Computed("0.8; 0.2 behind a VAE; none for one category", values.input_penalty)},
        when=lambda agent, facts: agent.adaptive_regularization,
        agents=(AdaptationSettings,),
    ),
    Rule(
        name="adaptive_regularization_dqn",
        condition="the same, for DQN that starts untrained",
        reason="Decay harms the actor-critics. Under noise, an action that is seldom tried keeps a wrong value.",
        values={"weight_decay": 0.4, "epsilon_end": 0.1},
        when=lambda agent, facts: not facts.warm_start,
        agents=(DQN,),
        after="adaptive_regularization",
    ),
    Rule(
        name="adapting_dqn",
        condition="`adapt` is on, for DQN",
        reason="Larger and fewer updates are less noisy, and take less time.",
        values={"batch_size": 128, "updates_per_step": 0.25, "learning_rate": 2e-3},
        when=_adapts,
        agents=(DQN,),
        switch="adapt",
    ),
    Rule(
        name="branches",
        condition="DQN with `action_branches`, learning online from vectors, without goals or a paper's preset",
        reason="Each branch is a small part of a noisy sum, which centring and steady exploration bring out.",
        values={
            "center_rewards": Computed("on, where the head allows it", values.can_center_rewards),
            "n_step": 1,
            "epsilon_end": 0.1,
        },
        when=lambda agent, facts: values.has_branches(agent, facts) and values.learns_online_from_vectors(agent, facts),
        agents=(DQN,),
    ),
    Rule(
        name="adapting_sac",
        condition=f"{_PROBING}, for continuous sac, unless random play ends at varying times or has no noise",
        reason="Precise control, and an optimum on a bound, need a narrow policy. Where one can fail, it must explore.",
        values={
            "target_entropy_per_element": Computed(
                f"-3.5, with up to {FEW_CONTINUOUS_ACTIONS} actions",
                lambda agent, facts: -3.5 if facts.spaces.actions.size <= FEW_CONTINUOUS_ACTIONS else SKIP,
            ),
            "final_target_entropy_per_element": Computed(
                "-3.5 with more, as a body would settle for its first gait",
                lambda agent, facts: -3.5 if facts.spaces.actions.size > FEW_CONTINUOUS_ACTIONS else SKIP,
            ),
        },
        when=lambda agent, facts: (
            _probes(agent, facts)
            and facts.spaces.actions.is_continuous
            and not any(facts.probe(name, agent).value for name in ("failure", "noise_free"))
        ),
        agents=(SAC,),
        unless_set="target_entropy_per_element",
        switch="adapt",
    ),
    Rule(
        name="one_critic",
        condition=f"the same, with up to {FEW_CONTINUOUS_ACTIONS} continuous actions",
        reason="With no failure to be wary of, one smooth critic is enough, at half the cost.",
        values={"critics": 1, "activation": "silu", "learning_rate": 3e-3, "updates_per_step": 0.5},
        when=lambda agent, facts: facts.spaces.actions.size <= FEW_CONTINUOUS_ACTIONS,
        after="adapting_sac",
        switch="adapt",
    ),
)

# These follow from what the other rules chose.
LAST = (
    Rule(
        name="variance_weights",
        condition=f"{_PROBING}, for DQN or with one critic, unless episodes of random play end at varying times",
        reason="Huge errors, such as rare claims, would drown the others. But a rare success is no noise.",
        values={"weight_by_variance": Computed("on, where the head allows it", values.can_weight_by_variance)},
        when=lambda agent, facts: (
            _probes(agent, facts) and getattr(agent, "critics", 1) == 1 and not facts.probe("failure", agent).value
        ),
        switch="adapt",
    ),
    Rule(
        name="first_gamma",
        condition="`gamma=auto`, without a warm start's discount",
        reason="The usual discount holds until the first trial.",
        values={"gamma": 0.99},
        when=lambda agent, facts: agent.gamma == "auto",
        mode=Mode.REVISE,
    ),
    Rule(
        name="n_step_trials",
        condition="`gamma=auto`, and `n_step` is not set",
        reason="A long horizon needs long returns to be learned in time. To a short one they add only noise.",
        values={
            "n_step_trials": Computed(
                "1, 1, `n_step` and 8; or 1, 1, 1 and 8 for an actor-critic, whose noisy actions cut no return",
                lambda agent, facts: (1, 1, agent.n_step if isinstance(agent, DQN) else 1, 8),
            )
        },
        when=lambda agent, facts: agent.gamma_trials == GAMMA_TRIALS,
        after="gamma_trials",
        unless_set="n_step",
    ),
    Rule(
        name="novelty_decay",
        condition="a novelty bonus, and no length is set",
        reason="The run should end by learning the task's own rewards.",
        values={
            "novelty_decay_steps": Computed(
                "six tenths of the run", lambda agent, facts: round(0.6 * (facts.steps or DEFAULT_STEPS)) or 1
            )
        },
        when=lambda agent, facts: getattr(agent, "novelty_bonus", 0),
        mode=Mode.AUTOMATIC,
    ),
)
