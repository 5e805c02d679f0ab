"""The settings of a run, whatever its agent."""

import re
from typing import TYPE_CHECKING, Any, Literal, Self

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import Code, File
from relive.training.scaling_settings import ScalingSettings

if TYPE_CHECKING:
    from relive.envs.episode_stats import InfoKeys

DEFAULT_STEPS, DEFAULT_OFFLINE_UPDATES = 200_000, 30_000
VALIDATION_SHARE = 0.15

_VALIDATED = {"validation": (True,)}


class _Environments(Settings):
    env: Code | None = setting(None, "The environment: a Gymnasium id, module:Id or file.py:Name.")
    env_kwargs: dict[str, Any] = setting({}, "Its arguments, as in env_kwargs.year=2023.")
    wrappers: tuple[Code, ...] = setting(
        (), 'Applied in order: a name in gymnasium.wrappers, file.py:Name, or {name="TimeLimit", max_episode_steps=99}.'
    )
    task: File | None = setting(
        None, "An automaton over the environment's events, as a TOML file or file.py:Name. It follows the wrappers."
    )
    atari: bool | None = setting(
        None,
        "Give an Atari id the standard preprocessing, as relive.make_atari does.",
        auto="unless there are wrappers",
    )
    other_players: Literal["policy", "random"] | None = setting(
        None, "Who takes a game's other seats in validation and evaluation: the policy itself, or random players.",
        auto="random if one player's gain is another's loss",
    )  # fmt: skip
    data: File | None = setting(
        None, "Logged steps, as a Minari data set or an HDF5, NPZ or CSV table. cql and iql learn from them alone, "
        "and any other agent starts with them in its replay.",
    )  # fmt: skip
    data_columns: dict[str, Any] = setting(
        {}, 'Its columns, if their names are not the usual ones, as in data_columns.observation=["speed", "angle"].'
    )
    envs: int | None = setting(
        None, "Copies stepped together, in each actor if there are any.",
        auto="1, 8 for Atari or fresh steps, or a vector environment's own", at_least=1, at_most=65_536,
    )  # fmt: skip


class RunSettings(ScalingSettings, _Environments):
    steps: int | None = setting(
        None,
        "The run's length, over all copies. From data alone, the number of updates.",
        unit="steps",
        auto="200,000, a paper's own, or 30,000 from data alone, unless episodes is set",
        at_least=1,
    )
    episodes: int | None = setting(None, "End the run after this many.", unit="episodes", at_least=1)
    stop_at: float | None = setting(
        None, "End the run once the mean return is confirmed to reach this.",
        unit="reward", auto="the environment's threshold, unless steps or episodes is set",
    )  # fmt: skip
    seed: int = setting(0, "The same seed gives the same run.", at_least=0, below=2**63)
    executor: Literal["auto", "onnx", "cuda_graph", "eager"] = setting(
        "auto", "onnx runs a traced graph on the CPU, cuda_graph one on a GPU, and eager plain PyTorch on either."
    )
    device: str = setting(
        "auto", "Where the networks run: cpu, cuda or cuda:N. auto takes a GPU for images and for large networks."
    )
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "The arithmetic of updates. auto takes bfloat16 for large convolutions, if the CPU has it."
    )
    threads: int | None = setting(
        None,
        "CPU threads for the networks, at most those allotted.",
        auto="1, 2 for wide layers, or up to 4 for images or a large update",
        at_least=1,
    )

    validation: bool = setting(True, "Try the greedy policy at intervals, and keep the best.")
    validation_env: Code | None = setting(None, "A different environment to validate on.", only_with=_VALIDATED)
    validation_env_kwargs: dict[str, Any] = setting(
        {}, "Override env_kwargs for validation, or are validation_env's arguments.", only_with=_VALIDATED
    )
    validation_every_steps: int | None = setting(
        None, "Time between validations.",
        unit="steps", auto="a hundredth of the run, at least 1,000", at_least=1, only_with=_VALIDATED,
    )  # fmt: skip
    validation_share: float | None = setting(
        None, "Skip validations while they have taken more than this share of the training steps.",
        auto="0.15, or no limit if validation_every_steps is set", above=0, only_with=_VALIDATED,
    )  # fmt: skip
    validation_episodes: int | None = setting(
        None, "How many each policy plays in a validation.",
        unit="episodes", auto="5, and more if they are short or the race is close", at_least=1, only_with=_VALIDATED,
    )  # fmt: skip
    validation_epsilon: float = setting(
        0.0, "The chance of a random action in validation.", at_least=0, at_most=1, only_with=_VALIDATED
    )
    validation_max_steps: int | None = setting(
        None, "Cut a validation episode off here.",
        unit="steps", auto="wherever episodes end, or 1,000 if none ever does",
        at_least=1, only_with=_VALIDATED,
    )  # fmt: skip
    keep_validation_weights: bool = setting(False, "Save the policy at each validation.", only_with=_VALIDATED)

    checkpoint_every_seconds: float = setting(60.0, "Time between checkpoints.", unit="seconds", above=0)
    checkpoint_every_steps: int | None = setting(None, "Also write one this often.", unit="steps", at_least=1)
    max_minutes: float | None = setting(
        None, "Save and stop after this long. It holds for one start, and is not kept.", unit="minutes", above=0
    )
    replay_on_resume: bool = setting(
        True, "On resume, repeat the open episode's actions to get back to its state. Turn off for real hardware."
    )
    warm_start: File | None = setting(None, "Start from the weights of this run folder or policy file.")
    warm_start_optimizer: bool = setting(False, "Also take that run's optimiser, with its last weights.")
    warm_start_replay: bool = setting(False, "Also take that run's replay.")

    log_every_steps: int = setting(1000, "Time between rows of progress.csv.", unit="steps", at_least=1)
    histogram_every_steps: int = setting(
        10_000, "Time between TensorBoard's weight histograms.",
        unit="steps", at_least=1, only_with={"tensorboard": (True,)},
    )  # fmt: skip
    tensorboard: bool = setting(True, "Write TensorBoard events.")
    report: bool = setting(True, "Write report.html when the run ends.")
    return_smoothing: float = setting(
        0.05, "The newest episode's weight in the exponential mean of returns.", above=0, at_most=1
    )
    info_sum: tuple[str, ...] = setting((), "Keys of info to add up over each episode, and report beside return.")
    info_last: tuple[str, ...] = setting((), "Keys of info to report as they stand at each episode's end.")
    success_rate: bool | None = setting(
        None, "Report whether info held a true is_success or success at each episode's last step.",
        auto="in a goal environment",
    )  # fmt: skip
    probe_states: File | None = setting(
        None, "Observations whose mean best value is logged: an .npy or .npz file, or a list in Python.",
        auto="1,000 from the replay, fixed after the warm-up",
    )  # fmt: skip
    watch: bool = setting(False, "Show the policy in a window as it trains. It holds for one start, and is not kept.")
    video_every_steps: int | None = setting(None, "Record greedy episodes this often.", unit="steps", at_least=1)
    video_episodes: int = setting(2, "How many go in each video.", unit="episodes", at_least=1)

    def check(self) -> None:
        super().check()
        object.__setattr__(self, "device", self.device.strip().lower())
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise ReliveError(f"device must be auto, cpu, cuda or cuda:N, not {self.device!r}.")
        if (self.executor, self.device[:4]) in (("onnx", "cuda"), ("cuda_graph", "cpu")):
            raise ReliveError(f"executor={self.executor} cannot run on device={self.device}. Leave one of the two out.")
        if (self.executor, self.precision) == ("onnx", "bfloat16"):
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

    def info_keys(self) -> "InfoKeys":
        from relive.envs.episode_stats import InfoKeys

        return InfoKeys(self.info_sum, self.info_last, bool(self.success_rate))

    def resolved(self, envs: int, threshold: float | None, usual_steps: int | None = None) -> Self:
        """With the automatic settings that depend on neither the agent nor the machine made absolute."""
        is_open_ended = self.steps is None and self.episodes is None
        settings = self.filled(steps=usual_steps or DEFAULT_STEPS, stop_at=threshold) if is_open_ended else self
        return settings.filled(
            envs=envs,
            validation_every_steps=max(1000, (settings.steps or 0) // 100),
            validation_share=None if self.validation_every_steps else VALIDATION_SHARE,
        )
