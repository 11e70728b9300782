"""What a client can do without a learner of its own: run the global model before the draw."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedsnn.data.spikes import Spikes
from fedsnn.errors import UsageError
from fedsnn.federation.accounts.costs import as_counts
from fedsnn.federation.context import ClientContext
from fedsnn.federation.orders import Order, Report
from fedsnn.federation.spec import FederationSpec
from fedsnn.federation.update import Update, report_parts
from fedsnn.learning.layout import Vector
from fedsnn.learning.protocol import Activity, Engine, Scores, State

PROBED_EXAMPLES = 64  # of a shard, drawn anew in each round


def bare_context(
    spec: FederationSpec, client: int, name: str, round_index: int, **known: Any
) -> ClientContext:
    """A component's context on a client that has no model and no memory, but for what is `known`."""
    nothing, network = np.zeros(0, np.float32), spec.network_of(client)
    context = ClientContext(
        round_index,
        spec.seeds.child(name, client),
        State(),
        client=client,
        select=network.selector,
        public=spec.public,
        global_weights=nothing,
        label_counts=nothing.astype(np.int64),
        received=State(),
        local_updates=0,
        scratch=State(),
        budget=network.uplink_entries,
        read_weights=nothing.copy,
        take_group_scores=nothing.copy,
    )
    return replace(context, **known)


def probed(
    engine: Engine, weights: Vector, examples: Spikes, generator: np.random.Generator
) -> tuple[Scores, Activity]:
    """The scores of these weights, and the operations that they took."""
    scores = engine.score(weights, examples, generator)
    if scores.operations is None:
        raise UsageError(
            "A probe's operations would go uncounted, as this rule and model do not measure them. "
            "Use rule=eprop, ottt or bptt on a stack."
        )
    return scores, Activity(inference_acs=int(scores.operations[0]), inference_macs=int(scores.operations[1]))


def probe(spec: FederationSpec, order: Order, shard: Spikes) -> Report:
    """Score the order's model on some of the shard, and report the participation's figures and the work."""
    assert order.downlinks is not None
    network, (model, weights) = spec.network_of(order.client), order.downlinks.model(order.client, spec)
    generator = spec.seeds.generator("probe", order.client, order.round)
    examples = shard.take(generator.permutation(len(shard))[:PROBED_EXAMPLES])
    scores, activity = probed(network.engine, weights, examples, generator)
    context = bare_context(
        spec,
        order.client,
        "probe",
        order.round,
        global_weights=weights,
        read_weights=weights.copy,
        received=model.parts,
        label_counts=np.bincount(shard.labels, minlength=spec.classes),
        activity=activity,
        firing_rate=scores.hidden_rate,
        signal=float(scores.loss.mean()),
    )
    message = Update(
        network.selector.nothing, weights[:0], parts=report_parts(spec.participation.probe(context))
    )
    return Report(order.client, update=message, activity=as_counts([activity]))
