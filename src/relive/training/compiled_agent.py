"""An agent with its engine: the weights, and ways to act with them and save them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from relive.agents.factory import build_agent
from relive.agents.sampling import SamplerFactory
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK
from relive.core.seeds import derive_seed
from relive.core.types import Arrays, State
from relive.engine.cuda import CudaEngine, CudaUpdater
from relive.engine.dynamic_batch import portable_graph
from relive.engine.executors import Engine, Function, failure_reason
from relive.engine.update import Updater
from relive.envs.global_generators import PrivateGenerators
from relive.envs.spaces import Spaces
from relive.exploration.base import GREEDY, ExplorationLevel
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy
from relive.policy.ranges import Ranges
from relive.policy.signature import Signature
from relive.replay.buffer import ReplayBuffer
from relive.replay.hindsight import GoalRules
from relive.replay.sampler import Sampler
from relive.training.device import place


class CompiledAgent:
    """An agent placed on its device, with an engine and an updater for each of its updates."""

    def __init__(
        self,
        settings: AgentSettings,
        spaces: Spaces,
        seed: int,
        executor: str,
        threads: int | None,
        device: str = "cpu",
        precision: str = "auto",
    ) -> None:
        self.settings = settings
        self.spaces = spaces
        self.notice = ""
        self.ranges: Callable[[], Ranges | None] = lambda: None  # of the observations that it has learned from
        with torch.random.fork_rng(devices=[]), in_float32():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            self.agent = build_agent(settings, spaces)
        self.replay_spec = settings.replay_spec(spaces.obs_spec)
        updates = self.agent.updates
        networks = self.agent.networks
        placement = place(self.agent, settings, executor, threads, device, precision)
        threads = placement.threads
        noise_seed = derive_seed(seed, "network noise")

        on_gpu = [CudaUpdater(update, placement.device) for update in updates if placement.device.type == "cuda"]
        self.updaters: Sequence[Updater] = on_gpu or [Updater(update) for update in updates]
        self.engine = Engine(networks, executor, threads, noise_seed)
        self.arrays = {name: tensor.detach().numpy() for name, tensor in self.engine.tensors().items()}
        spare = [*(update.target.module for update in updates if update.target), *self.agent.spare]
        unneeded = {id(tensor) for module in spare for tensor in (*module.parameters(), *module.buffers())}
        self._acting = [name for name, tensor in self.engine.tensors().items() if id(tensor) not in unneeded]
        if on_gpu:
            self.graph = self.graph  # traced now, while the modules are on the CPU
            allows_tf32 = precision != "float32"
            self.engine = CudaEngine(networks, executor, threads, noise_seed, placement.device, on_gpu, allows_tf32)
        self.engine.uses_bfloat16 = placement.uses_bfloat16

    def examples(self, rows: int) -> Arrays:
        """Returns made-up network inputs."""
        rng = np.random.default_rng(rows)
        obs_spec = self.spaces.obs_spec
        examples = {field.name: field.examples(rows, rng) for field in obs_spec.seen}
        if obs_spec.masked:
            examples[MASK][:, np.cumsum([0, *obs_spec.branches[:-1]])] = True
        return examples

    def acting(self, function: Function, observation: Arrays) -> Callable[[], Arrays]:
        """Returns a call that applies one of the agent's functions to whatever `observation` then holds."""
        return self.engine.compile_with_outputs(function, observation)

    def samplers(self, buffer: ReplayBuffer, seed: int, goal_rules: GoalRules | None = None) -> list[Sampler]:
        """Returns the sampler that the agent asks for, for each of its updates."""
        factory = SamplerFactory(
            self.settings,
            buffer,
            self.replay_spec,
            engine=self.engine,
            hyperparameters=self.agent.hyperparameters,
            seed=seed,
            goal_rules=goal_rules,
        )
        return self.agent.samplers(factory)

    def live_policy(self, exploration: ExplorationLevel = GREEDY, step: int = 0) -> Policy:
        """Returns a policy that acts with the weights as they are at each call."""
        obs_spec, actions = self.spaces.obs_spec, self.spaces.actions
        compile, table = self._compile_acting, self.spaces.naming.table
        return Policy(obs_spec, actions, self.signature, compile, exploration, step, lambda: self.ranges(), table)

    def policy_with(self, file: PolicyFile) -> Policy:
        """Returns a policy for a file with no graph, by taking on its weights and acting with the user's code."""
        self.set_weights(file.weights, "The saved policy")
        self.ranges = lambda: file.ranges
        return self.live_policy(file.exploration, file.step)

    def _compile_acting(self, observation: Arrays, outputs: Arrays) -> Callable[[], object]:
        return self.engine.compile(self.agent.act, observation, outputs, threads=1)

    def weights(self, names: Sequence[str] | None = None) -> Arrays:
        """Returns a copy of these weights, or of all that acting needs."""
        self.engine.to_host()
        return {name: self.arrays[name].copy() for name in (self._acting if names is None else names)}

    def set_weights(self, weights: Arrays, source: str) -> None:
        self.engine.to_host()
        _copy_into({name: self.arrays[name] for name in self._acting}, weights, source)
        self.engine.to_device()

    def auxiliary_weights(self, auxiliary: str) -> Arrays:
        """Returns a copy of an auxiliary module's weights, named as in a file of its own."""
        weights = self.weights([name for name in self.arrays if name.startswith(f"{auxiliary}.")])
        return {name.removeprefix(f"{auxiliary}."): array for name, array in weights.items()}

    def set_auxiliary_weights(self, auxiliary: str, weights: Arrays, source: str) -> None:
        self.engine.to_host()
        own = {
            name.removeprefix(f"{auxiliary}."): one
            for name, one in self.arrays.items()
            if name.startswith(f"{auxiliary}.")
        }
        _copy_into(own, weights, source)
        self.engine.to_device()

    @contextlib.contextmanager
    def use_weights(self, weights: Arrays) -> Iterator[None]:
        own = self.weights()
        self.set_weights(weights, "The earlier policy")
        try:
            yield
        finally:
            self.set_weights(own, "The policy")

    @contextlib.contextmanager
    def preserve_rng(self) -> Iterator[None]:
        """Keeps play beside the training from changing any generator that the training draws from."""
        with PrivateGenerators(), self.engine.preserve_state():
            yield

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature.of(self.spaces.obs_spec, self.engine.probe(self.agent.act, self.examples(1)))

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

    def policy_file(self, weights: Arrays, exploration: ExplorationLevel, step: int) -> PolicyFile:
        exploration = exploration._replace(epsilon=exploration.epsilon or self.agent.least_epsilon)
        obs_spec, actions = self.spaces.obs_spec, self.spaces.actions
        ranges, table = self.ranges(), self.spaces.naming.table
        return PolicyFile(obs_spec, actions, self.signature, weights, self.graph, exploration, step, ranges, table)

    def state_dict(self) -> State:
        updaters = {str(i): updater.state_dict() for i, updater in enumerate(self.updaters)}
        self.engine.to_host()
        generator = self.engine.generator.numpy()
        return {"networks": self.arrays, "agent": self.agent.state_dict(), "updaters": updaters, "generator": generator}

    def load_state_dict(self, state: State, source: str = "The checkpoint") -> None:
        _copy_into(self.arrays, state["networks"], source)
        self.engine.to_device()
        self.agent.load_state_dict(state["agent"])
        for i, updater in enumerate(self.updaters):
            updater.load_state_dict(state["updaters"][str(i)])
        self.engine.generator.numpy()[:] = state["generator"]


@contextlib.contextmanager
def in_float32() -> Iterator[None]:
    """Makes float32 torch's default type, whatever the user's program has set."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def _copy_into(arrays: Arrays, saved: Arrays, source: str) -> None:
    """Copies saved weights in place, since compiled graphs are bound to this memory."""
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
