"""The environment raises each signal in the middle of a step, so no test depends on timing."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import command, quick_flags
from run_tools import Drift, checkpoint, differences, resume, train

import relive


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("signals") / "run").run


def signalling(*names):
    return lambda: Drift(signal_at=233, signals=names)


@pytest.mark.parametrize(
    "names, raised",
    [(["SIGINT"], KeyboardInterrupt), (["SIGTERM"], SystemExit), (["SIGTERM", "SIGTERM"], SystemExit)],
    ids=["Ctrl-C", "SIGTERM", "repeated SIGTERM"],
)
def test_a_signal_saves_says_how_to_go_on_and_then_acts(unbroken, names, raised, capsys):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    with pytest.raises(raised) as caught:
        train("run", signalling(*names))
    assert raised is KeyboardInterrupt or caught.value.code == 128 + signal.SIGTERM
    step = checkpoint("run")["clock"]["steps"]
    assert 233 <= step <= 234  # the next update is at an even step
    said = capsys.readouterr().err
    assert f"saved at step {step}" in said and 'To go on: relive.resume("run")' in said
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert resume("run", env=Drift) == []
    assert differences(unbroken, "run") == []


def test_a_second_ctrl_c_acts_at_once_and_the_last_checkpoint_stays(unbroken):
    with pytest.raises(KeyboardInterrupt):
        train("run", signalling("SIGINT", "SIGINT"), checkpoint_every_steps=150)
    assert checkpoint("run")["clock"]["steps"] == 150
    resume("run", env=Drift)
    assert differences(unbroken, "run") == []


def test_the_command_still_prints_its_json_after_ctrl_c():
    finished = command("train", "run_tools:Drift", *quick_flags(), "--set=env_kwargs.signal_at=233", "--json")
    assert (finished.status, finished.json["stopped"]) == (130, "interrupted")
    assert "To go on: relive resume runs" in finished.err and "Traceback" not in finished.err


def test_the_callers_own_sigterm_handler_runs_after_the_save():
    saved_steps = []
    previous = signal.signal(signal.SIGTERM, lambda *_: saved_steps.append(relive.load("run").step))
    try:
        with pytest.raises(SystemExit):
            train("run", signalling("SIGTERM"))
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert saved_steps in ([233], [234])


def test_training_works_in_a_thread_that_may_not_handle_signals(unbroken):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(train, "run").result()
    assert differences(unbroken, "run") == []


class Closing(Drift):
    """Calls `hook` at the first step that any instance takes after the training's 300."""

    steps, hook = 0, None

    def step(self, action):
        Closing.steps += 1
        if Closing.steps == 301:
            Closing.hook()
        return super().step(action)


def train_closing(monkeypatch, hook):
    monkeypatch.setattr(Closing, "steps", 0)
    monkeypatch.setattr(Closing, "hook", hook)
    train("run", Closing, steps=300, validation_every_steps=1000, validation_episodes=40)


def test_the_training_is_saved_before_a_long_closing_validation(monkeypatch):
    monkeypatch.setattr("relive.training.loop.UNSAVED_SECONDS_BEFORE_SCORING", 0)
    saved = []
    train_closing(monkeypatch, lambda: saved.append(checkpoint("run")["clock"]["steps"]))
    assert saved == [300]


def test_a_signal_cuts_the_closing_validation_short_and_a_resume_finishes_it(monkeypatch):
    monkeypatch.setattr("relive.training.loop.SCORING_SECONDS", (0, 0))
    with pytest.raises(KeyboardInterrupt):
        train_closing(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    assert checkpoint("run")["clock"]["steps"] == 300
    assert Closing.steps < 400  # of 40 episodes
    relive.resume("run", progress=False)
    train("unbroken", steps=300, validation_every_steps=1000, validation_episodes=40)
    assert differences("unbroken", "run") == []
