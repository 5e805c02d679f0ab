"""An agent with its engine: the weights, and ways to act with them and save them."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator

import numpy as np
import torch

from relive.agents.settings import AgentSettings
from relive.engine.executors import Engine, failure_reason
from relive.engine.portable import portable_graph
from relive.engine.update import Updater
from relive.envs.spaces import Spaces
from relive.errors import ReliveError
from relive.experience import Arrays, State
from relive.hardware import usable_cpus
from relive.run.policy import Policy, PolicyFile, acting_outputs
from relive.seeds import derive_seed

_WORTH_THREADS = 20_000_000  # weights times batch size; in a smaller update, threads cost more than they save


class Model:
    def __init__(self, settings: AgentSettings, spaces: Spaces, seed: int, executor: str, threads: int | None) -> None:
        self.spaces = spaces
        with torch.random.fork_rng(devices=[]), _in_float32():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            self.agent = settings.build(spaces)
        self.updaters = [Updater(update) for update in self.agent.updates]
        is_large = sum(len(updater.weights) for updater in self.updaters) * settings.batch_size > _WORTH_THREADS
        threads = min(threads or (4 if is_large else 1), usable_cpus())
        self.engine = Engine(self.agent.networks, executor, threads, derive_seed(seed, "network noise"))
        self.notice = ""

        self.arrays = {name: tensor.detach().numpy() for name, tensor in self.engine.tensors().items()}
        targets = [update.target.module for update in self.agent.updates if update.target]
        trailing = {id(tensor) for module in targets for tensor in (*module.parameters(), *module.buffers())}
        self._acting = [name for name, tensor in self.engine.tensors().items() if id(tensor) not in trailing]

    def examples(self, rows: int) -> Arrays:
        rng = np.random.default_rng(rows)
        return {field.name: field.examples(rows, rng) for field in self.spaces.fields}

    def acting(self, observation: Arrays) -> Callable[[], Arrays]:
        """A call that acts on whatever `observation` then holds."""
        outputs = acting_outputs(self.spaces.actions, len(next(iter(observation.values()))))
        run = self._compile_acting(observation, outputs)

        def act() -> Arrays:
            run()
            return outputs

        return act

    def live_policy(self, epsilon: float = 0.0, step: int = 0) -> Policy:
        """Acts with the weights as they are at each call."""
        return Policy(self.spaces.fields, self.spaces.actions, self._compile_acting, epsilon, step)

    def policy_with(self, file: PolicyFile) -> Policy:
        """For a file with no graph: takes on its weights, and acts with the user's own code."""
        self.set_weights(file.weights, "The saved policy")
        return self.live_policy(file.epsilon, file.step)

    def _compile_acting(self, observation: Arrays, outputs: Arrays) -> Callable[[], None]:
        return self.engine.compile(self.agent.act, observation, outputs, threads=1)

    def weights(self) -> Arrays:
        """A copy of all that acting needs."""
        return {name: self.arrays[name].copy() for name in self._acting}

    def set_weights(self, weights: Arrays, source: str) -> None:
        _copy_into({name: self.arrays[name] for name in self._acting}, weights, source)

    @contextlib.contextmanager
    def borrowing(self, weights: Arrays) -> Iterator[None]:
        own = self.weights()
        self.set_weights(weights, "The earlier policy")
        try:
            yield
        finally:
            self.set_weights(own, "The policy")

    @contextlib.contextmanager
    def unnoticed(self) -> Iterator[None]:
        """For play beside the training. The user's environment or network may draw from global generators."""
        python_state, numpy_state = random.getstate(), np.random.get_state()
        try:
            with self.engine.rehearsal():
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)

    @functools.cached_property
    def graph(self) -> bytes:
        try:
            return portable_graph(self.engine, self.agent.act, self.examples, self.weights())
        except Exception as error:  # as when tracing an update, eager acting still works
            self.notice = (
                f"The policy file will hold weights but no acting graph, because {failure_reason(error)}. "
                "Loading it will need your network's code, and it cannot be exported."
            )
            return b""

    def policy_file(self, weights: Arrays, epsilon: float, step: int) -> PolicyFile:
        return PolicyFile(self.spaces.fields, self.spaces.actions, weights, self.graph, epsilon, step)

    def state(self) -> State:
        updaters = {str(i): updater.state() for i, updater in enumerate(self.updaters)}
        return {"networks": self.arrays, "updaters": updaters, "generator": self.engine.generator.numpy()}

    def restore(self, state: State, source: str = "The checkpoint") -> None:
        _copy_into(self.arrays, state["networks"], source)
        for i, updater in enumerate(self.updaters):
            updater.restore(state["updaters"][str(i)])
        self.engine.generator.numpy()[:] = state["generator"]


@contextlib.contextmanager
def _in_float32() -> Iterator[None]:
    """Whatever default the user's program has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _copy_into(arrays: Arrays, saved: Arrays, source: str) -> None:
    """In place, since compiled graphs are bound to this memory."""
    shapes = [{name: list(array.shape) for name, array in side.items()} for side in (saved, arrays)]
    misfits = [
        f"  {name}: {shapes[0].get(name, 'absent')} there, {shapes[1].get(name, 'absent')} here"
        for name in dict.fromkeys([*arrays, *saved])
        if shapes[0].get(name) != shapes[1].get(name)
    ]
    if misfits:
        more = [f"  and {len(misfits) - 6} more"] if len(misfits) > 6 else []
        remedy = "Use the same spaces and network settings as the run that saved it."
        raise ReliveError("\n".join([f"{source} does not fit this network:", *misfits[:6], *more, remedy]))
    for name, array in arrays.items():
        array[...] = saved[name]
