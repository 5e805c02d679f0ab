"""The settings of the return that an agent maximises: discount, n-step length and reward clipping."""

from typing import TYPE_CHECKING, ClassVar, Literal

from relive.settings.base import Settings, setting

if TYPE_CHECKING:
    Discount = float  # a rule has replaced "auto" before any agent is built
else:
    Discount = float | Literal["auto"]


class ReturnSettings(Settings):
    """How rewards become the return in a TD target."""

    title: ClassVar[str] = "Returns and rewards"

    gamma: Discount = setting(0.99, "Discount factor. auto tries several on the task.", at_least=0, at_most=1)
    n_step: int = setting(
        4,
        "Length of the n-step return: rewards summed before bootstrapping from a value estimate.",
        unit="steps",
        at_least=1,
    )
    cut_n_step: bool = setting(
        True,
        "End an n-step return before an exploratory action, as Watkins's Q(λ) does, so that values do not pay for "
        "exploring.",
    )
    reward_clip: float | None = setting(
        None,
        "Clip rewards to plus or minus this for learning. Reported returns are not clipped.",
        unit="reward",
        above=0,
    )
    end_on_life_loss: bool = setting(
        False,
        "In Atari, treat a lost life as a terminal state for learning (episodic life). Scores still cover whole games.",
    )
