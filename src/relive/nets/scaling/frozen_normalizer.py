"""Observation normalisation for a network that is already trained, as after a warm start."""

from typing import Any

import numpy as np

from relive.nets.inputs import Inputs
from relive.nets.scaling.normalization import ImageNormalizer, ObservationNormalizer


class SteadyInputs(Inputs):
    """Keeps each element's centre, and lets its scale only widen.

    A good policy sees a narrower range than its training did. Statistics that followed would magnify its inputs, and so
    change its actions faster than a low learning rate can correct.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        running = [part for part in self.modules() if isinstance(part, ObservationNormalizer | ImageNormalizer)]
        self._scales = [(part.center.numpy(), part.gain.numpy()) for part in running]

    def publish(self) -> None:
        before = [(center.copy(), gain.copy()) for center, gain in self._scales]
        super().publish()
        for (center, gain), (old_center, old_gain) in zip(self._scales, before, strict=True):
            had_varied = old_gain > 0
            np.copyto(center, old_center, where=had_varied)
            np.minimum(gain, old_gain, out=gain, where=had_varied)
