"""The settings that spread a run over processes, machines and devices. docs/guides/scaling.md says when each helps."""

import re
from typing import ClassVar

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting

_NEED_ACTORS = ("actor_request_steps", "actor_restarts", "actor_timeout_seconds", "weights_every_steps")


class ScalingSettings(Settings):
    """How acting is spread over processes, machines and devices."""

    title: ClassVar[str] = "Parallel actors"

    actors: int = setting(
        0,
        "Actor processes (rollout workers), which step `envs` environments each while this one learns. With 0, it "
        "steps them itself.",
        at_least=0,
        at_most=4096,
    )
    actor_request_steps: int | None = setting(
        None,
        "Rollout length: the steps that an actor takes for each request, all with the same weights.",
        unit="steps",
        auto="64, down to 16 for many actors, and at least envs",
        at_least=1,
        at_most=1_000_000,
    )
    weights_every_steps: int | None = setting(
        None,
        "Steps between the copies of the weights that actors get.",
        unit="steps",
        auto="one for each request",
        at_least=1,
    )
    actor_restarts: int = setting(3, "How often in one start each actor is restarted, if it dies or hangs.", at_least=0)
    actor_timeout_seconds: float = setting(
        120.0, "An actor that finishes no step for this long counts as hung.", unit="seconds", at_least=0.5
    )
    actor_devices: tuple[str, ...] = setting(
        (),
        'Where acting runs, such as ["cuda:0", "cuda:1"]. Actors take them in turn, and without actors a large '
        "batch is split over them. By default actors use the CPU.",
    )
    acting_chunk_rows: int = setting(4096, "The most observations in one forward pass when acting.", at_least=1)
    ray_address: str | None = setting(
        None, "Run the actors, or a sweep's runs, through Ray: at HOST:PORT or ray://HOST:PORT, or local to start it."
    )
    validation_process: bool = setting(
        False,
        "Validate in another process while training goes on. Each result comes when the next one is due.",
        only_with={"validation": (True,)},
    )

    def check(self) -> None:
        object.__setattr__(self, "actor_devices", tuple(name.strip().lower() for name in self.actor_devices))
        for name in self.actor_devices:
            if not re.fullmatch(r"cpu|cuda(:\d{1,3})?", name):
                raise ReliveError(f"Each of actor_devices must be cpu, cuda or cuda:N, not {name!r}.")
        idle = [] if self.actors else [name for name in _NEED_ACTORS if name in self.changed()]
        idle = [name for name in idle if not (name == "actor_restarts" and self.validation_process)]
        if idle:
            raise ReliveError(f"{idle[0]} cannot apply without actors. Set that too, as in actors=4.")

    def request_steps(self, envs: int) -> int:
        """Returns an actor's rollout length. Longer ones cost less, but make acting lag further behind learning."""
        return self.actor_request_steps or max(envs, min(64, max(16, 256 // self.actors)))
