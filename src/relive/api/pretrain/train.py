"""`train_model` and `train_vae`: pretrain a dynamics model or a VAE, and save it for later runs."""

import dataclasses
import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.agents.auxiliary.pretrain_settings import ModelTraining, VaeTraining
from relive.agents.auxiliary.vae.settings import USUAL_KEYPOINTS
from relive.agents.computed_defaults import picture_shapes, usual_size
from relive.api.pretrain.collect import ENV_NAMES, PretrainingData
from relive.builder.config import Given
from relive.core.errors import ReliveError, for_interface, suggestion
from relive.core.files import write_atomically
from relive.envs.observations.images import can_round_to_bytes, find_images
from relive.settings.base import Settings

PathLike = str | os.PathLike[str]
_ROUND_UPDATES, _MOST_ROUNDS = 8000, 4
_GOOD_ENOUGH, _LEAST_GAIN = 0.1, 0.1  # the share that a VAE misses, and the part of that which a round must mend


@dataclass(frozen=True)
class Pretrained:
    """A model or a VAE that has been saved."""

    path: Path
    picture: Path  # of what it makes of the held-out steps
    steps: int  # real ones, those held out too
    errors: dict[str, float]  # on the held-out steps; docs/algorithms/model-based.md and vae.md name them
    warning: str = ""  # if it has failed


def train_model(env: Any = None, *, out: PathLike, progress: bool = True, **settings: Any) -> Pretrained:
    """Learns to predict an environment's next observation, reward and end, and saves that model as `out`.

    It learns from `steps` of random play in `env`, from the play of a saved `policy`, or from `data`.
    settings: any that `relive model --help` lists.
    """
    asked, given = _split(ModelTraining, settings)

    from relive.agents.auxiliary.dynamics.data_range import survey
    from relive.agents.auxiliary.dynamics.model import Dynamics
    from relive.agents.auxiliary.files import ModelFile
    from relive.api.pretrain.loop import Pretraining, cosine_with_warmup, new_file
    from relive.evaluation.model_error import prediction_errors
    from relive.reporting.figures.model_predictions import predictions_png

    path, collected = new_file(out), PretrainingData(env, asked, given)
    spaces = collected.spaces.seen_through(
        dataclasses.replace(collected.spaces.obs_spec, masked=collected.dataset.mask is not None)
    )
    rates = cosine_with_warmup(asked.model_learning_rate, asked.updates)
    work = Pretraining(collected.dataset, spaces, lambda: Dynamics(asked, spaces, rates), asked.seed)
    work.run(asked.updates, progress)

    weights, data_range = work.weights(), survey(work.buffer)
    data_range = dataclasses.replace(data_range, time_limit=collected.time_limit or data_range.time_limit)
    graph, hidden = work.auxiliary.graph(work.engine, weights), asked.model_hidden
    ModelFile(spaces, None if asked.model_network else hidden, weights, graph, data_range).save(path)
    errors, comparisons = prediction_errors(work.auxiliary, work.engine, work.held_out, work.buffer)
    write_atomically(picture := path.with_suffix(".png"), predictions_png(comparisons, path.stem))
    return Pretrained(path, picture, int(collected.dataset.is_step.sum()), errors)


def train_vae(env: Any = None, *, out: PathLike, progress: bool = True, **settings: Any) -> Pretrained:
    """Learns a β-VAE of an environment's images, and saves it as `out`, for a run's `vae_file`.

    It learns from `steps` of random play in `env`, from the play of a saved `policy`, or from `data`.
    settings: any that `relive vae --help` lists.
    """
    asked, given = _split(VaeTraining, settings)

    from relive.agents.auxiliary.vae.module import JUDGED_FRAMES, SHOWN_FRAMES, VaeModule, failure
    from relive.api.pretrain.loop import Pretraining, cosine_with_warmup, new_file
    from relive.builder.auxiliary import check_alike
    from relive.reporting.figures.reconstructions import frames_png

    def images_in(source: PretrainingData) -> tuple[Any, Any]:
        layout, space = asked.image_layout or source.metadata.get("image_layout"), source.spaces.observation_space
        if not (images := find_images(source.spaces, layout)):
            raise ReliveError(f"There is no image in {space}. docs/algorithms/images.md says what counts as one.")
        return images, layout

    path, collected = new_file(out), PretrainingData(env, asked, given, check=images_in)
    spaces, (images, layout) = collected.spaces, images_in(collected)
    resize = asked.resize or usual_size(dataclasses.replace(spaces.obs_spec, images=images))
    images = find_images(spaces, layout, asked.grayscale, resize)
    if can_round_to_bytes(spaces, images, collected.dataset.observation):
        images = find_images(spaces, layout, asked.grayscale, resize, is_rounded=True)
    obs_spec = dataclasses.replace(spaces.obs_spec, images=images)
    check_alike(obs_spec)
    if asked.vae_keypoints is None:
        asked = asked.replace(vae_keypoints=USUAL_KEYPOINTS if picture_shapes(obs_spec) else 0)
    rates = cosine_with_warmup(asked.vae_learning_rate, asked.updates or _ROUND_UPDATES)
    spaces = spaces.seen_through(obs_spec)
    work = Pretraining(
        collected.dataset, spaces, lambda: VaeModule(asked, obs_spec, asked.image_encoder, rates), asked.seed
    )
    frames = work.held_out.observation[work.auxiliary.frame.name][: work.held_out.rows]
    frames = frames[np.linspace(0, len(frames) - 1, min(len(frames), JUDGED_FRAMES)).astype(int)]
    worst = math.inf
    for done in range(1, 1 + (1 if asked.updates else _MOST_ROUNDS)):
        work.run(asked.updates or _ROUND_UPDATES, progress)
        missed = work.auxiliary.missed_shares(work.engine, frames)
        before, worst = worst, max(missed.values())
        if worst < _GOOD_ENOUGH or worst > (1 - _LEAST_GAIN) * before:
            break
        if progress and not asked.updates and done < _MOST_ROUNDS:
            print(f"After {done * _ROUND_UPDATES:,} updates it misses {worst:.0%}, so it goes on.", file=sys.stderr)
    work.auxiliary.file(work.weights()).save(path)

    pairs = work.auxiliary.reconstructions(work.engine, frames)
    error, variance = (
        float(np.square(frames - guess, dtype=float).mean()) for guess in (pairs["decoded"], frames.mean(0))
    )
    shown = np.linspace(0, len(frames) - 1, SHOWN_FRAMES).astype(int)
    write_atomically(picture := path.with_suffix(".png"), frames_png(frames[shown], pairs["decoded"][shown]))
    errors = {"reconstruction": error, "mean_frame": variance} | {f"missed_{name}": missed[name] for name in missed}
    if failure(missed):
        print(f"Warning: {failure(missed)}", file=sys.stderr)
    return Pretrained(path, picture, int(collected.dataset.is_step.sum()), errors, failure(missed))


def _split(kind: Any, settings: Given) -> tuple[Any, Given]:
    """Returns the module's own settings, and the environment's."""
    own: type[Settings] = kind
    known = [*own.describe(), *ENV_NAMES]
    if unknown := sorted(settings.keys() - set(known)):
        command = "model" if kind is ModelTraining else "vae"
        remedy = for_interface(
            python=f"These apply: {', '.join(known)}.",
            command_line=f"See `relive {command} --help`.",
        )
        raise ReliveError(f"There is no setting {unknown[0]} here.{suggestion(unknown[0], known)} {remedy}")
    of_env = {name: value for name, value in settings.items() if name in ENV_NAMES}
    return own(**{name: value for name, value in settings.items() if name not in of_env}), of_env
