"""The settings of reward machines and of potential-based shaping. See docs/algorithms/reward-machines.md."""

import math
from typing import TYPE_CHECKING, ClassVar, Literal

from relive.core.errors import ReliveError, suggestion
from relive.settings.base import Settings, setting
from relive.settings.convert import File, parse_literal

if TYPE_CHECKING:
    from relive.core.observation_spec import ObservationSpec
    from relive.core.types import Field

MOST_LOGIC_STATES = 255
NEED_LOGIC = ("conditioning", "logic_epsilon", "logic_predictor", "counterfactual")


class KnowledgeSettings(Settings):
    """What the user knows about the task: its machine states, and a heuristic value."""

    title: ClassVar[str] = "Reward machines and reward shaping"

    logic_keys: tuple[str, ...] | None = setting(
        None,
        "The discrete parts of a Dict observation that hold the reward machine's state, or say how far the task has"
        " come.",
        auto="logic_state, if it has one",
    )
    conditioning: Literal["append", "scale_shift", "heads", "none"] = setting(
        "append",
        "How the network takes the machine state: appended to its features, as their scale and shift (FiLM), as the"
        " choice of an output head, or not at all.",
    )
    logic_epsilon: bool = setting(False, "Give each machine state its own ε, which decays as that state is visited.")
    logic_epsilon_visits: int | None = setting(
        None,
        "Visits over which each machine state's ε decays.",
        unit="steps",
        auto="an equal share of epsilon_decay_steps",
        at_least=1,
        only_with={"logic_epsilon": (True,)},
    )
    logic_predictor: bool = setting(
        False, "Train a separate network to predict the next machine state, and log its accuracy."
    )
    logic_predictor_learning_rate: float = setting(
        1e-3, "Learning rate of the machine state predictor.", above=0, only_with={"logic_predictor": (True,)}
    )
    counterfactual: bool | None = setting(
        None,
        "Counterfactual experiences for reward machines (CRM): also replay each step from the machine's other states.",
        auto="if there is a reward machine",
    )
    heuristic: File | None = setting(
        None,
        "Potential-based reward shaping from your estimate of a state's value: a function of the observation, as "
        "file.py:name; or for discrete observations a table, as a list or an .npy file.",
        unit="reward",
    )
    heuristic_weight: float = setting(1.0, "Scale of the shaping potential.", at_least=0)

    def check(self) -> None:
        super().check()
        if isinstance(self.heuristic, str) and self.heuristic.startswith("["):  # as --set gives a list
            object.__setattr__(self, "heuristic", parse_literal(self.heuristic))
        if self.heuristic is None and self.heuristic_weight != 1:
            raise ReliveError("heuristic_weight cannot apply without heuristic. Set that too.")

    def logic_fields(self, obs_spec: "ObservationSpec") -> tuple["Field", ...]:
        """Returns the observation's fields that `logic_keys` names."""
        by_name = {field.name: field for field in obs_spec.given if field.path}
        for key in self.logic_keys or ():
            if key not in by_name:
                parts = f"Its parts are {', '.join(by_name)}." if by_name else "It is no Dict."
                raise ReliveError(
                    f"logic_keys names {key}, which the observation lacks.{suggestion(key, by_name)} {parts}"
                )
            if not by_name[key].counts:
                raise ReliveError(f"logic_keys names {key}, which is not Discrete or MultiDiscrete. Make it one.")
        fields = tuple(by_name[key] for key in dict.fromkeys(self.logic_keys or ()))
        if (count := state_count(fields)) > MOST_LOGIC_STATES:
            raise ReliveError(
                f"logic_keys make {count:,} logic states, and the limit is {MOST_LOGIC_STATES}. Name fewer of them."
            )
        return fields


def state_count(fields: tuple["Field", ...]) -> int:
    """Returns how many machine states these fields can stand for."""
    return math.prod(count for field in fields for count in field.counts)
