"""How defaults are chosen: one ordered table of named rules, and `resolve`, which applies it.

A rule offers its values only to settings that nothing has set yet, so the user wins over every rule and an earlier rule
over a later one. To give an agent its own defaults, or to add a default for a kind of environment, add one entry to
RULES. docs/make_settings.py writes the manual's page from this table.
"""

import math
from typing import Any, TypeVar

from relive.agents import adaptation_rules
from relive.agents import computed_defaults as values
from relive.agents.actor_critic.settings import DDPG, SAC, ActorCriticSettings
from relive.agents.auxiliary.vae.settings import USUAL_KEYPOINTS
from relive.agents.computed_defaults import DEFAULT_STEPS, FEW_CONTINUOUS_ACTIONS
from relive.agents.custom.settings import Algorithm
from relive.agents.dqn.settings import DQN
from relive.agents.facts import Facts, RunFacts
from relive.agents.on_policy.ppo_settings import PPO
from relive.agents.planning.settings import Tabular
from relive.agents.registry import AGENTS
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.exploration import EpsilonSettings
from relive.core.types import LOGIC_STATE
from relive.envs.observations.images import image_keys_for
from relive.envs.spaces import Spaces
from relive.settings.base import Settings
from relive.settings.resolve import SKIP, Computed, Layers, Mode, Rule, Sources, apply_rules

A = TypeVar("A", bound=AgentSettings)
S = TypeVar("S", bound=Settings)

VALIDATION_SHARE = 0.15
ON_POLICY_ENVS = 8  # with no replay buffer to mix the steps, they must come from several episodes
SHORT_RUN_STEPS = 100_000
FINE_TUNING_EPSILON = 0.01
FIRST_ROUND_STEPS = 50_000
MOST_STEPS = 3_200_000

OFFLINE_REPLAY_RATIO = {
    "updates_per_step": 1.0,
    "warmup_steps": 0,
    "update_every_steps": 1,
    "update_every_episodes": None,
}
_GOALS = {
    "gamma": 0.95,
    "n_step": 1,
    "standard_score_clip": 5.0,
    "clamp_targets": True,
    "entropy_in_targets": False,
    "temperature_start": 0.1,
}
_PICTURES_CAPACITY = 100_000
_RESIZE = Computed(
    f"shrunk by a whole factor to at most {values.LONGEST_SIDE} pixels",
    lambda agent, facts: values.usual_size(values.unresized(agent, facts)),
)
_FRAME_STACK = Computed("4, or 1 if the frames come stacked", values.frames_to_stack)
_CATEGORICAL = Computed(
    "categorical, without action branches",
    lambda agent, facts: SKIP if values.has_branches(agent, facts) else "categorical",
)


def _fine_tuning_epsilon(agent: AgentSettings) -> float:
    # An actor's own noise stays near its best action, where one uniform action could topple a body.
    if isinstance(agent, ActorCriticSettings):
        return 0.0
    return float(min(FINE_TUNING_EPSILON, agent.stated().get("epsilon_start", 1)))


def _share_of_learning_rate(agent: AgentSettings, share: float) -> float:
    return round(agent.learning_rate * share, 12)


def _as_in_warm_start(name: str) -> Computed:
    return Computed(
        "as in that policy", lambda agent, facts: values.image_settings(facts.warm_start, facts.spaces).get(name, SKIP)
    )


def _as_in_paper(name: str) -> Computed:
    def value(agent: AgentSettings, facts: Facts) -> Any:
        preprocessing = dict(facts.paper_images or {})
        return values.suited_preprocessing(preprocessing, values.unresized(agent, facts)).get(name, SKIP)

    return Computed("the paper's, as far as it suits the images", value)


def _has_own_goal_rewards(agent: AgentSettings, facts: Facts) -> bool:
    return bool(agent.hindsight) and not (facts.is_paper or agent.latent_goals)


def _reads_images(agent: AgentSettings, facts: Facts) -> bool:
    """Whether the agent's own convolutions read images, with relive's defaults."""
    return bool(agent.pixels) and not (facts.is_paper or agent.vae)


def _reads_pictures(agent: AgentSettings, facts: Facts) -> bool:
    return _reads_images(agent, facts) and bool(values.picture_shapes(values.unresized(agent, facts)))


def _reads_grids(agent: AgentSettings, facts: Facts) -> bool:
    return _reads_images(agent, facts) and not _reads_pictures(agent, facts)


def _needs_few_latents(agent: AgentSettings) -> bool:
    return agent.latent_goals or isinstance(agent, Tabular)


def _vae_keypoints(agent: AgentSettings, facts: Facts) -> int:
    return USUAL_KEYPOINTS if values.picture_shapes(facts.obs_spec(agent)) and not _needs_few_latents(agent) else 0


def _vae_frames(agent: AgentSettings, facts: Facts) -> int:
    return min(values.frames_to_stack(agent, facts), 4 if agent.vae_frozen else 2)


def _suits_crossq(agent: SAC, facts: Facts) -> bool:
    return (
        facts.spaces.actions.is_continuous
        and facts.spaces.actions.size > FEW_CONTINUOUS_ACTIONS
        and not (agent.memory == "recurrent" or agent.hindsight or agent.pixels or agent.encoder)
    )


RULES: tuple[Rule, ...] = (
    # The run
    Rule(
        name="atari_preprocessing",
        condition="`env` is an Atari id",
        reason="Published scores assume the standard preprocessing.",
        values={"atari": Computed("on, unless there are wrappers", lambda run, facts: facts.takes_atari_preprocessing)},
        when=lambda run, facts: facts.takes_atari_preprocessing is not None,
        mode=Mode.AUTOMATIC,
        for_run=True,
    ),
    Rule(
        name="atari_copies",
        condition="a preprocessed Atari game, without actors or a paper's preset",
        reason="One pass of the network then chooses the actions of several games.",
        values={"envs": 8},
        when=lambda run, facts: (
            facts.takes_atari_preprocessing is not None and run.atari and not (facts.is_paper or run.actors)
        ),
        mode=Mode.AUTOMATIC,
        for_run=True,
    ),
    Rule(
        name="no_environment",
        condition="there is no environment, only a dataset or `relive.Online`",
        reason="There is nowhere to play validation episodes.",
        values={"validation": False},
        when=lambda run, facts: not facts.has_env,
        mode=Mode.REVISE,
        for_run=True,
    ),
    Rule(
        name="environment",
        condition="always",
        reason="These follow from the environment that was made.",
        values={
            "envs": Computed(
                f"1, {ON_POLICY_ENVS} for on-policy learning, or a vector environment's own",
                lambda run, facts: facts.envs,
            ),
            "success_rate": Computed("on with goals or a reward machine", lambda run, facts: facts.tells_success),
            "other_players": Computed(
                "random in a zero-sum game, else the policy", lambda run, facts: facts.other_players or SKIP
            ),
        },
        when=lambda run, facts: facts.envs is not None,
        mode=Mode.AUTOMATIC,
        for_run=True,
    ),
    Rule(
        name="run_length",
        condition="neither `steps` nor `episodes` is set",
        reason="A run needs an end, and may stop early once the task counts as solved.",
        values={
            "steps": Computed(
                f"{DEFAULT_STEPS:,}, a paper's own, or 30,000 updates offline",
                lambda run, facts: min(
                    30_000 if facts.is_offline else facts.preset_steps or DEFAULT_STEPS, run.extend_to_steps or math.inf
                ),
            ),
            "extend_to_steps": Computed(
                f"{MOST_STEPS:,}, if the run validates as it goes and has no preset",
                lambda run, facts: MOST_STEPS if facts.can_extend else SKIP,
            ),
            "stop_at": Computed(
                "the registered reward threshold",
                lambda run, facts: SKIP if facts.threshold is None else facts.threshold,
            ),
        },
        when=lambda run, facts: run.steps is None and run.episodes is None,
        mode=Mode.AUTOMATIC,
        for_run=True,
        after="environment",
    ),
    Rule(
        name="validation_interval",
        condition="`validation_every_steps` is not set",
        reason="Validation should be frequent, but take only a small share of the steps.",
        values={
            "validation_every_steps": Computed(
                "a hundredth of the run, at least 1,000", lambda run, facts: max(1000, (run.steps or 0) // 100)
            ),
            "validation_share": VALIDATION_SHARE,
        },
        when=lambda run, facts: run.validation_every_steps is None,
        mode=Mode.AUTOMATIC,
        for_run=True,
        after="environment",
    ),
    Rule(
        name="first_round",
        condition="`run_length` gave both lengths, and `adapt` is on",
        reason="A run that may go on can learn as quickly as a short one.",
        values={
            "steps": Computed(f"{FIRST_ROUND_STEPS:,}", lambda run, facts: min(FIRST_ROUND_STEPS, run.steps)),
            "validation_every_steps": Computed(
                "1,000, unless it is set", lambda run, facts: 1000 if facts.has_usual_interval else SKIP
            ),
        },
        when=lambda run, facts: facts.adapts,
        mode=Mode.REVISE,
        for_run=True,
    ),
    Rule(
        name="threads",
        condition="always, once the networks are built",
        reason="Only a large update gains from more threads.",
        values={"threads": Computed("1 to 4, by the size of an update", lambda run, facts: facts.threads)},
        when=lambda run, facts: facts.threads is not None,
        mode=Mode.AUTOMATIC,
        for_run=True,
    ),
    # Offline RL, and fine-tuning. They come first, as the later rules are for a network that knows nothing.
    *adaptation_rules.OFFLINE,
    Rule(
        name="offline",
        condition="learning from a dataset alone",
        reason="With nothing to collect, a step is an update.",
        values=OFFLINE_REPLAY_RATIO
        | {"n_step": Computed("the agent's own, even with images", lambda agent, facts: agent.n_step)},
        when=lambda agent, facts: facts.is_offline,
    ),
    Rule(
        name="fine_tuning",
        condition="a warm start that goes on acting",
        reason="A trained policy should keep acting well, so it explores little.",
        values={
            "warmup_actions": "policy",
            "keep_observation_scale": True,
            "epsilon_end": Computed(
                f"{FINE_TUNING_EPSILON}, or 0 for an actor-critic", lambda agent, facts: _fine_tuning_epsilon(agent)
            ),
            "epsilon_start": Computed(
                "`epsilon_end`", lambda agent, facts: agent.stated().get("epsilon_end", _fine_tuning_epsilon(agent))
            ),
            "hold_max_steps": 1,
            "action_noise_share": 0.05,
        },
        when=lambda agent, facts: facts.is_fine_tuning,
    ),
    Rule(
        name="fine_tuning_regret",
        condition="fine-tuning, with no setting of ε given",
        reason="Random actions that the Q-values call much worse are mostly skipped.",
        values={"epsilon_max_regret": 0.3},
        after="fine_tuning",
        unless_set="epsilon*",
    ),
    Rule(
        name="fine_tuning_temperature",
        condition="fine-tuning with Boltzmann exploration",
        reason="The temperature starts where it would end.",
        values={"temperature_start": Computed("`temperature_end`", lambda agent, facts: agent.temperature_end)},
        when=lambda agent, facts: agent.exploration == "boltzmann",
        agents=(DQN,),
        after="fine_tuning",
    ),
    Rule(
        name="fine_tuning_warmup",
        condition="fine-tuning with an empty replay buffer",
        reason="Updates on a few steps would undo what was learned.",
        values={
            "warmup_steps": Computed(
                "2,000, at most a fifth of the run", lambda agent, facts: min(2000, (facts.steps or 10_000) // 5)
            )
        },
        when=lambda agent, facts: not (facts.has_experience or agent.fresh),
        mode=Mode.AUTOMATIC,
        after="fine_tuning",
    ),
    # Auxiliary modules
    Rule(
        name="machine_states",
        condition="always",
        reason="A part of the observation called logic_state says how far the task has come.",
        values={
            "logic_keys": Computed(
                "`logic_state`, if there is one", lambda agent, facts: (LOGIC_STATE,) if facts.has_machine_state else ()
            )
        },
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="counterfactual",
        condition="a reward machine whose rewards no wrapper changes",
        reason="Each step also teaches what it would have earned in the machine's other states.",
        values={"counterfactual": True},
        when=lambda agent, facts: facts.can_relabel and not facts.outer_wrapper,
    ),
    Rule(
        name="epsilon_per_machine_state",
        condition="`logic_epsilon` is on",
        reason="An actor-critic's ε is 0 by default, which would leave nothing to decay.",
        values={"epsilon_start": 1.0, "epsilon_end": 0.02},
        when=lambda agent, facts: agent.logic_epsilon,
    ),
    Rule(
        name="dynamics_model",
        condition="the agent has a dynamics model",
        reason="A loaded model stays as it is, and a new one learns.",
        values={"model_frozen": Computed("on with a `model_file`", lambda agent, facts: agent.model_file is not None)},
        when=lambda agent, facts: agent.has_model,
    ),
    Rule(
        name="vae",
        condition="`vae` is on",
        reason="A VAE reads images. A loaded one stays as it is, and a new one learns.",
        values={
            "vae_frozen": Computed("on with a `vae_file`", lambda agent, facts: agent.vae_file is not None),
            "pixels": True,
        },
        when=lambda agent, facts: agent.vae,
    ),
    Rule(
        name="frozen_vae",
        condition="the VAE is frozen",
        reason="Its latents never change, and are far smaller than the frames.",
        values={"keep_latents": True},
        when=lambda agent, facts: agent.vae_frozen,
    ),
    Rule(
        name="auxiliaries_off",
        condition="nothing above turned them on",
        reason="They need a reward machine, or a frozen VAE.",
        values={"counterfactual": False, "keep_latents": False},
        mode=Mode.AUTOMATIC,
    ),
    # What the observation holds
    Rule(
        name="code_grid",
        condition="the images are small grids of bytes, as MiniGrid's are, and the actions are discrete",
        reason="Dense layers read a few codes for less than convolutions cost.",
        values={"pixels": False},
        when=lambda agent, facts: (
            not facts.is_paper
            and values.reads_codes(agent, facts.spaces, facts.image_layout)
            and not (facts.warm_start and facts.warm_start.images)
        ),
    ),
    Rule(
        name="warm_start_images",
        condition="a warm start",
        reason="Its weights hold only for images that are read and stored in the same way.",
        values={name: _as_in_warm_start(name) for name in ("pixels", "image_keys", "round_images")},
        when=lambda agent, facts: facts.warm_start,
    ),
    Rule(
        name="warm_start_masks",
        condition="a warm start that takes an unmasked replay buffer, or has masks and no environment to ask",
        reason="Masks must be as that run had them.",
        values={"action_masks": Computed("as in that policy", lambda agent, facts: facts.warm_start.masked)},
        when=lambda agent, facts: (
            facts.warm_start and (not facts.has_env if facts.warm_start.masked else facts.takes_replay)
        ),
    ),
    Rule(
        name="own_network",
        condition="your own network or encoder, without image settings, outside Atari",
        reason="It was written for the observation as it is.",
        values={"pixels": False},
        when=lambda agent, facts: agent.has_own_layers() and not (values.asks_for_images(agent) or facts.is_atari),
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="image_detection",
        condition="`pixels` is not set",
        reason="Convolutions help only where neighbouring values are related, so shapes and first values decide.",
        values={
            "pixels": Computed(
                "on if a part looks like an image, or an image setting is given",
                lambda agent, facts: values.asks_for_images(agent) or bool(values.detected_images(agent, facts)[0]),
            ),
            "image_keys": Computed(
                "those parts, if others have an image's shape too",
                lambda agent, facts: image_keys_for(values.detected_images(agent, facts)[0], facts.spaces),
            ),
        },
        when=lambda agent, facts: agent.pixels is None,
        notice=lambda agent, facts: values.detected_images(agent, facts)[1],
    ),
    Rule(
        name="mask_detection",
        condition="`action_masks` is not set",
        reason="An environment that marks legal actions does so from its first reset.",
        values={
            "action_masks": Computed(
                "on if the first reset gives a mask",
                lambda agent, facts: not facts.spaces.actions.is_continuous and facts.has_masks(),
            )
        },
        when=lambda agent, facts: agent.action_masks is None,
    ),
    # Variants of the agent
    Rule(
        name="noisy_nets",
        condition="`noisy` is on",
        reason="The noise on the weights explores in place of ε-greedy.",
        values={"epsilon": 0.0},
        agents=(DQN,),
        switch="noisy",
    ),
    Rule(
        name="action_branches",
        condition="`action_branches` is not set",
        reason="A sum of branches learns from fewer steps, but cannot say that two choices need each other.",
        values={
            "action_branches": Computed(
                f"on above {values.MOST_UNBRANCHED_ACTIONS} combinations, where the head allows it",
                values.suits_branches,
            )
        },
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="sets",
        condition="an observation with a set, learning online, without images or a paper's preset",
        reason="An update encodes every item, so updates are fewer.",
        values={"updates_per_step": 0.25},
        when=lambda agent, facts: (
            any(field.items for field in facts.spaces.fields)
            and values.learns_online_from_vectors(agent, facts)
            and agent.memory != "recurrent"
        ),
    ),
    Rule(
        name="mixed_actions",
        condition="an action with discrete and continuous parts, off-policy",
        reason="The critics may value each choice with its own continuous part, so an update costs several passes.",
        values={"updates_per_step": 0.25},
        when=lambda agent, facts: facts.spaces.actions.is_mixed and not agent.fresh and agent.memory != "recurrent",
    ),
    Rule(
        name="recurrent_ppo",
        condition="PPO with `memory=recurrent`",
        reason="A minibatch needs several sequences.",
        values={"batch_size": 256},
        when=lambda agent, facts: agent.memory == "recurrent",
        agents=(PPO,),
    ),
    Rule(
        name="continuous_ppo",
        condition="PPO with a continuous part in its action",
        reason="Clipping does not hold a Gaussian back, least of all under correlated noise.",
        values={"target_kl": 0.02},
        when=lambda agent, facts: facts.spaces.actions.continuous,
        agents=(PPO,),
    ),
    Rule(
        name="recurrent",
        condition="`memory=recurrent`, off-policy",
        reason="A batch needs several sequences, so updates are larger and fewer.",
        values={"batch_size": 256, "updates_per_step": 0.1, "tau": 0.05, "hindsight": False, "counterfactual": False},
        when=lambda agent, facts: agent.memory == "recurrent" and not agent.fresh,
    ),
    Rule(
        name="recurrent_dqn",
        condition="the same, for DQN learning online from vectors, without a paper's preset",
        reason="A memory's errors are small beside the values, and it learns from episodes that are played well.",
        values={
            "center_rewards": Computed("on, where the head allows it", values.can_center_rewards),
            "epsilon_decay_steps": Computed("the usual length, at most 20,000", values.short_epsilon_decay_steps),
        },
        when=values.learns_online_from_vectors,
        agents=(DQN,),
        after="recurrent",
    ),
    Rule(
        name="on_policy",
        condition="`fresh` is on",
        reason="Each step is learned from once, and there is no replay buffer to relabel.",
        values={
            "batch_size": Computed("the agent's own, even with images", lambda agent, facts: agent.batch_size),
            "updates_per_step": Computed(
                "1 / `batch_size`", lambda agent, facts: SKIP if agent.learns_in_epochs else 1 / agent.batch_size
            ),
            "hindsight": False,
        },
        when=lambda agent, facts: agent.fresh,
    ),
    # Goals
    Rule(
        name="latent_goals",
        condition="`latent_goals` is on",
        reason="Goals in latent space are learned by relabelling single steps.",
        values={"hindsight": True, "n_step": 1},
        when=lambda agent, facts: agent.latent_goals,
    ),
    Rule(
        name="goal_detection",
        condition="`hindsight` is not set",
        reason="Hindsight experience replay (HER) makes sparse goal rewards learnable.",
        values={
            "hindsight": Computed(
                "on in a goal environment whose rewards can be recomputed",
                lambda agent, facts: not values.why_no_hindsight(agent, facts),
            )
        },
        when=lambda agent, facts: agent.hindsight is None and not agent.latent_goals,
        mode=Mode.REVISE,
    ),
    Rule(
        name="goals",
        condition="HER, without latent goals or a paper's preset",
        reason="Goals are near, rewards are bounded, and only a one-step return stays right when relabelled.",
        values=_GOALS,
        when=_has_own_goal_rewards,
    ),
    Rule(
        name="goals_continuous",
        condition="the same, with continuous actions",
        reason="Robot arms learn best from large batches, few updates and some uniform actions.",
        values={"hidden": (256, 256), "layer_norm": False, "batch_size": 256, "updates_per_step": 0.25, "epsilon": 0.2},
        when=lambda agent, facts: not facts.spaces.actions.is_discrete,
        after="goals",
    ),
    Rule(
        name="goals_discrete",
        condition="the same, with discrete actions",
        reason="One wide layer compares the state with the goal.",
        values={"hidden": (256,), "batch_size": 128},
        when=lambda agent, facts: facts.spaces.actions.is_discrete,
        after="goals",
    ),
    *adaptation_rules.FIRST,
    # Images
    Rule(
        name="atari",
        condition="a preprocessed Atari game",
        reason="The usual protocol: clipped rewards, and a lost life as a terminal state.",
        values={"reward_clip": 1.0, "end_on_life_loss": True},
        when=lambda agent, facts: facts.is_atari,
    ),
    Rule(
        name="paper_images",
        condition="images, with a paper's preset",
        reason="The paper's own preprocessing and encoder.",
        values={name: _as_in_paper(name) for name in ("image_encoder", "grayscale", "resize", "history")},
        when=lambda agent, facts: agent.pixels and facts.is_paper,
    ),
    Rule(
        name="vae_keypoints",
        condition="`vae` is on",
        reason="A pixel loss misses small objects. In a grid all are small, and a goal needs smooth latents.",
        values={"vae_keypoints": Computed(f"{USUAL_KEYPOINTS}, or 0 for grids and latent goals", _vae_keypoints)},
        when=lambda agent, facts: agent.vae,
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="vae_images",
        condition="images behind a VAE, without a paper's preset",
        reason="The agent sees vectors, so it keeps its plain defaults, and only the frames are shrunk.",
        values={"resize": _RESIZE},
        when=lambda agent, facts: agent.pixels and agent.vae and not facts.is_paper,
    ),
    Rule(
        name="vae_pictures",
        condition="the same, for larger images, without `latent_goals` or a table",
        reason="One frame shows no motion. A VAE that learns must encode every sampled frame again.",
        values={"history": Computed("4 if the VAE is frozen, else 2; 1 if the frames come stacked", _vae_frames)},
        when=lambda agent, facts: (
            bool(values.picture_shapes(values.unresized(agent, facts))) and not _needs_few_latents(agent)
        ),
        after="vae_images",
    ),
    Rule(
        name="vae_goals",
        condition="images behind a VAE, with `latent_goals`",
        reason="The defaults for goals, and latents smooth enough that their distances follow the real ones.",
        values=_GOALS | {"clamp_targets": False, "gamma": 0.9, "vae_beta": 8.0, "vae_every_updates": 2},
        when=lambda agent, facts: agent.latent_goals,
        after="vae_images",
    ),
    Rule(
        name="images_dqn",
        condition="images, for DQN without a warm start",
        reason="With pooled features, what is learned at one place holds at the others.",
        values={"image_encoder": "pooled"},
        when=lambda agent, facts: (
            _reads_images(agent, facts) and values.unresized(agent, facts).images and not facts.warm_start
        ),
        agents=(DQN,),
    ),
    Rule(
        name="images_flat",
        condition="images, without a VAE, in any other case",
        reason="Pooling has been measured only with DQN.",
        values={"image_encoder": "flat"},
        when=lambda agent, facts: agent.pixels and not agent.vae and values.unresized(agent, facts).images,
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="pictures_dqn",
        condition="larger images, for DQN without a warm start",
        reason="A distribution of returns teaches the convolutions more than its mean does.",
        values={"hidden": (128,), "head": _CATEGORICAL},
        when=lambda agent, facts: _reads_pictures(agent, facts) and not facts.warm_start,
        agents=(DQN,),
    ),
    Rule(
        name="pictures_replay",
        condition="larger images, for DQN learning online from a replay buffer",
        reason="Updates are costly, and most frames teach nothing.",
        values={"prioritized": True, "n_step": 5},
        when=lambda agent, facts: (
            _reads_pictures(agent, facts) and not (facts.is_offline or agent.fresh or agent.memory == "recurrent")
        ),
        agents=(DQN,),
    ),
    Rule(
        name="grids_discrete",
        condition="images with a side under 24, as MinAtar's, and discrete actions",
        reason="Steps are cheap beside convolutions, so updates are few and large.",
        values={
            "hidden": (128,),
            "double": False,
            "head": _CATEGORICAL,
            "batch_size": 128,
            "epsilon_end": 0.01,
            "updates_per_step": values.replay_ratio(16),
        },
        when=lambda agent, facts: _reads_grids(agent, facts) and facts.spaces.actions.is_discrete,
    ),
    Rule(
        name="grids_continuous",
        condition="images with a side under 24, and continuous actions",
        reason="Convolutions make each update costly.",
        values={"updates_per_step": 0.5},
        when=lambda agent, facts: _reads_grids(agent, facts) and not facts.spaces.actions.is_discrete,
    ),
    Rule(
        name="pictures_discrete",
        condition="larger images, and discrete actions",
        reason="Updates are costly, so each must carry rewards further; and one frame shows no motion.",
        values={
            "hidden": (256,),
            "double": False,
            "n_step": 6,
            "learning_rate": 7.5e-4,
            "target_sync_updates": 100,
            "epsilon_end": 0.01,
            "updates_per_step": values.replay_ratio(8),
            "resize": _RESIZE,
            "history": _FRAME_STACK,
        },
        when=lambda agent, facts: _reads_pictures(agent, facts) and facts.spaces.actions.is_discrete,
    ),
    Rule(
        name="pictures_long_run",
        condition=f"the same, for over {SHORT_RUN_STEPS:,} steps",
        reason="A long run has no use for a fifth of random play.",
        values={
            "epsilon_decay_steps": Computed("a fifteenth of the run", lambda agent, facts: round(1 / 15 * facts.steps)),
        },
        when=lambda agent, facts: (facts.steps or 0) > SHORT_RUN_STEPS,
        after="pictures_discrete",
    ),
    Rule(
        name="pictures_continuous",
        condition="larger images, and continuous actions",
        reason="Convolutions make each update costly, and one frame shows no motion.",
        values={"batch_size": 64, "updates_per_step": 0.5, "resize": _RESIZE, "history": _FRAME_STACK},
        when=lambda agent, facts: _reads_pictures(agent, facts) and not facts.spaces.actions.is_discrete,
    ),
    Rule(
        name="image_layout",
        condition="the environment's metadata declares where the channels are",
        reason="A saved run must read its images in the same way.",
        values={"image_layout": Computed("as declared", lambda agent, facts: facts.image_layout)},
        when=lambda agent, facts: (
            agent.pixels and any(image.layout == facts.image_layout for image in facts.obs_spec(agent).images)
        ),
    ),
    Rule(
        name="image_storage",
        condition="images",
        reason="Bytes take a quarter of the memory, but rounding could erase faint detail.",
        values={"round_images": Computed("on for bytes that use their range", values.rounds_images)},
        when=lambda agent, facts: agent.pixels and agent.round_images is None,
    ),
    # Kinds of task
    Rule(
        name="reward_machine",
        condition="a reward machine, without a paper's preset",
        reason="It cuts the task into short subtasks.",
        values={"gamma": Computed("a horizon of one subtask, from 20 to 100 steps", values.subtask_discount)},
        when=lambda agent, facts: facts.subtasks is not None and not facts.is_paper,
    ),
    Rule(
        name="counterfactual_dqn",
        condition="the same, for dqn with counterfactual steps",
        reason="Each step stands for several, so it bears more updates.",
        values={"updates_per_step": 2.0},
        when=lambda agent, facts: agent.counterfactual and type(agent) is DQN,
        after="reward_machine",
    ),
    Rule(
        name="code_grid_exploration",
        condition="`code_grid` applied",
        reason="A small grid world pays seldom, for a short and exact sequence of moves, which takes long to find.",
        values={"gamma": 0.95, "hold_max_steps": 1, "epsilon_end": 0.2}
        | values.share_of_run("epsilon_decay", 0.5, "half the run"),
        after="code_grid",
    ),
    # Actor-critics
    Rule(
        name="many_joints",
        condition=f"an actor-critic with over {FEW_CONTINUOUS_ACTIONS} continuous actions",
        reason="Repeating a random action takes one or two controls far, but only topples a body.",
        values={"hold_max_steps": 1},
        when=lambda agent, facts: facts.spaces.actions.size > FEW_CONTINUOUS_ACTIONS,
        agents=(ActorCriticSettings,),
    ),
    Rule(
        name="discrete_ddpg",
        condition="ddpg or td3 with discrete actions",
        reason="With no entropy bonus, a softmax would soon saturate and get no gradient.",
        values={"action_penalty": 1e-3},
        when=lambda agent, facts: facts.spaces.actions.is_discrete,
        agents=(DDPG,),
    ),
    Rule(
        name="crossq",
        condition=f"sac with over {FEW_CONTINUOUS_ACTIONS} continuous actions, without images, goals or an `encoder`",
        reason="CrossQ's critics (Bhatt et al., 2024) learn locomotion from fewer steps.",
        values={"batch_norm": True},
        when=_suits_crossq,
        agents=(SAC,),
    ),
    Rule(
        name="crossq_optimizer",
        condition="the same, with `batch_norm` on",
        reason="CrossQ's momentum and policy delay.",
        values={"adam_betas": (0.5, 0.999), "actor_every_updates": 3},
        when=lambda agent, facts: agent.batch_norm,
        after="crossq",
    ),
    # Fine-tuning again: these scale the learning rate that the rules above chose.
    Rule(
        name="fine_tuning_action_gaps",
        condition="fine-tuning a Q-network",
        reason="Good play shows few bad actions, so their cost is forgotten. Munchausen keeps the action gaps wide.",
        values={"munchausen": True},
        after="fine_tuning",
    ),
    Rule(
        name="fine_tuning_actor",
        condition="fine-tuning an actor-critic, with no `learning_rate` given",
        reason="The actor is what acts, so it moves slowest.",
        values={
            "actor_learning_rate": Computed(
                "0.03 of the usual learning rate", lambda agent, facts: _share_of_learning_rate(agent, 0.03)
            )
        },
        after="fine_tuning",
        unless_set="learning_rate",
    ),
    Rule(
        name="fine_tuning_schedule",
        condition="fine-tuning, with no setting of the learning rate given",
        reason="A live task may change at any time, so the learning rate does not decay.",
        values={"learning_rate_end_share": 1.0},
        after="fine_tuning",
        unless_set="learning_rate*",
    ),
    Rule(
        name="fine_tuning_learning_rate",
        condition="fine-tuning, with no `learning_rate` given",
        reason="Small updates keep what was learned. A critic does not act, so it may move faster.",
        values={
            "learning_rate": Computed(
                "0.05 of the usual one, or 0.1 for an actor-critic",
                lambda agent, facts: _share_of_learning_rate(
                    agent, 0.1 if isinstance(agent, ActorCriticSettings) else 0.05
                ),
            )
        },
        mode=Mode.REVISE,
        after="fine_tuning",
        unless_set="learning_rate",
    ),
    # Sizes and lengths. They become absolute numbers, so that extending a run stretches no schedule.
    Rule(
        name="dataset_capacity",
        condition="learning offline, or starting with over 500,000 logged steps",
        reason="The replay buffer must hold the whole dataset.",
        values={"replay_capacity": Computed("the dataset, and 500,000 more unless offline", values.dataset_capacity)},
        when=lambda agent, facts: facts.dataset_rows > (0 if facts.is_offline else values.USUAL_CAPACITY / 2),
        mode=Mode.AUTOMATIC,
    ),
    *adaptation_rules.LAST,
    Rule(
        name="rollout_capacity",
        condition="`fresh` is on",
        reason="Only the latest rollouts are read.",
        values={"replay_capacity": Computed("a few rollouts, at least 1,000", values.rollout_capacity)},
        when=lambda agent, facts: agent.fresh,
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="pictures_capacity",
        condition="`pictures_replay` applied, and the replay buffer starts empty",
        reason="Few updates go further on recent frames.",
        values={
            "replay_capacity": Computed(
                f"{_PICTURES_CAPACITY:,}", lambda agent, facts: values.capacity(_PICTURES_CAPACITY, agent, facts)
            )
        },
        when=lambda agent, facts: not facts.has_experience,
        mode=Mode.AUTOMATIC,
        after="pictures_replay",
    ),
    Rule(
        name="replay_capacity",
        condition="otherwise",
        reason="The usual size, as far as memory allows.",
        values={
            "replay_capacity": Computed(
                "1,000,000, or what fits in a third of memory",
                lambda agent, facts: values.capacity(values.USUAL_CAPACITY, agent, facts),
            )
        },
        when=lambda agent, facts: agent.replay_capacity is None,
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="no_warmup",
        condition="`fresh` is on, or the replay buffer starts with steps in it",
        reason="There is no empty replay buffer to fill.",
        values={"warmup_steps": 0},
        when=lambda agent, facts: agent.fresh or facts.has_experience,
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="actor_critic_warmup",
        condition="an actor-critic",
        reason="The critics need a wide sample of actions before the actor follows them.",
        values={
            "warmup_steps": Computed(
                "5,000, at most a tenth of the run", lambda agent, facts: min(5000, (facts.steps or 10_000) // 10)
            )
        },
        mode=Mode.AUTOMATIC,
        agents=(ActorCriticSettings,),
    ),
    Rule(
        name="warmup",
        condition="otherwise",
        reason="The first batches should not all come from one episode.",
        values={
            "warmup_steps": Computed(
                "1,000, at most a fifth of the run", lambda agent, facts: min(1000, (facts.steps or 5000) // 5)
            )
        },
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="learning_rate_decay",
        condition="the learning rate decays, and no length is set",
        reason="The policy settles as the run ends.",
        values=values.share_of_run("learning_rate_decay", 1, "the whole run"),
        when=lambda agent, facts: not agent.length("learning_rate_decay"),
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="learning_rate_restarts",
        condition="the same, in a run that may be extended",
        reason="Each round is like a short run, which settles as it ends.",
        values={"learning_rate_restarts": True},
        when=lambda agent, facts: facts.is_open_ended and agent.length("learning_rate_decay"),
        after="learning_rate_decay",
    ),
    Rule(
        name="priority_beta",
        condition="prioritised replay, and no length is set",
        reason="Updates should be unbiased by the end (Schaul et al., 2016).",
        values=values.share_of_run("priority_beta", 1, "the whole run"),
        when=lambda agent, facts: not agent.length("priority_beta"),
        mode=Mode.AUTOMATIC,
    ),
    Rule(
        name="epsilon_schedules",
        condition="an entry of `epsilon_schedules` has no length",
        reason="Each decays as the single schedule would.",
        values={"epsilon_schedules": Computed("the warm-up and a fifth of the run", values.sized_epsilon_schedules)},
        when=lambda agent, facts: agent.epsilon_schedules,
        mode=Mode.REVISE,
        agents=(EpsilonSettings,),
    ),
    Rule(
        name="epsilon_decay",
        condition="ε decays, and no length is set",
        reason="Explore early, and leave most of the run to a nearly greedy policy.",
        values=values.share_of_run("epsilon_decay", 0.2, "")
        | {"epsilon_decay_steps": Computed("the warm-up and a fifth of the run", values.epsilon_decay_steps)},
        when=lambda agent, facts: not agent.length("epsilon_decay"),
        mode=Mode.AUTOMATIC,
        agents=(EpsilonSettings,),
    ),
    Rule(
        name="temperature_decay",
        condition="Boltzmann exploration, and no length is set",
        reason="Explore early, and end nearly greedy.",
        values=values.share_of_run("temperature_decay", 0.5, "half the run"),
        when=lambda agent, facts: not agent.length("temperature_decay"),
        mode=Mode.AUTOMATIC,
        agents=(DQN,),
    ),
    Rule(
        name="quantiles",
        condition="a QR-DQN or IQN head",
        reason="IQN pays for each quantile that it samples, so it takes fewer.",
        values={
            "quantiles": Computed("32, or 16 for IQN", lambda agent, facts: 16 if agent.head == "implicit" else 32)
        },
        mode=Mode.AUTOMATIC,
        agents=(DQN,),
    ),
    Rule(
        name="noise_sigma",
        condition="`noisy` is on",
        reason="The values of Fortunato et al. (2018).",
        values={
            "noise_sigma": Computed(
                "0.5, or 0.017 for independent noise",
                lambda agent, facts: 0.5 if agent.noise == "factorized" else 0.017,
            )
        },
        mode=Mode.AUTOMATIC,
        agents=(DQN,),
    ),
    Rule(
        name="machine_state_visits",
        condition="`logic_epsilon` is on",
        reason="The machine's states share the exploration equally.",
        values={
            "logic_epsilon_visits": Computed(
                "`epsilon_decay_steps` over the number of states", values.visits_per_machine_state
            )
        },
        when=lambda agent, facts: agent.logic_epsilon,
        mode=Mode.AUTOMATIC,
    ),
)
RULES_BY_SOURCE = {rule.source: rule for rule in RULES}


def resolve(layers: Layers[A], facts: Facts) -> tuple[A, Sources]:
    """Returns an agent's settings with every default chosen, and where each value came from."""
    return apply_rules([rule for rule in RULES if not rule.for_run], layers, facts, _agent_classes())


def resolve_run(layers: Layers[S], facts: RunFacts) -> tuple[S, Sources]:
    """Returns a run's own settings with the defaults that `facts` decide so far, and where each value came from."""
    return apply_rules([rule for rule in RULES if rule.for_run], layers, facts)


def sized(settings: A, steps: int, replay_rows: int, spaces: Spaces | None = None) -> A:
    """Returns the settings with only their automatic sizes and lengths chosen, to build an agent outside a run.

    Only `logic_epsilon` needs `spaces`.
    """
    first = RULES.index(RULES_BY_SOURCE["rule dataset_capacity"])
    facts = Facts(spaces, steps, None, lambda agent: replay_rows)  # type: ignore[arg-type]
    return apply_rules(RULES[first:], Layers(settings), facts, _agent_classes())[0]


def for_goals(are_continuous: bool) -> dict[str, Any]:
    """Returns the defaults that go with hindsight experience replay."""
    return {**_GOALS, **RULES_BY_SOURCE["rule goals_continuous" if are_continuous else "rule goals_discrete"].values}


def _agent_classes() -> list[type[AgentSettings]]:
    return [*dict.fromkeys(AGENTS.values()), Algorithm]
