"""Which parts of an observation `memory=traces` summarises, and how large that makes its state. Needs no torch."""

from relive.core.observation_spec import MASK_KEY, ObservationSpec
from relive.core.types import DESIRED, LOGIC_STATE, Field

KEPT_SHARES = (0.5, 0.8, 0.95)  # of each running mean at a step. One more is the mean over the whole episode
IMAGE_CELLS = 4  # an image is averaged over this many cells each way


def traced_fields(obs_spec: ObservationSpec) -> list[Field]:
    """Returns the stored fields that are summarised. Not goals or machine states, which relabelling changes."""
    skipped = (MASK_KEY, DESIRED, LOGIC_STATE)
    return [field for field in obs_spec.frames if not (field.path and field.path[0] in skipped)]


def signal_width(obs_spec: ObservationSpec) -> int:
    """Returns how many numbers stand for one step: those of the observation, and of the action that led to it."""

    def width(field: Field) -> int:
        if field.is_image:
            return IMAGE_CELLS**2 * field.shape[2]
        return field.shape[-1] if field.items else sum(field.counts) or field.size

    return sum(map(width, traced_fields(obs_spec))) + obs_spec.actions + obs_spec.action_size


def traces_size(obs_spec: ObservationSpec) -> int:
    """Returns the state's length: the step's signal, the first, its gap from each mean, and the episode's weight."""
    return (len(KEPT_SHARES) + 3) * signal_width(obs_spec) + 1
