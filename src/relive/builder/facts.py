"""Gathers the facts that the default rules go by, from a run's environment, data and budget."""

import functools

from relive.agents.dqn.presets import PRESETS
from relive.agents.facts import Facts
from relive.agents.settings.base import AgentSettings
from relive.builder.config import Config
from relive.core.errors import ReliveError, as_setting
from relive.core.observation_spec import Layout, ObservationSpec
from relive.core.seeds import episode_seed
from relive.core.types import LOGIC_STATE, Arrays
from relive.data.dataset import Dataset
from relive.envs.actions.masks import Masks
from relive.envs.atari import is_atari
from relive.envs.goals import no_hindsight_reason
from relive.envs.reward_machine.wrapper import find_reward_machine, reward_changing_wrapper
from relive.envs.spaces import Spaces, SpaceWriter
from relive.envs.spaces_only import SpacesOnlyEnv
from relive.envs.vector import EnvBatch, time_limit


def gather_facts(
    config: Config,
    env_batch: EnvBatch,
    notices: list[str],
    *,
    dataset: Dataset | None = None,
    is_offline: bool = False,
    warm_start: ObservationSpec | None = None,
) -> Facts:
    """Returns the facts for a config whose run settings are resolved. `notices` gets any caveat about action masks."""
    run, spaces, env = config.run, env_batch.spaces, env_batch.envs[0]
    machine = find_reward_machine(env)
    layout = declared_layout(env_batch)
    copies = max(1, run.actors) * (run.envs or 1)
    return Facts(
        spaces=spaces,
        steps=run.steps,
        episodes=run.episodes,
        replay_rows=functools.partial(_replay_rows, spaces, layout),
        copies=copies,
        steps_per_rotation=run.actors * run.request_steps(run.envs or 1) if run.actors else copies,
        paper_images=PRESETS[config.preset].images if config.preset else None,
        chooses_gamma=str(config.agent.gamma) == "auto",
        is_open_ended=bool(run.extend_to_steps),
        is_offline=is_offline,
        dataset_rows=dataset.rows if dataset else 0,
        has_experience=run.warm_start_replay or run.data is not None,
        warm_start=warm_start,
        takes_replay=run.warm_start_replay,
        has_env=not isinstance(env, SpacesOnlyEnv),
        is_atari=is_atari(env),
        time_limit=time_limit(env_batch),
        image_layout=layout,
        first_observation=functools.cache(lambda: _first_observation(env_batch, dataset, run.seed)),
        has_masks=functools.cache(lambda: _has_masks(env_batch, run.seed, notices)),
        why_no_hindsight=functools.cache(lambda needs_reward: no_hindsight_reason(env_batch, needs_reward)),
        has_machine_state=any(field.name == LOGIC_STATE and field.path and field.counts for field in spaces.fields),
        subtasks=len(machine.states) - len(machine.final) if machine else None,
        outer_wrapper=reward_changing_wrapper(env) if machine else "",
    )


def declared_layout(env_batch: EnvBatch) -> Layout | None:
    """Returns where the environment's metadata says that its images' channels are."""
    layout: Layout | None = (getattr(env_batch.envs[0], "metadata", None) or {}).get("image_layout")
    return layout if layout in ("channels_first", "channels_last") else None


def _replay_rows(spaces: Spaces, layout: Layout | None, agent: AgentSettings) -> int:
    from relive.replay.buffer import rows_that_fit  # loads Numba
    from relive.replay.counterfactual import outcomes_field

    obs_spec = agent.obs_spec(spaces, layout)
    outcomes = (outcomes_field(obs_spec.given),) if agent.counterfactual else ()
    return rows_that_fit(
        (*agent.replay_spec(obs_spec).stored, *outcomes, *obs_spec.memory_fields), spaces.actions.stored_field, 1 / 3
    )


def _first_observation(env_batch: EnvBatch, dataset: Dataset | None, seed: int) -> Arrays:
    """A malformed one counts as none, and is left for training to report."""
    fields = env_batch.spaces.fields
    if isinstance(env_batch.envs[0], SpacesOnlyEnv):
        return {field.name: dataset.observation[field.name][0] for field in fields} if dataset else {}
    arrays = {field.name: field.zeros(1) for field in fields}
    try:
        SpaceWriter(fields).write(env_batch.peek(episode_seed(seed, 0, 0)), arrays, 0)
    except ReliveError:
        return {}
    return {name: array[0] for name, array in arrays.items()}


def _has_masks(env_batch: EnvBatch, seed: int, notices: list[str]) -> bool:
    observation = env_batch.peek(episode_seed(seed, 0, 0))
    masks = Masks(env_batch)
    info = env_batch.start_info(0)
    try:
        is_found = masks.find(0, observation, info, is_first=True) is not None
    except ReliveError as error:
        raise ReliveError(f"{error} If it is no action mask, use {as_setting('action_masks', False)}.") from None
    if is_found and (caveat := masks.caveat(info)):
        notices.append(caveat)
    return is_found
