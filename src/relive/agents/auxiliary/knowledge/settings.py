"""The settings for what the user knows: a task's logic states, and a heuristic. See docs/task-logic.md."""

import math
from typing import TYPE_CHECKING, Literal

from relive.core.errors import ReliveError, suggestion
from relive.settings.base import Settings, setting
from relive.settings.convert import File, parse_literal

if TYPE_CHECKING:
    from relive.core.observation_spec import ObservationSpec
    from relive.core.types import Field

MOST_LOGIC_STATES = 255
NEED_LOGIC = ("conditioning", "logic_epsilon", "logic_predictor", "counterfactual")


class KnowledgeSettings(Settings):
    logic_keys: tuple[str, ...] | None = setting(
        None, "The discrete parts of a Dict observation that say how far the task has come.",
        auto="logic_state, if it has one",
    )  # fmt: skip
    conditioning: Literal["append", "scale_shift", "heads", "none"] = setting(
        "append", "The network takes the logic state beside its features, as their scale and shift, as the choice of "
        "its output layer, or not at all.",
    )  # fmt: skip
    logic_epsilon: bool = setting(False, "Give each logic state its own epsilon, which falls as that state is visited.")
    logic_epsilon_visits: int | None = setting(
        None, "How long each falls.",
        unit="steps", auto="an equal share of epsilon_decay_steps", at_least=1, only_with={"logic_epsilon": (True,)},
    )  # fmt: skip
    logic_predictor: bool = setting(
        False, "Train a separate network to predict the next logic state, and log how well."
    )
    logic_predictor_learning_rate: float = setting(1e-3, "Its own.", above=0, only_with={"logic_predictor": (True,)})
    counterfactual: bool | None = setting(
        None, "Also replay each step as if it had been taken from the automaton's other states.",
        auto="if there is an automaton",
    )  # fmt: skip
    heuristic: File | None = setting(
        None, "Your estimate of a state's value, used as potential-based shaping: a function of the observation, as "
        "file.py:name; or for discrete observations a table, as a list or an .npy file.", unit="reward",
    )  # fmt: skip
    heuristic_weight: float = setting(1.0, "What that estimate is multiplied by.", at_least=0)

    def check_knowledge(self) -> None:
        if isinstance(self.heuristic, str) and self.heuristic.startswith("["):  # as --set gives a list
            object.__setattr__(self, "heuristic", parse_literal(self.heuristic))
        if self.heuristic is None and self.heuristic_weight != 1:
            raise ReliveError("heuristic_weight cannot apply without heuristic. Set that too.")

    def logic_fields(self, obs_spec: "ObservationSpec") -> tuple["Field", ...]:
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
    return math.prod(count for field in fields for count in field.counts)
