import numpy as np
import pytest
from helpers import command
from PIL import Image
from run_tools import differences, resume, train, train_until
from small_runs import Run

from relive.envs.factory import EnvSource

pytest.importorskip("minatar")

CHANNELS = {"Asterix": 4, "Breakout": 4, "Freeway": 7, "Seaquest": 10, "SpaceInvaders": 6}


@pytest.mark.parametrize("game", CHANNELS)
def test_the_same_seed_gives_the_same_episode_whatever_came_before(game):
    def played(env, seed):
        seen = [env.reset(seed=seed)[0]]
        for action in np.random.default_rng(seed).integers(1, 5, 30):
            seen.append(env.step(action)[0])
        return seen

    source = EnvSource(f"MinAtar/{game}-v0", {"sticky_action_prob": 0.9})
    used = source.make()
    for seed in range(4):
        np.testing.assert_array_equal(played(used, seed), played(source.make(), seed))


@pytest.mark.parametrize("game", ["Breakout", "Seaquest"])
def test_a_game_is_stored_as_it_is_and_can_be_recorded(game):
    run = Run(f"MinAtar/{game}-v1", steps=30)
    image, frame = run.result.policy._obs_spec.images[0], run.buffer.fields[0]
    assert not run.notices and image.layout == "channels_last"
    assert (frame.shape, frame.dtype) == ((10, 10, CHANNELS[game]), "bool")
    assert command("play", run.result.run, "--video", "game.gif", "--max-steps", 5).status == 0
    with Image.open("game.gif") as film:
        assert min(film.size) >= 100 and len(film.convert("RGB").getcolors()) > 2


def test_a_run_resumes_exactly():
    settings = dict(env="MinAtar/Seaquest-v0", envs=2, steps=150, warmup_steps=30, log_every_steps=25)
    settings |= dict(validation_episodes=1, validation_max_steps=20, executor="eager")
    train("whole", **settings)
    assert train_until(75, "parts", **settings).steps == 75
    assert not [notice for notice in resume("parts") if "cut off" not in notice]
    assert differences("whole", "parts") == []
