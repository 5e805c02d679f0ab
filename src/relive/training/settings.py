"""The settings of a run, whatever its agent."""

import dataclasses
import re
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import Code, File
from relive.training.limits.bounds import Limit, read_limits
from relive.training.scaling_settings import ScalingSettings

if TYPE_CHECKING:
    from relive.envs.episode_stats import InfoKeys
    from relive.envs.names import Naming


_VALIDATED = {"validation": (True,)}
FIGURE_SETTINGS = ("info_sum", "info_last", "info_max", "info_min", "limits")


class _Environments(Settings):
    title: ClassVar[str] = "Environment and data"

    env: Code | None = setting(None, "The environment: a Gymnasium id, module:Id or file.py:Name.")
    env_kwargs: dict[str, Any] = setting({}, "The environment's arguments, as in env_kwargs.year=2023.")
    wrappers: tuple[Code, ...] = setting(
        (),
        'Environment wrappers, applied in order: a name in gymnasium.wrappers, file.py:Name, or {name="TimeLimit", '
        "max_episode_steps=99}.",
    )
    task: File | None = setting(
        None,
        "A reward machine (relive.Automaton) over the environment's events, as a TOML file or file.py:Name. It is "
        "applied after the wrappers.",
    )
    atari: bool | None = setting(
        None,
        "Give an Atari id the standard preprocessing, as relive.make_atari does.",
        auto="unless there are wrappers",
    )
    other_players: Literal["policy", "random"] | None = setting(
        None,
        "The opponents in validation and evaluation of a multi-agent game: the policy itself (self-play), or random"
        " players.",
        auto="random in a zero-sum game",
    )
    data: File | None = setting(
        None,
        "A log: a CSV, Excel, Parquet, HDF5 or NPZ table, or a Minari dataset. cql and iql learn from it alone "
        "(offline RL), and any other agent starts with it in its replay buffer.",
    )
    data_columns: dict[str, Any] = setting(
        {},
        'The dataset\'s columns, if their names are not the usual ones, as in data_columns.observation=["speed", '
        '"angle"].',
    )
    envs: int | None = setting(
        None,
        "Parallel (vectorised) environments, in each actor if there are any.",
        auto="1, 8 for Atari or on-policy learning, or a vector environment's own",
        at_least=1,
        at_most=65_536,
    )


class _Names(Settings):
    title: ClassVar[str] = "Names"

    observation_names: tuple[str, ...] | dict[str, Any] = setting(
        (), 'A name for each element of the observation, in order; or for some, as in {weather = ["wind", "sun"]}.'
    )
    observation_labels: tuple[str, ...] | dict[str, Any] = setting(
        (), 'A label for each category of the observation, or by element, as in {shift = ["day", "night"]}.'
    )
    action_names: tuple[str, ...] | dict[str, Any] = setting(
        (), "A name for each element of the action, in the same forms as observation_names."
    )
    action_labels: tuple[str, ...] | dict[str, Any] = setting(
        (), 'A label for each discrete choice, or by element, as in {pump = ["off", "on"]}.'
    )


class _Length(Settings):
    title: ClassVar[str] = "Length and seed"

    steps: int | None = setting(
        None,
        "Total environment steps, over all parallel environments. In offline RL, the number of gradient updates.",
        unit="steps",
        auto="50,000 or 200,000 at first, a paper's own, or 30,000 offline, unless episodes is set",
        at_least=1,
    )
    extend_to_steps: int | None = setting(
        None,
        "Double steps, up to this many, for as long as validation shows that the policy is clearly improving.",
        unit="steps",
        auto="3,200,000, unless steps or episodes is set",
        at_least=1,
    )
    episodes: int | None = setting(None, "End the run after this many episodes.", unit="episodes", at_least=1)
    stop_at: float | None = setting(
        None,
        "Early stopping: end the run once the mean return is confirmed to reach this.",
        unit="reward",
        auto="the environment's threshold, unless steps or episodes is set",
    )
    seed: int = setting(0, "Random seed. The same seed gives the same run.", at_least=0, below=2**63)


class _Hardware(Settings):
    title: ClassVar[str] = "Hardware"

    executor: Literal["auto", "native", "onnx", "cuda_graph", "eager"] = setting(
        "auto",
        "How updates run: native as machine code for this CPU, onnx on ONNX Runtime, cuda_graph as one graph on a GPU,"
        " and eager as plain PyTorch on either.",
    )
    device: str = setting(
        "auto", "Where the networks run: cpu, cuda or cuda:N. auto takes a GPU for images and for large networks."
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto",
        "Floating-point precision of updates. auto is bfloat16 for images on CPUs where it is quicker, else float32.",
    )
    threads: int | None = setting(
        None,
        "CPU threads for the networks, at most those allotted.",
        auto="1, 2 for wide layers, or up to 4 for images or a large update",
        at_least=1,
    )


class _Validation(Settings):
    title: ClassVar[str] = "Validation"

    validation: bool = setting(True, "Evaluate the greedy policy at intervals during training, and keep the best.")
    baseline: tuple[Code, ...] = setting(
        ("random",),
        "What the policy must beat: random, a rule as file.py:Name, a constant action, another run, several, none.",
        only_with=_VALIDATED,
    )
    limits: dict[str, Any] = setting(
        {},
        "Constrained RL: the most that a key of info may add up to in the mean episode, as in limits.cold_hours=2. "
        "For a lower bound, limits.served.at_least=30.",
        only_with=_VALIDATED,
    )
    validation_env: Code | None = setting(None, "A different environment to validate on.", only_with=_VALIDATED)
    validation_env_kwargs: dict[str, Any] = setting(
        {}, "Overrides of env_kwargs for validation, or validation_env's arguments.", only_with=_VALIDATED
    )
    validation_every_steps: int | None = setting(
        None,
        "Steps between validations.",
        unit="steps",
        auto="a hundredth of the run, at least 1,000",
        at_least=1,
        only_with=_VALIDATED,
    )
    validation_share: float | None = setting(
        None,
        "Skip validations while they have taken more than this fraction of the training steps.",
        auto="0.15, or no limit if validation_every_steps is set",
        above=0,
        only_with=_VALIDATED,
    )
    validation_episodes: int | None = setting(
        None,
        "Episodes that each policy plays in a validation.",
        unit="episodes",
        auto="5, and more if they are short or the race is close",
        at_least=1,
        only_with=_VALIDATED,
    )
    validation_epsilon: float = setting(
        0.0, "Probability of a random action in validation.", at_least=0, at_most=1, only_with=_VALIDATED
    )
    validation_max_steps: int | None = setting(
        None,
        "Truncate a validation episode after this many steps.",
        unit="steps",
        auto="wherever episodes end, or 1,000 if none ever does",
        at_least=1,
        only_with=_VALIDATED,
    )
    keep_validation_weights: bool = setting(False, "Save the policy at each validation.", only_with=_VALIDATED)


class _Saving(Settings):
    title: ClassVar[str] = "Checkpoints and warm start"

    checkpoint_every_seconds: float = setting(60.0, "Seconds between checkpoints.", unit="seconds", above=0)
    checkpoint_every_steps: int | None = setting(
        None, "Also write a checkpoint once in this many steps.", unit="steps", at_least=1
    )
    max_minutes: float | None = setting(
        None,
        "Time limit: save and stop after this long. It holds for one start, and is not stored.",
        unit="minutes",
        above=0,
    )
    replay_on_resume: bool = setting(
        True, "On resume, repeat the open episode's actions to get back to its state. Turn off for real hardware."
    )
    warm_start: File | None = setting(None, "Fine-tune: start from the weights of this run folder or policy file.")
    warm_start_optimizer: bool = setting(False, "Also take the warm start's optimiser state, with its last weights.")
    warm_start_replay: bool = setting(False, "Also take the warm start's replay buffer.")


class _Logging(Settings):
    title: ClassVar[str] = "Logging and video"

    log_every_steps: int = setting(1000, "Steps between rows of progress.csv.", unit="steps", at_least=1)
    histogram_every_steps: int = setting(
        10_000,
        "Steps between TensorBoard's weight histograms.",
        unit="steps",
        at_least=1,
        only_with={"tensorboard": (True,)},
    )
    tensorboard: bool = setting(True, "Write TensorBoard events.")
    report: bool = setting(True, "Write report.html when the run ends.")
    return_smoothing: float = setting(
        0.05, "The newest episode's weight in the exponential moving average of returns.", above=0, at_most=1
    )
    info_sum: tuple[str, ...] = setting((), "Keys of info to add up over each episode, and report beside return.")
    info_last: tuple[str, ...] = setting((), "Keys of info to report as they stand at each episode's end.")
    info_max: tuple[str, ...] = setting((), "Keys of info whose highest value in each episode is reported, as KEY_max.")
    info_min: tuple[str, ...] = setting((), "Keys of info whose lowest value in each episode is reported, as KEY_min.")
    success_rate: bool | None = setting(
        None,
        "Report the success rate: whether info held a true is_success or success at each episode's last step.",
        auto="in a goal environment",
    )
    probe_states: File | None = setting(
        None,
        "Held-out observations whose mean maximum Q-value is logged: an .npy or .npz file, or a list in Python.",
        auto="1,000 from the replay buffer, fixed after the warm-up",
    )
    watch: bool = setting(
        False, "Render the policy in a window as it trains. It holds for one start, and is not stored."
    )
    video_every_steps: int | None = setting(
        None, "Record a video of greedy episodes once in this many steps.", unit="steps", at_least=1
    )
    video_episodes: int = setting(2, "Episodes in each video.", unit="episodes", at_least=1)


class RunSettings(_Logging, _Saving, _Validation, _Hardware, _Length, ScalingSettings, _Names, _Environments):
    """The settings of a run, whatever its agent."""

    def check(self) -> None:
        super().check()
        object.__setattr__(self, "device", self.device.strip().lower())
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise ReliveError(f"device must be auto, cpu, cuda or cuda:N, not {self.device!r}.")
        if (self.executor, self.device[:4]) in (("native", "cuda"), ("onnx", "cuda"), ("cuda_graph", "cpu")):
            raise ReliveError(f"executor={self.executor} cannot run on device={self.device}. Leave one of the two out.")
        if self.executor == "onnx" and self.precision == "bfloat16":
            raise ReliveError("executor=onnx computes only in float32. Leave executor or precision out.")
        needs = {
            "warm_start_optimizer": "warm_start",
            "warm_start_replay": "warm_start",
            "data_columns": "data",
            "video_episodes": "video_every_steps",
        }
        for name, other in needs.items():
            if name in self.changed() and getattr(self, other) is None:
                raise ReliveError(f"{name} cannot apply without {other}. Set that too.")
        if both := set(self.info_sum) & set(self.info_last):
            raise ReliveError(f"{', '.join(sorted(both))} is in both info_sum and info_last. Choose one.")
        self.bounds()

    @property
    def validates_on_training_task(self) -> bool:
        """Whether validation's environment is made as training's is."""
        return self.validation_env is None and not self.validation_env_kwargs

    def bounds(self) -> tuple[Limit, ...]:
        """Returns `limits`, checked."""
        return read_limits(self.limits)

    def naming(self) -> "Naming":
        """Returns the names of the elements of observations and actions."""
        from relive.envs.names import NAME_SETTINGS, Naming

        return Naming(**{name: getattr(self, name) for name in NAME_SETTINGS})

    def info_keys(self) -> "InfoKeys":
        """Returns the keys of info that episodes report."""
        from relive.envs.episode_stats import InfoKeys

        keys = InfoKeys(self.info_sum, self.info_last, bool(self.success_rate), self.info_max, self.info_min)
        limits = self.bounds()
        unlisted = dict.fromkeys(limit.figure for limit in limits if limit.column not in keys.columns)
        limited = tuple(limit.column for limit in limits)
        return dataclasses.replace(keys, summed=(*keys.summed, *unlisted), limited=limited)
