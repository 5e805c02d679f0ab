"""What the default rules may know about the environment and the budget. builder/facts.py gathers it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from relive.agents.settings.base import AgentSettings
from relive.core.observation_spec import Layout, ObservationSpec
from relive.core.types import Arrays
from relive.envs.spaces import Spaces


class Verdict(NamedTuple):
    """What random play says of a setting: its value, or None if it should stay off; and the evidence in words."""

    value: Any
    evidence: str


@dataclass(frozen=True)
class Facts:
    """The environment and the budget, as the rules for an agent's settings see them.

    The facts that cost a reset of the environment are functions, which are asked only where a rule needs them.
    """

    spaces: Spaces
    steps: int | None  # the budget; at least one of the two is set
    episodes: int | None
    replay_rows: Callable[[AgentSettings], int]  # how many stored steps fit in a third of memory

    copies: int = 1  # of the environment, over all actors
    steps_per_rotation: int = 1  # the steps between two turns of one copy
    paper_images: Mapping[str, Any] | None = None  # the preprocessing of a preset that is a paper's agent

    # gamma=auto was asked for. The settings lose that once a warm start has given the discount to start with.
    chooses_gamma: bool = False

    can_adapt: bool = False  # it is a new run of one player from scratch, in relive's own loop, with no preset
    can_probe: bool = False  # the budget bears the random play that `probe` takes
    can_validate: bool = False  # during the run
    has_limits: bool = False
    is_open_ended: bool = False  # it may go on past `steps`

    is_offline: bool = False
    dataset_rows: int = 0
    can_hold_out: bool = False  # it is a new run from scratch, with a log that can judge it and no environment to
    has_experience: bool = False  # the replay buffer starts with steps in it

    warm_start: ObservationSpec | None = None  # that of the policy which a new run starts from
    takes_replay: bool = False  # it takes that run's replay buffer too

    has_env: bool = True  # False if there are only spaces
    is_atari: bool = False
    time_limit: int | None = None
    image_layout: Layout | None = None  # as the environment's metadata declares it
    first_observation: Callable[[], Arrays] = dict  # by field; empty if there is no real one
    has_masks: Callable[[], bool] = bool
    probe: Callable[[str, AgentSettings], Verdict] = lambda name, agent: Verdict(None, "")
    why_no_hindsight: Callable[[bool], str] = lambda needs_reward: "there are no goals"  # empty if HER can work

    has_machine_state: bool = False  # the observation has a part called logic_state
    subtasks: int | None = None  # a reward machine's states that are not final; None if there is no machine
    outer_wrapper: str = ""  # a wrapper outside the reward machine that may change its rewards

    @property
    def is_paper(self) -> bool:
        """Whether the agent is a paper's, which relive's tuned defaults must leave alone."""
        return self.paper_images is not None

    @property
    def is_fine_tuning(self) -> bool:
        """Whether a trained policy is to go on acting while it learns."""
        return self.warm_start is not None and not self.is_offline

    @property
    def can_relabel(self) -> bool:
        """Whether a step's outcome in the reward machine's other states can be worked out."""
        return self.has_machine_state and self.subtasks is not None and not self.is_offline

    def obs_spec(self, agent: AgentSettings) -> ObservationSpec:
        """Returns what an agent with these settings stores and sees."""
        return agent.obs_spec(self.spaces, self.image_layout)


@dataclass(frozen=True)
class RunFacts:
    """What the rules for the run's own settings see. Some decide how the environment is made, so these come in steps.

    A fact that is not known yet is None.
    """

    is_paper: bool = False
    takes_atari_preprocessing: bool | None = None  # None unless env is an Atari id

    envs: int | None = None  # the copies that were opened
    has_env: bool = True
    is_offline: bool = False
    preset_steps: int | None = None
    threshold: float | None = None  # the registered return at which the task counts as solved
    tells_success: bool = False
    other_players: str | None = None  # who suits a multi-agent game's other seats

    can_extend: bool = False  # relive's own loop runs it, and can validate meanwhile
    adapts: bool = False  # known once the agent's settings are resolved
    has_usual_interval: bool = False  # a rule chose validation_every_steps

    threads: int | None = None  # what the engine chose for the networks
