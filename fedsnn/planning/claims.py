"""What each part of a config needs and rules out. `require_compatible` refuses a run where two clash."""

from collections.abc import Iterator
from typing import Any

from fedsnn.federation.needs import Claims, Component, Need
from fedsnn.federation.privacy.public_mask import PublicUplink
from fedsnn.federation.privacy.settings import SECURE_SUM_CLAIMS, CentralPrivacy
from fedsnn.federation.stages.select import RandomUplink
from fedsnn.federation.strategies.strategy import Strategy
from fedsnn.learning.objectives import Objective


def claims_of(config: Any) -> dict[str, Claims]:
    """The claims of a `Config`'s components and plain keys, under the names that the user knows."""
    claims = {}
    for key, part in vars(config).items():
        for component in part if key == "stages" else [part]:
            if isinstance(component, Component) and key != "server_step":
                claims[component.label] = component.claims
    if (step := config.server_step) != Strategy():
        claims[f"the server_step {type(step).__name__}"] = Claims(
            step.needs() | {Need.ROUNDS}, step.rules_out()
        )
    return claims | dict(
        [*_of_learning(config), *_of_messages(config), *_of_rounds(config), *_of_clients(config)]
    )


def _of_learning(config: Any) -> Iterator[tuple[str, Claims]]:
    rule, lacks = config.rule, {}
    if not rule.scores_groups:
        lacks[Need.GROUP_SCORES] = "it does not report them"
    if not rule.takes_objective:
        lacks[Need.OBJECTIVE] = "it has a loss of its own, and takes no objective"
    yield f"the rule {type(rule).__name__}", Claims(set(), lacks)
    if config.objective != Objective():
        yield f"the objective {type(config.objective).__name__}", Claims({Need.OBJECTIVE}, {})
    if config.stream:
        yield "stream=true", Claims(set(), {Need.CLIPS: "its neurons carry on from piece to piece"})
    if config.monitor.needs_validation:
        why = "it steers the run by held-out training data"
        yield "monitor.patience or monitor.plateau", Claims(set(), {Need.ISOLATION: why})


def _of_messages(config: Any) -> Iterator[tuple[str, Claims]]:
    if config.rate is not None:
        sparse, uplink = {Need.DENSE: "its messages are sparse"}, type(config.uplink)
        if uplink is not PublicUplink:
            sparse[Need.SAME_POSITIONS] = "each client chooses its own"
        if uplink not in (PublicUplink, RandomUplink):
            sparse[Need.BLIND_POSITIONS] = "this uplink chooses them by the data"
        yield "rate", Claims({Need.ROUNDS}, sparse)
        if uplink.sends_weights:
            needs = {Need.EACH_MESSAGE, Need.SERVER, Need.ONE_SHAPE}
            yield "uplink=paper", Claims(needs, {Need.DIFFERENCES: "it sends the weights themselves"})
    if config.uplink.rounds_values:
        yield "the rounding of the uplink", Claims({Need.SHARED_WEIGHTS}, {})
    if config.secure_sum:
        yield "secure_sum=true", SECURE_SUM_CLAIMS
        if isinstance(config.privacy, CentralPrivacy):
            name = "privacy=central on a secure sum, where one client could switch the whole sum off,"
            yield name, Claims({Need.DELIVERY}, {})


def _of_rounds(config: Any) -> Iterator[tuple[str, Claims]]:
    participation, clients = config.participation, config.client_count
    if (attack := participation.attack_stage()).has_goal or participation.faulty:
        yield f"the attack {type(attack).__name__}", attack.claims
    if config.client_kinds:
        needs = {Need.ROUNDS, Need.SERVER, Need.DIFFERENCES, Need.EACH_MESSAGE}
        yield "client_kinds", Claims(needs, {Need.ONE_SHAPE: "its clients run networks of different kinds"})
    if config.stateless:
        yield "stateless=true", Claims({Need.ROUNDS}, {Need.MEMORY: "its clients keep nothing"})
    if participation.sampling == "fixed":
        if participation.fraction < 1 or participation.count not in (None, clients):
            yield "participation.sampling=fixed", Claims(set(), {Need.POISSON: "it draws a fixed number"})
        if clients and participation.cohort_size(clients) == 1:
            yield "a cohort of one", Claims(set(), {Need.COMPANY: "a sum cannot hide its only client"})
    if config.epochs_per_round:
        if participation.stragglers:
            why = "a straggler's work then depends on the largest shard"
            yield "participation.stragglers under local_epochs", Claims(set(), {Need.ISOLATION: why})
        if not config.rounds:
            yield "the number of rounds under local_epochs", Claims({Need.MEAN_SIZE}, {})
        if config.rate or config.downlink.rate:
            yield "a rate's budget under local_epochs", Claims({Need.MEAN_SIZE}, {})


def _of_clients(config: Any) -> Iterator[tuple[str, Claims]]:
    """What a client can do only if it has a whole network, or examples, to itself."""
    strategy, downlink = config.strategy, config.downlink
    on_whole_network = {
        "each of the stages": config.stages,
        "a rounded uplink": config.uplink.rounds_values,
        "a smaller downlink": downlink.rate or downlink.bits or downlink.step,
        f"what {type(strategy).__name__} keeps or sends": (
            strategy.keeps_tensors or strategy.trains_second_model or strategy.attaches_parts
        ),
    }
    on_own_examples = {"local_test": config.local_test, "client_losses": config.client_losses}
    for need, uses in ((Need.WHOLE_NETWORK, on_whole_network), (Need.OWN_EXAMPLES, on_own_examples)):
        yield from ((name, Claims({need}, {})) for name, is_used in uses.items() if is_used)
