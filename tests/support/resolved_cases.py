"""A matrix of environments, agents, presets and budgets, for the test that their resolved settings stay as they are."""

import gymnasium as gym
import numpy as np
from run_tools import Drift
from sample_envs import Slider
from switches import THERE_AND_BACK, OwnLayers, Scene


class Body(Drift):
    """Has six continuous actions."""

    def __init__(self):
        super().__init__()
        self.action_space = gym.spaces.Box(-1, 1, (6,))


class Codes(Drift):
    """Is seen as a small grid of bytes, as MiniGrid is."""

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, (7, 7, 3), np.uint8)

    def observe(self):
        return self.np_random.integers(0, 10, (7, 7, 3), np.uint8)


def scene(**kwargs):
    return dict(env=Scene, env_kwargs=kwargs)


def write_log(path, continuous=False):
    rng = np.random.default_rng(0)
    actions = rng.uniform(0, 2, (40, 1)) if continuous else rng.integers(3, size=40)
    ends = np.arange(40) % 10 == 9
    np.savez(path, observations=rng.normal(size=(40, 3)), actions=actions, rewards=rng.random(40), terminals=ends)


ENVIRONMENTS = {
    "vector": dict(env="CartPole-v1"),
    "pendulum": dict(env="Pendulum-v1"),
    "body": dict(env=Body),
    "masks": scene(observation="dict", masked=True),
    "codes": dict(env=Codes),
    "grid": scene(observation="image", side=10),
    "grid continuous": scene(observation="image", side=10, continuous=True),
    "pictures": scene(observation="image", side=100),
    "pictures continuous": scene(observation="image", side=100, continuous=True),
    "goals": dict(env="relive/BitFlipping-v0"),
    "goals continuous": dict(env=Slider),
    "image goals": scene(observation="image goal", side=30),
    "reward machine": scene() | dict(task=THERE_AND_BACK),
    "errands": dict(env="relive/Errands-v0"),
    "atari": dict(env="PongNoFrameskip-v4"),
}
AGENTS = ("dqn", "sac", "ddpg", "td3", "a3c", "lookahead", "rainbow", "n-step-q", "nature-dqn", "der")
VARIANTS = {
    "episodes": dict(episodes=50),
    "short": dict(steps=3000),
    "long": dict(steps=3_000_000),
    "noisy": dict(noisy=True, noise="independent", head="implicit"),
    "boltzmann": dict(exploration="boltzmann", prioritized=True, episodes=9),
    "stated defaults": dict(gamma=0.99, tau=0.02, n_step=4, epsilon_end=0.02, hidden=(128, 128), history=1),
    "fresh": dict(fresh=True),
    "dyna": dict(dyna=True),
    "vae": dict(vae=True),
    "latent goals": dict(vae=True, latent_goals=True),
    "own encoder": dict(encoder=OwnLayers),
    "logic epsilon": dict(logic_epsilon=True),
    "hindsight ratio": dict(hindsight_ratio=2),
    "actors": dict(agent="a3c", actors=2, envs=3),
}
# The runs that warm starts begin from, by their folders.
SOURCES = {
    "plain": scene() | dict(hidden=(8,), gamma=0.9, dyna=True),
    "rainbow": scene(masked=True) | dict(agent="rainbow", hidden=(8,)),
    "td3": scene(continuous=True) | dict(agent="td3", hidden=(8,)),
    "pictures": scene(observation="image", side=30) | dict(hidden=(8,)),
    "vae": scene(observation="image", side=30) | dict(vae=True, vae_latents=3, vae_hidden=(8,)),
}

CASES = {f"{env}, {agent}": ENVIRONMENTS[env] | dict(agent=agent) for env in ENVIRONMENTS for agent in AGENTS}
CASES |= {f"{env}, {variant}": ENVIRONMENTS[env] | VARIANTS[variant] for env in ENVIRONMENTS for variant in VARIANTS}
CASES |= {
    "table": dict(env="CliffWalking-v1", agent="tabular"),
    "table by episodes": dict(env="CliffWalking-v1", agent="tabular", episodes=20),
    "schedules by episodes": dict(env="CartPole-v1", agent="n-step-q", episodes=20),
    "rainbow-atari": ENVIRONMENTS["atari"] | dict(agent="rainbow-atari", optimizer="rmsprop"),
    "offline": dict(data="log.npz"),
    "offline continuous": dict(data="continuous.npz"),
    "offline with an environment": scene() | dict(data="log.npz", steps=500),
    "offline by episodes": dict(data="log.npz", epsilon_decay_episodes=3),
    "data first": scene() | dict(data="log.npz", agent="dqn"),
    "data first, sac": scene(continuous=True) | dict(data="continuous.npz", agent="sac"),
    "warm": scene() | dict(warm_start="plain"),
    "warm, own rate": scene() | dict(warm_start="plain", learning_rate=0.001, epsilon_end=0.1),
    "warm, own schedule": scene() | dict(warm_start="plain", learning_rate_schedule="cosine", exploration="boltzmann"),
    "warm, replay": scene() | dict(warm_start="plain", warm_start_replay=True, episodes=30),
    "warm, offline": dict(warm_start="plain", data="log.npz"),
    "warm rainbow": scene(masked=True) | dict(warm_start="rainbow"),
    "warm rainbow, named": scene(masked=True) | dict(warm_start="rainbow", agent="rainbow"),
    "warm td3": scene(continuous=True) | dict(warm_start="td3"),
    "warm pictures": scene(observation="image", side=30) | dict(warm_start="pictures"),
    "loaded model": scene() | dict(dyna=True, model_file="plain"),
    "loaded model, learning": scene() | dict(dyna=True, model_file="plain", model_batch_size=8),
    "loaded vae": scene(observation="image", side=30) | dict(vae=True, vae_file="vae"),
    "loaded vae, shifted": scene(observation="image", side=30) | dict(vae=True, vae_file="vae", random_shift_pixels=2),
    "config": dict(config="pictures/config.toml", steps=900),
    "config, another preset": dict(config="plain/config.toml", agent="nature-dqn"),
    "config, no preset": dict(config="rainbow/config.toml", agent="dqn"),
    "config, no noise": dict(config="rainbow/config.toml", noisy=False, epsilon_decay_episodes=4),
}
