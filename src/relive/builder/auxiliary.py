"""Fits an agent's aids to an environment, and loads those that were saved. Each misfit is told before a run starts."""

from typing import TYPE_CHECKING, Any

from relive.agents.auxiliary.files import ModelFile, VaeFile
from relive.agents.auxiliary.knowledge.settings import NEED_LOGIC, state_count
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec, image_axes
from relive.core.types import DESIRED, LOGIC_STATE
from relive.envs.actions.continuous import is_whole
from relive.envs.goals import achieved_field
from relive.envs.observations.images import naming_only
from relive.envs.reward_machine.wrapper import find_task, meddler
from relive.envs.spaces import Spaces, check_same_spaces

if TYPE_CHECKING:
    from relive.training.compiled_agent import CompiledAgent


class PretrainedModules:
    """A new run's model_file and vae_file. A resumed run has them in its checkpoint."""

    def __init__(self, agent: AgentSettings, is_new: bool) -> None:
        self._names = {"model": f"The model {agent.model_file}", "vae": f"The VAE {agent.vae_file}"}
        self.model = ModelFile.read(agent.model_file) if is_new and agent.model_file is not None else None
        self.vae = VaeFile.read(agent.vae_file) if is_new and agent.vae_file is not None else None

    def suited(self, agent: AgentSettings, spaces: Spaces) -> AgentSettings:
        """With the settings that those were made with."""
        if self.model:
            theirs, name = self.model.spaces, self._names["model"]
            if agent.vae:
                raise ReliveError(f"{name} reads observations, but with vae the agent has only latents. Remove one.")
            check_same_spaces(spaces, theirs.fields, theirs.actions, "The environment", name[0].lower() + name[1:])
            if (self.model.hidden is None) != (agent.model_network is not None):
                how = "your own network. Give it again as" if self.model.hidden is None else "relive's layers. Remove"
                raise ReliveError(f"{name} was made with {how} model_network.")
            obs_spec = theirs.obs_spec
            needs: dict[str, Any] = {"model_hidden": self.model.hidden, "history": obs_spec.history}
            needs |= {
                "history_actions": obs_spec.past_actions,
                "action_masks": obs_spec.masked,
                "pixels": bool(obs_spec.images),
            }
            needs |= (
                {"resize": obs_spec.images[0].size, "grayscale": obs_spec.images[0].grayscale}
                if obs_spec.images
                else {}
            )
            agent = _needing(agent, needs, name).with_defaults(image_settings(obs_spec, spaces))
        if self.vae:
            agent = _needing(agent, self.vae.settings, self._names["vae"])
            agent = agent.with_defaults({"round_images": not self.vae.dtype.startswith("float")})
        return agent

    def check(self, obs_spec: ObservationSpec) -> None:
        if self.model and self.model.spaces.obs_spec != obs_spec:
            raise ReliveError(f"{self._names['model']} stores its images in another way. Use the same image settings.")
        for image in obs_spec.images if self.vae else ():
            assert self.vae
            given, frame = (
                next(one for one in fields if one.name == image.name) for fields in (obs_spec.given, obs_spec.frames)
            )
            ours = (image_axes(given.shape, image.layout)[1:], frame.shape, frame.dtype)
            if ours != (self.vae.given, self.vae.frame, self.vae.dtype):
                raise ReliveError(
                    f"{self._names['vae']} is for images of {'×'.join(map(str, self.vae.given))}, stored as "
                    f"{self.vae.dtype}{list(self.vae.frame)}; but {image.name} is {'×'.join(map(str, ours[0]))}, "
                    f"stored as {frame.dtype}{list(frame.shape)}. Train one for these with `relive vae`, or leave "
                    "vae_file out."
                )

    def load_into(self, compiled: "CompiledAgent") -> None:
        if self.model:
            compiled.set_auxiliary_weights("model", self.model.weights, self._names["model"])
        if self.vae:
            compiled.set_auxiliary_weights("vision", self.vae.weights, self._names["vae"])


def image_settings(obs_spec: ObservationSpec, spaces: Spaces) -> dict[str, Any]:
    """Those that training judges from the values, as they were for `view`. Weights hold only for the same."""
    if not obs_spec.images:
        return {"pixels": False}
    sizes = {field.name: field.size for field in spaces.fields}
    if sizes != {field.name: field.size for field in obs_spec.given}:
        return {}  # the spaces differ, which is told later
    frames = [field for field in obs_spec.frames if field.is_image]
    has_whole_means = any(is_whole(field) and field.size != sizes[field.name] for field in frames)
    is_rounded = has_whole_means or any(image.to_bytes for image in obs_spec.images) or all(map(is_whole, frames))
    keys = naming_only(tuple(field.name for field in frames), spaces)
    return {"pixels": True, "image_keys": keys, "round_images": is_rounded}


def _needing(agent: AgentSettings, needs: dict[str, Any], name: str) -> AgentSettings:
    needs = {key: value for key, value in needs.items() if key in agent.describe() and value is not None}
    for key, value in needs.items():
        stated, wanted = agent.stated().get(key), agent.converted(key, value)
        if stated is not None and stated != wanted and key != "resize":  # which has two spellings, and is checked later
            raise ReliveError(f"{name} was made with {key} = {str(value).lower()}, not {stated}. Leave {key} out.")
    return agent.with_defaults(needs)


def with_aids_settled(
    agent: AgentSettings, spaces: Spaces, env: Any, is_offline: bool, notices: list[str]
) -> AgentSettings:
    """Before any other default, as the recipes depend on these."""
    has_state = any(field.name == LOGIC_STATE and field.path and field.counts for field in spaces.fields)
    agent = agent.with_defaults({"logic_keys": (LOGIC_STATE,) if has_state else ()})
    if not agent.logic_keys and (
        name := next((one for one in NEED_LOGIC if one in agent.changed() and getattr(agent, one)), None)
    ):
        raise ReliveError(f"{name} cannot apply: there are no logic states. Give a task, or name some in logic_keys.")
    can_relabel = has_state and find_task(env) is not None and not is_offline
    if agent.counterfactual and not can_relabel:
        raise ReliveError(
            "counterfactual cannot apply: it needs the steps of an environment with an automaton. Give one as task."
        )
    if can_relabel and agent.counterfactual is not False and (wrapper := meddler(env)):
        cause = f"the wrapper {wrapper} lies outside the automaton, and may change its rewards or ends"
        remedy = "Put it inside, and give the automaton as task."
        if agent.counterfactual:
            raise ReliveError(f"counterfactual cannot apply: {cause}. {remedy}")
        notices.append(f"There are no counterfactual steps, as {cause}. {remedy}")
        can_relabel = False
    agent = agent.with_defaults({"counterfactual": can_relabel}).with_defaults({"counterfactual": False})
    agent = agent.with_defaults({"epsilon_start": 1.0, "epsilon_end": 0.02} if agent.logic_epsilon else {})
    agent = agent.with_defaults(
        agent.model_defaults() | agent.vision_defaults() | ({"pixels": True} if agent.vae else {})
    )
    _check_frozen(agent)
    if agent.vae and not agent.pixels:
        raise ReliveError("vae cannot apply with pixels=false: it needs images. Remove one of the two.")
    return agent.with_defaults({"keep_latents": bool(agent.vae_frozen)}).with_defaults({"keep_latents": False})


def _check_frozen(agent: AgentSettings) -> None:
    """A setting for its learning must not thaw a saved aid unasked."""
    for auxiliary in ("vae", "model"):
        frozen = f"{auxiliary}_frozen"
        if getattr(agent, f"{auxiliary}_file") is not None and getattr(agent, frozen) is None:
            name = next(one for one in agent.stated() if frozen in agent.describe()[one].only_with)
            raise ReliveError(
                f"{name} cannot apply: a {auxiliary}_file stays frozen. Remove it, or set {frozen}=false."
            )


def check_auxiliaries(agent: AgentSettings, obs_spec: ObservationSpec) -> None:
    agent.logic_fields(obs_spec)
    frames = {field.name: field for field in obs_spec.frames if field.is_image}
    if agent.vae:
        check_alike(obs_spec)
    if agent.latent_goals and not {DESIRED, achieved_field(obs_spec.given)} <= frames.keys():
        raise ReliveError(
            f"latent_goals needs a Dict observation with two images: observation (or achieved_goal) and {DESIRED}. "
            f"This one has {', '.join(frames)}. See docs/vae.md."
        )


def check_alike(obs_spec: ObservationSpec) -> None:
    frames = [field for field in obs_spec.frames if field.is_image]
    if len({(field.shape, field.dtype) for field in frames}) > 1:
        shapes = ", ".join(f"{field.name} {field.dtype}{list(field.shape)}" for field in frames)
        raise ReliveError(f"One VAE serves all the images, so they must be alike, but there are {shapes}. Set resize.")


def with_visits_resolved(agent: AgentSettings, obs_spec: ObservationSpec) -> AgentSettings:
    """Follows `resolved`."""
    steps = getattr(agent, "epsilon_decay_steps", None) or 40_000
    return agent.filled(logic_epsilon_visits=max(1, steps // state_count(agent.logic_fields(obs_spec))))
