"""Loads a pretrained dynamics model or VAE, and checks that the auxiliary modules fit the environment."""

from typing import TYPE_CHECKING, Any

from relive.agents.auxiliary.files import ModelFile, VaeFile
from relive.agents.computed_defaults import image_settings
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError, as_command
from relive.core.observation_spec import ObservationSpec, image_axes
from relive.core.types import DESIRED
from relive.envs.goals import achieved_field
from relive.envs.spaces import Spaces, check_same_spaces
from relive.settings.resolve import MODEL_FILE, VAE_FILE, Layers

if TYPE_CHECKING:
    from relive.training.compiled_agent import CompiledAgent


class PretrainedModules:
    """A new run's model_file and vae_file. A resumed run has them in its checkpoint."""

    def __init__(self, agent: AgentSettings, is_new: bool) -> None:
        self._names = {"model": f"The model {agent.model_file}", "vae": f"The VAE {agent.vae_file}"}
        self.model = ModelFile.read(agent.model_file) if is_new and agent.model_file is not None else None
        self.vae = VaeFile.read(agent.vae_file) if is_new and agent.vae_file is not None else None

    def with_needs(self, layers: Layers[AgentSettings], spaces: Spaces) -> Layers[AgentSettings]:
        """Returns the layers over the settings that the model and the VAE were made with."""
        agent = layers.settings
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
            if obs_spec.images:
                needs |= {"resize": obs_spec.images[0].size, "grayscale": obs_spec.images[0].grayscale}
            layers = _needing(layers, MODEL_FILE, needs, name).over(MODEL_FILE, image_settings(obs_spec, spaces))
        if self.vae:
            layers = _needing(layers, VAE_FILE, self.vae.settings, self._names["vae"])
            layers = layers.over(VAE_FILE, {"round_images": not self.vae.dtype.startswith("float")})
        return layers

    def check(self, obs_spec: ObservationSpec) -> None:
        """Raises ReliveError unless images are stored as they were for the model and the VAE."""
        if self.model and self.model.spaces.obs_spec != obs_spec:
            raise ReliveError(f"{self._names['model']} stores its images in another way. Use the same image settings.")
        if self.vae is None:
            return
        for image in obs_spec.images:
            given, frame = (
                next(one for one in fields if one.name == image.name) for fields in (obs_spec.given, obs_spec.frames)
            )
            ours = (image_axes(given.shape, image.layout)[1:], frame.shape, frame.dtype)
            if ours != (self.vae.given, self.vae.frame, self.vae.dtype):
                raise ReliveError(
                    f"{self._names['vae']} is for images of {'×'.join(map(str, self.vae.given))}, stored as "
                    f"{self.vae.dtype}{list(self.vae.frame)}; but {image.name} is {'×'.join(map(str, ours[0]))}, "
                    f"stored as {frame.dtype}{list(frame.shape)}. Train one for these with `{as_command('vae')}`, or "
                    "leave vae_file out."
                )

    def load_into(self, compiled: "CompiledAgent") -> None:
        """Copies the loaded weights into the agent's auxiliary modules."""
        if self.model:
            compiled.set_auxiliary_weights("model", self.model.weights, self._names["model"])
        if self.vae:
            compiled.set_auxiliary_weights("vision", self.vae.weights, self._names["vae"])


def _needing(layers: Layers[AgentSettings], source: str, needs: dict[str, Any], name: str) -> Layers[AgentSettings]:
    agent = layers.settings
    needs = {key: value for key, value in needs.items() if key in agent.describe() and value is not None}
    for key, value in needs.items():
        stated = agent.stated().get(key)
        # resize has two spellings, and is checked later.
        if stated is not None and stated != agent.converted(key, value) and key != "resize":
            raise ReliveError(f"{name} was made with {key} = {str(value).lower()}, not {stated}. Leave {key} out.")
    return layers.over(source, needs)


def check_auxiliaries(agent: AgentSettings, obs_spec: ObservationSpec) -> None:
    """Raises ReliveError if the observation lacks what the machine states, the VAE or latent goals need."""
    agent.logic_fields(obs_spec)
    frames = {field.name: field for field in obs_spec.frames if field.is_image}
    if agent.vae:
        check_alike(obs_spec)
    if agent.latent_goals and not {DESIRED, achieved_field(obs_spec.given)} <= frames.keys():
        raise ReliveError(
            f"latent_goals needs a Dict observation with two images: observation (or achieved_goal) and {DESIRED}. "
            f"This one has {', '.join(frames)}. See docs/algorithms/vae.md."
        )


def check_alike(obs_spec: ObservationSpec) -> None:
    """Raises ReliveError unless all images have one shape and dtype, as one VAE needs."""
    frames = [field for field in obs_spec.frames if field.is_image]
    if len({(field.shape, field.dtype) for field in frames}) > 1:
        shapes = ", ".join(f"{field.name} {field.dtype}{list(field.shape)}" for field in frames)
        raise ReliveError(f"One VAE serves all the images, so they must be alike, but there are {shapes}. Set resize.")
