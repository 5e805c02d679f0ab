"""Gathers what a run chooses for itself, for its last line, its report and choices.json."""

from relive.core.choices import Choices
from relive.core.types import State
from relive.training.discount_trials import DiscountTrials
from relive.training.learner import Learner
from relive.training.noise_control import NoiseControl


class Adaptation:
    """`memory_evidence` is the sentence of `memory=auto`, which chose before the run; empty without it."""

    def __init__(self, learner: Learner, trials: DiscountTrials | None, memory_evidence: str) -> None:
        self.trials = trials
        self._learner = learner
        self._memory_evidence = memory_evidence

    def choices(self, policy_step: int) -> Choices:
        """Returns the choices so far. The discount is that of the policy from `policy_step`."""
        settings: dict[str, float | str] = {}
        evidence = []
        if self._memory_evidence:
            settings["memory"] = self._learner.compiled.settings.memory
            evidence.append(self._memory_evidence)
        if self.trials:
            earlier = [trial.chosen for trial in self.trials.trials if trial.step < policy_step]
            settings["gamma"] = earlier[-1] if earlier else self._learner.compiled.settings.gamma
            evidence += [trial.in_words() for trial in self.trials.trials] or ["No other gamma has been tried."]
        for control in (part for part in self._learner.parts if isinstance(part, NoiseControl)):
            settings |= {name: round(value, 2) for name, value in control.values().items()}
            evidence.append(
                f"The TD error on new experience is {control.noise:.2f} times the rewards' size, "
                f"so regularisation is at {control.strength:.0%} of its settings."
            )
        return Choices(settings, evidence)

    def state_dict(self) -> State:
        return {"trials": self.trials and self.trials.state_dict(), "memory_evidence": self._memory_evidence}

    def load_state_dict(self, state: State) -> None:
        if self.trials:
            self.trials.load_state_dict(state["trials"])
        self._memory_evidence = state["memory_evidence"]
