"""Gathers what a run chooses for itself, for its last line, its report and choices.json."""

from relive.core.choices import Choices, rounded
from relive.core.types import State
from relive.training.discount_trials import DiscountTrials
from relive.training.forks import Forks
from relive.training.limits.multipliers import Multipliers
from relive.training.log_trials import LogTrials
from relive.training.noise_control import NoiseControl
from relive.training.rounds import Rounds

_SETTINGS_OF = {"action_range": ("action_low", "action_high")}


class Adaptation:
    """`probed` has the evidence from random play before the run, by the name of what was tested."""

    def __init__(
        self,
        forks: Forks,
        trials: DiscountTrials | None,
        rounds: Rounds | None,
        multipliers: Multipliers | None,
        log_trials: LogTrials | None,
        probed: dict[str, str],
    ) -> None:
        self.forks = forks
        self.trials = trials
        self.rounds = rounds
        self.multipliers = multipliers
        self.log_trials = log_trials
        self._learner = forks.learner
        self._probed = probed

    def choices(self, policy_step: int) -> Choices:
        """Returns the choices so far. The discount is that of the policy from `policy_step`."""
        agent = self._learner.compiled.settings
        choices = Choices({}, list(self._probed.values()))
        for name in (name for tested in self._probed for name in _SETTINGS_OF.get(tested, (tested,))):
            value = getattr(agent, name)
            choices.settings[name] = list(value) if isinstance(value, tuple) else value
        if self.trials and self.trials.trials:
            earlier = [trial for trial in self.trials.trials if trial.step < policy_step]
            choices.settings["gamma"] = earlier[-1].chosen if earlier else agent.gamma
            choices.evidence.extend(trial.in_words() for trial in self.trials.trials)
        for control in (part for part in self._learner.parts if isinstance(part, NoiseControl) and part.noise):
            choices.settings.update({name: round(value, 2) for name, value in control.values().items() if value})
            choices.evidence.append(
                f"The TD error on new experience is {control.noise:.2f} times the rewards' size, "
                f"so regularisation is at {control.strength:.0%} of its settings."
            )
        penalties = self.multipliers.diagnostics(self._learner.hyperparameters.counters) if self.multipliers else {}
        for name, size in penalties.items():
            kind, _, figure = name.partition("_")
            choices.settings[name] = float(f"{size:.3g}")
            choices.evidence.append(
                f"For its limit, training ended with a {kind} of {rounded(size)} for each unit of {figure}."
            )
        if self.log_trials and (kept := self.log_trials.kept()):
            choices.settings.update(
                {name: int(one) if name == "n_step" else one for name, one in kept[0].settings.items()}
            )
            choices.settings.update({"steps": self.log_trials.stages[-1].step} if self.log_trials.is_over else {})
            choices.evidence.append("Held-out episodes judged each stage of training by its gain over the log.")
            choices.evidence.extend(one.in_words() for one in self.log_trials.stages)
        if self.rounds and self.rounds.evidence:
            choices.settings["steps"] = self.rounds.steps
            choices.evidence.extend(self.rounds.evidence)
        return choices

    def state_dict(self) -> State:
        parts = {"trials": self.trials, "rounds": self.rounds, "log_trials": self.log_trials}
        return {name: part and part.state_dict() for name, part in parts.items()} | {"probed": self._probed}

    def load_state_dict(self, state: State) -> None:
        for name, part in (("trials", self.trials), ("rounds", self.rounds), ("log_trials", self.log_trials)):
            if part and state.get(name):
                part.load_state_dict(state[name])
        self._probed = dict(state.get("probed", {}))
