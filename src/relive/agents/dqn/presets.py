"""Named sets of DQN's settings. Whatever the user states takes their place.

docs/algorithms/dqn.md names the sources in full. The papers count emulator frames, four of which make a step.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Preset:
    """A named set of DQN's settings."""

    help: str
    settings: dict[str, Any]
    # For a paper's agent: what it does with images. relive's own defaults for images then do not apply.
    images: dict[str, Any] | None = None
    steps: int | None = None


# A preset's number holds only while the setting that gives it its meaning is the preset's too.
READ_BY = {"noise_sigma": "noise"}

_RAINBOW = {"double": True, "dueling": True, "prioritized": True, "noisy": True, "head": "categorical"}
_RAINBOW |= {"priority_by": "loss"}

# relive's own defaults, which none of the papers has.
_PLAIN = {
    "layer_norm": False,
    "normalize_observations": False,  # bytes are still divided by 255
    "normalize_rewards": False,
    "cut_n_step": False,
    "hold_max_steps": 1,
    "learning_rate_schedule": "constant",
}
# From Mnih et al. (2015), and kept by the later papers.
_SHARED = _PLAIN | {
    "gamma": 0.99,  # Methods
    "reward_clip": 1.0,  # Methods
    "batch_size": 32,  # Methods
    "replay_capacity": 1_000_000,  # Methods
    "hidden": (512,),  # Methods
    "updates_per_step": 1 / 4,  # DQN Zoo: every 16 frames
}
_SCREEN = {"image_encoder": "nature", "grayscale": True, "resize": (84, 84), "history": 4}  # Methods

_NATURE = _SHARED | {
    "double": False,
    "dueling": False,
    "n_step": 1,
    "loss": "huber",  # DQN Zoo: the error's gradient is clipped to 1
    "huber_delta": 1.0,
    "warmup_steps": 50_000,  # Hessel et al.: 200,000 frames
    "target_sync_steps": 10_000,  # DQN Zoo: 40,000 frames
    "epsilon_start": 1.0,  # Methods
    "epsilon_end": 0.1,  # Methods
    "epsilon_decay_steps": 1_000_000,  # Hessel et al.: 4 million frames
    "optimizer": "rmsprop",  # Methods
    "learning_rate": 2.5e-4,  # Hessel et al., and DQN Zoo
    "rmsprop_decay": 0.95,  # DQN Zoo
    "rmsprop_centered": True,  # DQN Zoo
    "rmsprop_epsilon": 0.01 / 32**2,  # DQN Zoo: 0.01, rescaled for a loss that is averaged over the batch
    "rmsprop_epsilon_in_root": True,
}
# From the text of Hessel et al. (2018), where no other source is named.
_RAINBOW_ATARI = (
    _SHARED
    | _RAINBOW
    | {
        "dueling_streams": True,
        "n_step": 3,
        "warmup_steps": 20_000,  # 80,000 frames
        "target_sync_steps": 8_000,  # DQN Zoo: 32,000 frames
        "learning_rate": 2.5e-4 / 4,
        "adam_epsilon": 1.5e-4,
        "gradient_clip_norm": 10.0,  # DQN Zoo
        "priority_alpha": 0.5,
        "priority_beta": 0.4,
        "noise": "factorized",
        "noise_sigma": 0.5,
        "atoms": 51,  # DQN Zoo
        "value_min": -10.0,
        "value_max": 10.0,
    }
)
# What van Hasselt et al. (2019) changed, as Dopamine's DER.gin and Kaixhin's Rainbow have it.
_DER = {name: value for name, value in _RAINBOW_ATARI.items() if name != "target_sync_steps"} | {
    "n_step": 20,  # Kaixhin; Dopamine notes that its own 10 is a later change
    "hidden": (256,),  # Kaixhin
    "noise_sigma": 0.1,  # Kaixhin
    "warmup_steps": 1_600,  # both
    "updates_per_step": 1.0,  # both
    "target_sync_updates": 2_000,  # both
    "learning_rate": 1e-4,  # both
}
# Ours, but for the three floors of epsilon and their probabilities, which are the paper's.
_N_STEP_Q = {
    "fresh": True,
    "n_step": 5,
    "batch_size": 32,
    "hidden": (64, 64),
    "tau": 0.1,
    "epsilon_schedules": ({"end": 0.1, "weight": 0.4}, {"end": 0.01, "weight": 0.3}, {"end": 0.5, "weight": 0.3}),
}
_ATARI_STEPS = 50_000_000  # 200 million frames

PRESETS = {
    "rainbow": Preset("All six of Rainbow's extensions over relive's defaults.", _RAINBOW),
    "n-step-q": Preset("Asynchronous n-step Q-learning, with no replay buffer, after Mnih et al. (2016).", _N_STEP_Q),
    "nature-dqn": Preset("DQN as in Mnih et al. (2015).", _NATURE, _SCREEN, _ATARI_STEPS),
    "rainbow-atari": Preset("Rainbow as in Hessel et al. (2018).", _RAINBOW_ATARI, _SCREEN, _ATARI_STEPS),
    "der": Preset(
        "Data-efficient Rainbow as in van Hasselt et al. (2019).", _DER, _SCREEN | {"image_encoder": "der"}, 100_000
    ),
}
