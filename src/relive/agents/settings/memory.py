"""The settings of an agent's memory, and of observations that are sets."""

from typing import Literal

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting

_RECURRENT = {"memory": ("recurrent",)}
_SINGLE_STEPS = "it works on single steps, which have no memory"
# What each kind of memory cannot be combined with, and why.
_CLASHES = {"dyna": _SINGLE_STEPS, "network": "the memory lies between the encoder and the dense layers; give encoder"}
_RECURRENT_CLASHES = dict.fromkeys(
    ("hindsight", "counterfactual", "latent_goals", "heuristic", "extra_loss", "novelty_bonus"),
    "it reads single transitions, not sequences; memory=traces works with it",
)


class MemorySettings(Settings):
    """What the policy remembers of its episode, beyond any frame stack."""

    memory: Literal["none", "traces", "recurrent", "auto"] = setting(
        "none",
        "For partly observed tasks: traces are fixed summaries of the episode, and recurrent is a learned RNN. auto "
        "tests random play before the run, and chooses none or traces.",
    )
    recurrent_size: int = setting(
        128, "The size of the recurrent state.", at_least=2, at_most=8192, only_with=_RECURRENT
    )
    sequence_steps: int = setting(
        64,
        "The length of the sequences in a batch, and so how far back gradients reach.",
        unit="steps",
        at_least=4,
        at_most=128,
        only_with=_RECURRENT,
    )

    def check_memory(self) -> None:
        """Raises ReliveError for settings that the memory cannot be combined with."""
        if self.memory == "none":
            return
        if self.recurrent_size % 2:
            raise ReliveError("recurrent_size must be even, as the state is pairs of numbers.")
        for name, reason in (_CLASHES | (_RECURRENT_CLASHES if self.memory == "recurrent" else {})).items():
            if getattr(self, name, None) not in (None, False):
                raise ReliveError(f"{name} cannot apply with memory={self.memory}: {reason}. Remove one of the two.")
