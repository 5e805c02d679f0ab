import io
import math
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_rows
from PIL import Image
from run_tools import DictDrift, Drift, checkpoint, differences, resume, train, train_until, weights
from sample_envs import Corridor
from tensorboard.backend.event_processing.event_accumulator import STORE_EVERYTHING_SIZE_GUIDANCE, EventAccumulator
from torch import nn

import relive
from relive.training.logging.csv_writer import CsvWriter
from relive.training.logging.running_stats import finite_mean


def board(run):
    return EventAccumulator(str(Path(run, "tensorboard")), STORE_EVERYTHING_SIZE_GUIDANCE).Reload()


def column(rows, name):
    return [row[name] for row in rows]


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A run of over 100 episodes, with what Gymnasium's own wrapper counted, and the events."""
    env, events = gym.wrappers.RecordEpisodeStatistics(Drift(), buffer_length=10_000), []
    result = train(
        tmp_path_factory.mktemp("logs") / "run", env, validation_env=Drift, steps=1500, log_every_steps=500,
        validation_every_steps=500, validation_episodes=4, histogram_every_steps=1000, info_sum=["cost"],
        info_last=["clock.time"], return_smoothing=0.25, replay_capacity=4000, updates_per_step=0.1, epsilon=0.7,
        on_event=events.append,
    )  # fmt: skip
    assert len(env.return_queue) > 100
    return result.run, np.array(env.return_queue), np.array(env.length_queue), events


def test_episodes_agree_with_gymnasiums_count(logged):
    run, returns, lengths, _ = logged
    rows, counts = read_rows(run / "episodes.csv"), range(1, len(returns) + 1)
    assert column(rows, "episode") == list(counts)
    assert column(rows, "length") == lengths.tolist()
    assert column(rows, "step") == lengths.cumsum().tolist()
    for name, values in (("return", returns), ("info_cost", 2.0 * lengths), ("info_clock.time", 1.0 * lengths)):
        smoothed = [0.75**n * values[0] + 0.25 * 0.75 ** np.arange(n)[::-1] @ values[:n] for n in counts]
        assert column(rows, name) == pytest.approx(values)
        assert column(rows, f"{name}_mean100") == pytest.approx([values[:n][-100:].mean() for n in counts])
        assert column(rows, f"{name}_best") == pytest.approx(np.maximum.accumulate(values))
        assert column(rows, f"{name}_ema") == pytest.approx(smoothed)


def test_progress_has_each_intervals_means(logged):
    run, returns, lengths, _ = logged
    rows, ends = read_rows(run / "progress.csv"), lengths.cumsum()
    assert column(rows, "step") == [500, 1000, 1500]
    assert column(rows, "updates") == [40, 90, 140]
    for row in rows:
        is_within, begun = (row["step"] - 500 < ends) & (ends <= row["step"]), 1 + (ends < row["step"]).sum()
        assert row["episodes"] == (ends <= row["step"]).sum()
        assert row["return"] == pytest.approx(returns[is_within].mean())
        assert row["length"] == pytest.approx(lengths[is_within].mean())
        assert row["replay_fill"] == (row["step"] + begun) / 4000
        assert row["epsilon"] == 0.7


def test_validation_rows_carry_the_info_keys_and_the_best(logged):
    rows = read_rows(logged[0] / "validation.csv")
    assert (column(rows, "step"), column(rows, "validation_episodes")) == ([500, 1000, 1500], [4] * 3)
    assert column(rows, "validation_info_cost") == [2 * length for length in column(rows, "validation_length")]
    assert rows[1]["validation_best"] == max(column(rows[:2], "validation_return"))
    assert rows[-1]["policy_step"] == relive.load(logged[0]).step


def test_events_and_tensorboard_hold_what_the_tables_do(logged):
    run, _, _, events = logged
    scalars = board(run)
    for kind, table in (("episode", "episodes"), ("progress", "progress"), ("validation", "validation")):
        rows = read_rows(run / f"{table}.csv")
        assert [event.metrics | {"step": event.step} for event in events if event.kind == kind] == rows
        for name in rows[0].keys() - {"step"} if kind != "episode" else ():
            assert [point.step for point in scalars.Scalars(name)] == column(rows, "step")
            assert [point.value for point in scalars.Scalars(name)] == pytest.approx(column(rows, name))


def test_histograms_show_online_and_target_weights(logged):
    events, arrays = board(logged[0]), checkpoint(logged[0])["model"]["networks"]
    names = [name for name in arrays if name.startswith(("online.", "target."))]
    assert sorted(events.Tags()["histograms"]) == sorted(name.replace(".", "/", 1) for name in names)
    for name in names:
        earlier, last = events.Histograms(name.replace(".", "/", 1))
        found, array = last.histogram_value, arrays[name].astype(float)
        assert (earlier.step, last.step) == (1000, 1500)
        assert (found.min, found.max, found.num, sum(found.bucket)) == (array.min(), array.max(), *[array.size] * 2)
        assert np.cumsum(found.bucket)[:-1].tolist() == [(array < edge).sum() for edge in found.bucket_limit[:-1]]


class OneStep(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 3.0, True, False, {}


def test_learning_figures_are_those_worked_out_by_hand():
    def network():
        layer = nn.Linear(1, 1)
        nn.init.constant_(layer.weight, 0.25)
        nn.init.constant_(layer.bias, 0.25)
        return layer

    train("run", OneStep, network=network, hidden=None, normalize_rewards=False, learning_rate=1e-12, steps=200)
    warming, row = read_rows("run/progress.csv")
    assert not warming.keys() & {"loss", "value"}
    assert (row["target"], row["value"], row["reward_min"], row["reward_max"]) == (3, 0.5, 3, 3)
    assert row["td_error"] == pytest.approx(3 - 0.5)
    assert row["loss"] == pytest.approx(2.5**2 / 2)
    assert row["gradient_norm"] == pytest.approx(math.hypot(2.5, 2.5))


def test_a_crash_leaves_no_point_twice_in_tensorboard():
    settings = dict(checkpoint_every_steps=200, log_every_steps=50, histogram_every_steps=100)
    with pytest.raises(KeyboardInterrupt):  # a second Ctrl-C, which does not save
        train("run", lambda: Drift(signal_at=370, signals=("SIGINT", "SIGINT")), **settings)
    [file] = Path("run/tensorboard").iterdir()
    file.write_bytes(file.read_bytes()[:-5])  # killed in the middle of a record
    file.rename(file.with_name("events.out.tfevents.9000000000.relive"))  # on a machine whose clock was ahead
    resume("run", env=Drift)
    events, rows = board("run"), read_rows("run/progress.csv")
    assert [point.step for point in events.Scalars("epsilon")] == column(rows, "step") == list(range(50, 401, 50))
    assert [point.step for point in events.Histograms(events.Tags()["histograms"][0])] == [100, 200, 300, 400]
    assert column(rows, "seconds") == sorted(column(rows, "seconds"))


@pytest.mark.parametrize(
    "shape, as_picture",
    [
        ((5, 6), lambda image: image),
        ((5, 6, 3), lambda image: image),
        ((3, 5, 6), lambda image: image.transpose(1, 2, 0)),
        ((2, 5, 6), np.hstack),
    ],
)
def test_the_first_input_is_shown_as_the_network_sees_it(shape, as_picture):
    first = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    train("run", lambda: Drift(shape), steps=110, probe_states=[first], pixels=False)
    scales = {name.rpartition(".")[2]: array for name, array in weights("run").items() if name.startswith("inputs.")}
    seen = as_picture((first - scales["center"]) * scales["gain"])
    [shown] = board("run").Images("input/observation")
    pixels = np.asarray(Image.open(io.BytesIO(shown.encoded_image_string)))
    np.testing.assert_allclose(pixels, 255 * (seen - seen.min()) / np.ptp(seen), atol=0.51)


def test_an_image_with_history_is_shown_frame_beside_frame():
    first = np.random.default_rng(0).integers(256, size=(6, 6, 1), dtype=np.uint8)
    settings = dict(image_encoder="grid", history=2, normalize_observations=False, updates_per_step=0.5)
    train("run", lambda: Corridor(image=True), steps=110, probe_states=[first], **settings)
    [shown] = board("run").Images("input/observation")
    seen = np.hstack([first[..., 0], first[..., 0]]).astype(float)
    pixels = np.asarray(Image.open(io.BytesIO(shown.encoded_image_string)))
    np.testing.assert_allclose(pixels, 255 * (seen - seen.min()) / np.ptp(seen), atol=0.51)


@pytest.mark.parametrize("form", ["list", "npy", "npz"])
def test_the_value_is_the_mean_best_over_the_users_states(form):
    env = DictDrift if form == "npz" else Drift
    given = states = [env().reset(seed=seed)[0] for seed in range(7)]
    if form == "npy":
        np.save(given := Path("states.npy"), states)
    elif form == "npz":
        np.savez(given := Path("states.npz"), **{key: column(states, key) for key in states[0]})
    train_until(200, "run", env, probe_states=given)
    if form != "list":
        given.unlink()  # the checkpoint has them
    resume("run")
    policy = relive.load("run", "last")
    expected = np.mean([policy.values(state).max() for state in states])
    assert read_rows("run/progress.csv")[-1]["value"] == pytest.approx(expected, rel=1e-5)


def test_by_default_a_thousand_states_are_fixed_after_the_warm_up():
    train_until(1100, "run", steps=1400, warmup_steps=1050)
    states = checkpoint("run")["logs"]["probe"]["states"]["observation"]
    assert len(np.unique(states, axis=0)) == 1000
    resume("run")
    policy = relive.load("run", "last")
    expected = np.mean([policy.values(state).max() for state in states])
    assert read_rows("run/progress.csv")[-1]["value"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "settings, words",
    [
        (dict(probe_states="absent.npy"), "probe_states cannot be used"),
        (dict(probe_states="cut.npz"), "probe_states cannot be used"),
        (dict(probe_states=[np.zeros(4)]), r"shape \(4,\)"),
        (dict(probe_states=[]), "there are none"),
        (dict(info_sum=["cost", "cost_best"]), "two columns info_cost_best"),
    ],
)
def test_bad_log_settings_are_refused_before_a_folder_is_made(settings, words):
    Path("cut.npz").write_bytes(b"PK\x03\x04 and no more")
    with pytest.raises(relive.ReliveError, match=words):
        train("run", **settings)
    assert not Path("run").exists()


def test_an_info_key_that_never_comes_is_pointed_out(capsys):
    train("run", info_last=["cots"], steps=60, tensorboard=False)
    assert "never held 'cots'" in capsys.readouterr().err
    assert not Path("run/tensorboard").exists()


def test_a_mean_leaves_out_what_is_not_finite():
    assert finite_mean([1.0, math.inf, -math.inf, math.nan, 2.0]) == 1.5


def test_a_table_that_a_spreadsheet_saved_is_kept_and_goes_on():
    train("unbroken")
    train_until(200, "run")
    path = Path("run/episodes.csv")
    path.write_bytes(edited := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copytree("run", "trimmed")
    [notice] = resume("run")
    assert "kept as episodes.edited1.csv" in notice and Path("run/episodes.edited1.csv").read_bytes() == edited
    assert differences("unbroken", "run") == []

    Path("trimmed/episodes.csv").unlink()
    assert "and 0 of its" in resume("trimmed")[0]
    assert read_rows("trimmed/episodes.csv") == [row for row in read_rows(path) if row["step"] > 200]


def test_a_table_from_a_version_with_other_columns_keeps_its_rows():
    old = CsvWriter(Path("table.csv"), ["step", "loss"])
    old.start()
    old.add({"step": 1, "loss": 0.5})
    state = old.state_dict()
    old.add({"step": 2, "loss": 9})
    old.flush()
    new = CsvWriter(Path("table.csv"), ["step", "entropy", "loss"])
    assert new.start(state) == ""
    new.add({"step": 2, "entropy": 7, "loss": 0.25})
    new.flush()
    assert Path("table.csv").read_text() == "step,entropy,loss\n1,,0.5\n2,7,0.25\n"
