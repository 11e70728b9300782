"""What shapes the messages changes the result, whatever other option it goes with."""

import functools

import numpy as np
import pytest

from fedsnn.federation.client import Client
from fedsnn.federation.orders import Survey
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from fedsnn.runtime.population import Population
from fedsnn.runtime.records import Records
from tests.pairs.options import GROUPS, OPTIONS, PAIRS, config_of, is_allowed, with_a_rule

pytestmark = pytest.mark.slow

SHAPING = [name for group in ("uplink", "rounding", "downlink", "channel") for name in GROUPS[group]]
PARTNERS = {
    other: [
        name for name in SHAPING if {(name, other), (other, name)} & set(PAIRS) and is_allowed([name, other])
    ]
    for other in sorted(OPTIONS.keys() - {*GROUPS["rule"], "torch", "clock", "drop", "local_test", "plateau"})
}
ROUNDS = 3


@pytest.fixture(scope="module")
def trained(tiny_data, tmp_path_factory):
    """The global weights after a few rounds. A whole run's files and scores would take most of the time."""
    store, records = tiny_data.prepare(), Records(tmp_path_factory.mktemp("records"))

    @functools.cache
    def train(*names):
        setup = Setup(Plan(config_of(tiny_data, names), store=store), 0)
        spec, weights = setup.spec, setup.engine.initial_parameters(setup.seeds.generator("weights"))
        clients = Population(
            spec, lambda own: Client(spec, own, store.read("train", setup.shards[own]), weights), records
        )
        schedule = setup.plan.config.federation.schedule(spec, clients, weights, setup.sizes)
        for _ in range(min(ROUNDS, spec.timetable.rounds)):
            schedule.advance(schedule.next_round_step, Survey([], weights=schedule.needs_own_weights))
        return schedule.model()

    return train


def test_only_separate_training_and_cut_networks_have_no_messages_to_shape():
    assert [other for other, names in PARTNERS.items() if not names] == ["separate", "split", "vertical"]


@pytest.mark.parametrize("other", [other for other, names in PARTNERS.items() if names])
def test_no_option_silences_what_shapes_the_messages(trained, other):
    for name in PARTNERS[other]:
        rule, *_ = with_a_rule([name, other])
        assert not np.array_equal(trained(rule, name, other), trained(rule, other)), name
