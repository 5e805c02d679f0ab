"""From observations as stored to floats that a network can read."""

from torch import Tensor, nn

from relive.core.observation_spec import PAST_ACTIONS, ObservationSpec
from relive.core.types import Arrays, Field, Latent
from relive.nets.categories import ActionFeatures, OneHot
from relive.nets.memory.traces import TRACES, Traces
from relive.nets.scaling.normalization import STANDARD_SCORE_LIMIT, ImageNormalizer, ObservationNormalizer
from relive.nets.sets import SetInputs


class AsFloat(nn.Module):
    """Casts to float32."""

    def forward(self, values: Tensor) -> Tensor:
        return values.float()


class BytesAsFractions(nn.Module):
    """Maps bytes to floats from 0 to 1."""

    def forward(self, values: Tensor) -> Tensor:
        return values.float() / 255


class Inputs(nn.Module):
    """Prepares each field for a network: categories become one-hot, and numbers z-scores. A mask passes through."""

    def __init__(
        self,
        obs_spec: ObservationSpec,
        standardize: bool,
        is_shifted: bool = False,
        clip: float | None = None,
        score_clip: float = STANDARD_SCORE_LIMIT,
    ) -> None:
        super().__init__()
        frames = {field.name: field for field in obs_spec.frames}
        byte_ranged = {image.name for image in obs_spec.images if image.has_byte_range}

        def choose(field: Field) -> nn.Module:
            if field.items:
                return SetInputs(field, standardize, clip, score_clip)
            if field.name == PAST_ACTIONS and obs_spec.branches and obs_spec.action_size:
                return ActionFeatures(obs_spec.branches, obs_spec.action_size)
            if field.counts:
                return OneHot(field)
            if standardize and not (field.binary or isinstance(field, Latent)) and (frame := frames.get(field.name)):
                if field.is_image:
                    return ImageNormalizer(frame, obs_spec.history, not is_shifted)
                return ObservationNormalizer(frame, clip, score_clip)
            is_bytes = field.is_image and (field.dtype == "uint8" or field.name in byte_ranged)
            return BytesAsFractions() if is_bytes else AsFloat()

        self.names = [field.name for field in obs_spec.features]
        self.parts = nn.ModuleList(map(choose, obs_spec.features))
        self.traces: Traces | None = None  # for an agent with that memory
        named = zip(self.names, self.parts, strict=True)
        self._running = {
            name: part for name, part in named if isinstance(part, ObservationNormalizer | ImageNormalizer | SetInputs)
        }

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = {name: part(observation[name]) for name, part in zip(self.names, self.parts, strict=True)}
        return observation | inputs | ({TRACES: self.traces(observation)} if self.traces else {})

    def observe(self, observation: Arrays) -> None:
        for name, part in self._running.items():
            part.observe(observation[name])

    def publish(self) -> None:
        for part in self._running.values():
            part.publish()
