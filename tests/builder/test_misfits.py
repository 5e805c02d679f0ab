"""Settings that cannot go with branches, mixed actions, sets or a memory are refused, with the reason."""

from pathlib import Path

import pytest
from small_runs import refusal
from switches import Depot, OwnLayers, lean_right

BRANCHES, MIXED, ITEMS = dict(actions="branches"), dict(actions="mixed"), dict(items=True)
PLANS = dict(hidden=..., batch_size=..., warmup_steps=..., replay_capacity=...)
SEQUENCES = "cannot apply with memory=recurrent: it reads single transitions"


def no_loss(network, batch, values):
    return 0 * values.sum()


@pytest.mark.parametrize(
    ("agent", "depot", "settings", "words"),
    [
        ("lookahead", {}, PLANS | dict(memory="traces"), "this agent plans over observations"),
        ("lookahead", ITEMS, PLANS, "This agent cannot apply: jobs is a Sequence"),
        ("dqn", ITEMS, dict(dyna=True), "dyna cannot apply: jobs is a Sequence"),
        ("dqn", ITEMS, dict(heuristic=lean_right), "heuristic cannot apply: jobs is a Sequence"),
        ("sac", MIXED, dict(dyna=True), "dyna cannot apply to actions that mix"),
        ("sac", MIXED, dict(batch_norm=True), "batch_norm cannot apply to actions that mix"),
        ("dqn", BRANCHES, dict(action_branches=False), "the action has over 4,096 combinations"),
        ("dqn", BRANCHES, dict(head="categorical"), "over 4,096 combinations, but head=categorical cannot add"),
        ("dqn", BRANCHES, dict(dyna=True), "dyna imagines one numbered action"),
        ("lookahead", BRANCHES, PLANS, "this agent has a value for each combination"),
        ("dqn", dict(actions="factored"), dict(action_branches=True, dyna=True), "as action_branches is on, but dyna"),
        ("dqn", {}, dict(memory="traces", dyna=True), "dyna cannot apply with memory=traces: it works on single steps"),
        ("dqn", {}, dict(memory="traces", network=OwnLayers, hidden=...), "the memory lies between the encoder and"),
        ("dqn", {}, dict(memory="recurrent", recurrent_size=7), "recurrent_size must be even"),
        ("dqn", {}, dict(memory="traces", sequence_steps=8), "sequence_steps"),
        ("dqn", {}, dict(memory="recurrent", heuristic=lean_right), f"heuristic {SEQUENCES}"),
        ("dqn", {}, dict(memory="recurrent", extra_loss=no_loss), f"extra_loss {SEQUENCES}"),
        ("dqn", dict(observation="goal"), dict(memory="recurrent", hindsight=True), f"hindsight {SEQUENCES}"),
        ("dqn", {}, dict(memory="recurrent", counterfactual=True), f"counterfactual {SEQUENCES}"),
    ],
)
def test_what_cannot_work_together_is_refused_before_a_run_starts(agent, depot, settings, words):
    assert words in refusal(Depot, agent, env_kwargs=depot, **settings)
    assert not Path("runs").exists()
