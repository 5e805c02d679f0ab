"""The resolver: which layer or rule wins, what it records, and what a faulty rule does."""

import runpy
from pathlib import Path

import pytest

import relive
from relive.agents.default_rules import RULES
from relive.settings.resolve import GIVEN, SKIP, Computed, Layers, Mode, Rule, RuleError, Sources, apply_rules

DOCS = Path(__file__).parents[2] / "docs"


def rule(name, values, **details):
    return Rule(name=name, condition="always", reason="A test.", values=values, **details)


def resolved(*rules, kind=relive.DQN, facts=None, **given):
    layers = Layers(kind(**given), Sources(dict.fromkeys(given, GIVEN)))
    return apply_rules(rules, layers, facts, [relive.DQN, relive.SAC])


def test_the_user_wins_and_then_the_earlier_rule():
    first, second = rule("first", {"gamma": 0.5, "n_step": 2}), rule("second", {"n_step": 3, "batch_size": 7})
    settings, sources = resolved(first, second, gamma=0.99)
    assert (settings.gamma, settings.n_step, settings.batch_size) == (0.99, 2, 7)
    names = ("gamma", "n_step", "batch_size", "tau")
    assert [sources.of(name) for name in names] == [GIVEN, "rule first", "rule second", "default"]
    assert [(one.name, one.value, one.why) for one in sources.dropped] == [
        ("gamma", 0.5, "it is already set by call or flag"),
        ("n_step", 3, "it is already set by rule first"),
    ]


def test_a_value_that_clashes_is_dropped_with_its_cause_and_the_rest_apply():
    settings, sources = resolved(rule("hard", {"target_sync_steps": 9, "n_step": 2}), tau=0.02)
    assert (settings.target_sync_steps, settings.n_step) == (None, 2)
    (dropped,) = sources.dropped
    assert (dropped.source, dropped.why) == ("rule hard", "tau cannot apply: target_sync_steps takes its place")


def test_conditions_see_the_facts_and_the_earlier_rules():
    rules = [
        rule("long", {"n_step": Computed("", lambda agent, facts: facts)}, when=lambda agent, facts: facts > 5),
        rule("next", {"batch_size": Computed("", lambda agent, facts: 2 * agent.n_step)}, after="long"),
        rule("none", {"gamma": Computed("", lambda agent, facts: SKIP)}),
        rule("other agent", {"tau": 0.5}, agents=(relive.SAC,)),
        rule("unless", {"epsilon_end": 0.5}, unless_set="epsilon*"),
    ]
    assert resolved(*rules, facts=6)[0].changed() == {"n_step": 6, "batch_size": 12, "epsilon_end": 0.5}
    assert resolved(*rules, facts=5, epsilon_start=0.9)[0].changed() == {"epsilon_start": 0.9}


def test_an_automatic_value_fills_only_what_is_active_and_open():
    filling = rule("sizes", {"warmup_steps": 5, "quantiles": 8, "replay_capacity": 99}, mode=Mode.AUTOMATIC)
    settings, sources = resolved(filling, replay_capacity=50)
    assert (settings.changed(), sources.dropped) == ({"replay_capacity": 50, "warmup_steps": 5}, ())


@pytest.mark.parametrize(
    ("faulty", "words"),
    [
        (rule("typo", {"gama": 0.9}, when=lambda agent, facts: False), "typo names gama.*Did you mean gamma"),
        (rule("range", {"gamma": 1.5}), "range, gamma must be at most 1"),
        (rule("computed", {"n_step": Computed("", lambda agent, facts: 0)}), "computed, n_step must be at least 1"),
    ],
)
def test_a_faulty_rule_raises_even_where_the_user_has_set_that(faulty, words):
    with pytest.raises(RuleError, match=words):
        resolved(faulty, gamma=0.9)


def test_another_agents_setting_and_a_tighter_bound_are_no_faults():
    settings, sources = resolved(rule("shared", {"critics": 3, "n_step": 300}), kind=relive.A3C)
    assert settings.changed() == {}
    assert [one.why for one in sources.dropped] == ["n_step must be at most 256, not 300"]


def test_the_tables_rules_have_distinct_names_and_follow_earlier_ones():
    names = [one.name for one in RULES]
    assert len(set(names)) == len(names)
    for place, one in enumerate(RULES):
        assert one.after in ("", *names[:place]), one.name
        assert one.condition and one.reason.endswith("."), one.name


def test_the_generated_pages_are_current():
    for path, page in runpy.run_path(str(DOCS / "make_settings.py"))["PAGES"].items():
        assert (DOCS / path).read_text(encoding="utf-8") == page(), "Run python docs/make_settings.py"
