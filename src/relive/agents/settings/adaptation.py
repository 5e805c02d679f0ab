"""The settings that fit DQN and the actor-critics to a task's horizon, noise and sparse rewards."""

from typing import ClassVar

from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Counters, Schedule
from relive.settings.base import setting

_ONE_DISCOUNT = "its rewards are built for one discount"
_NO_TRIALS_WITH = {
    **dict.fromkeys(("heuristic", "dyna", "latent_goals"), _ONE_DISCOUNT),
    **dict.fromkeys(("target_sync_steps", "target_sync_episodes"), "no steps pass during a trial"),
    "fresh": "there is no replay buffer to try them on",
}
_NO_NOVELTY_WITH = {
    **dict.fromkeys(("hindsight", "counterfactual", "latent_goals"), "that works the rewards out again"),
    **dict.fromkeys(("pixels", "vae"), "hardly two images fall in one cell"),
    "clamp_targets": "the bonus is beyond what the rewards allow",
}


class AdaptationSettings(NetworkSettings):
    """An agent that learns Q-values from a replay buffer."""

    title: ClassVar[str] = "Horizon, noise and sparse rewards"

    gamma_trials: tuple[float, ...] = setting(
        (),
        "Discounts that are tried on the replay buffer now and then. Validation picks one. gamma=auto sets these.",
        at_least=0,
        at_most=1,
    )
    n_step_trials: tuple[int, ...] = setting(
        (), "The n_step that goes with each of gamma_trials. With none, n_step stays as it is.", at_least=1
    )
    center_rewards: bool = setting(
        False,
        "Reward centring: the network learns Q-values less their running mean. The policy's values stay the true ones.",
        only_with={"head": ("scalar", "quantile", "implicit"), "clamp_targets": (False,)},
    )
    average_weights: bool = setting(
        False,
        "Weight averaging: validate and save the mean of the weights over about the last tenth of the updates.",
        only_with={"head": ("scalar", "quantile", "implicit")},
    )
    input_penalty: float = setting(
        0.0,
        "Group lasso on each input's weights, which drops useless inputs. At 1 it matches the pull of chance.",
        at_least=0,
        at_most=100,
        only_with={"conditioning": ("append",), "noisy": (False,), "optimizer": ("adam",)},
        without=("network",),
    )
    adaptive_regularization: bool = setting(
        False,
        "Scale weight_decay and input_penalty by the TD error on new experience, down to 0 where there is no noise.",
        only_with={"memory": ("none", "traces", "auto"), "normalize_rewards": (True,), "fresh": (False,)},
    )
    weight_by_variance: bool = setting(
        False,
        "Weighted least squares: a state and action whose TD errors are far larger than the others' counts for less.",
        only_with={"head": ("scalar",), "batch_norm": (False,), "dueling_streams": (False,), "prioritized": (False,)},
        without=("network",),
    )
    novelty_bonus: float = setting(
        0.0,
        "Count-based exploration: a step also earns this over the square root of the visits to where it led.",
        unit="scaled reward",
        at_least=0,
    )
    least_reward_unit: float = setting(
        0.0,
        "Scale rewards as if a typical one were at least this large, so that small costs do not end a search. "
        "It fades to a thousandth over the second half of novelty_decay_steps.",
        unit="reward",
        at_least=0,
        only_with={"normalize_rewards": (True,)},
    )
    novelty_decay_steps: int | None = setting(
        None,
        "Steps over which the novelty bonus fades to nothing.",
        unit="steps",
        auto="six tenths of the run",
        at_least=1,
    )

    def check(self) -> None:
        super().check()
        for name, clashes in (("gamma_trials", _NO_TRIALS_WITH), ("novelty_bonus", _NO_NOVELTY_WITH)):
            for other, reason in clashes.items() if getattr(self, name) else ():
                if getattr(self, other) not in (None, False):
                    raise ReliveError(f"{name} cannot apply with {other}: {reason}. Remove one of the two.")
        if self.least_reward_unit and not self.novelty_bonus:
            raise ReliveError("least_reward_unit cannot apply without novelty_bonus. Set that too, or remove it.")
        if self.n_step_trials and len(self.n_step_trials) != len(self.gamma_trials):
            raise ReliveError("n_step_trials needs one length for each of gamma_trials. Make the two agree.")
        if self.n_step_trials and (self.hindsight or self.counterfactual or self.memory == "recurrent"):
            raise ReliveError("n_step_trials cannot apply to relabelled steps or to sequences. Remove it.")
        if self.input_penalty and not self.hidden:
            raise ReliveError("input_penalty cannot apply: hidden has no layer to take the inputs. Give it one.")
        if self.input_penalty and len(self.hidden) == 1 and getattr(self, "dueling_streams", False):
            raise ReliveError("input_penalty cannot apply: dueling_streams splits the only layer. Give hidden another.")

    def novelty_bonuses(self) -> Schedule:
        """Returns the schedule of the novelty bonus."""
        return Schedule([(0, self.novelty_bonus), (self.novelty_decay_steps or 1, 0.0)])

    def least_unit(self, counters: Counters) -> float | None:
        """Returns `least_reward_unit` as it has faded so far, or None if there is none."""
        if not self.least_reward_unit:
            return None
        return float(
            self.least_reward_unit * 1e-3 ** min(max(0, 2 * counters.steps / (self.novelty_decay_steps or 1) - 1), 1)
        )
