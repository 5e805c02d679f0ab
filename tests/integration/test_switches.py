"""Every pair of switches is either tried by the conformance tests, or refused with its reason."""

import itertools
from pathlib import Path

import pytest
from run_tools import train
from switches import CONFIGURATIONS, REFUSALS, SWITCHES, settings_of

import relive

REFUSED = [
    ({first: one, second: other}, reason)
    for (first, ones), (second, others), reason in REFUSALS
    for one, other in itertools.product(ones, others)
]


def pairs_in(switches):
    return {frozenset(pair) for pair in itertools.combinations(switches.items(), 2)}


def test_the_configurations_hold_every_pair_that_is_not_refused():
    every = {
        frozenset({(first, one), (second, other)})
        for first, second in itertools.combinations(SWITCHES, 2)
        for one, other in itertools.product(SWITCHES[first], SWITCHES[second])
    }
    allowed = every - {frozenset(pair.items()) for pair, _ in REFUSED}
    assert set().union(*map(pairs_in, CONFIGURATIONS)) == allowed


@pytest.mark.parametrize("pair, reason", REFUSED, ids=[" with ".join(pair.values()) for pair, _ in REFUSED])
def test_a_refused_pair_gets_its_reason(pair, reason):
    plain = {name: values[0] for name, values in SWITCHES.items()}
    plain |= {"observation": "image"} if "image_encoder" in pair else {}
    with pytest.raises(relive.ReliveError, match=reason):
        train("run", **settings_of(plain | pair))
    assert not Path("run").exists()
