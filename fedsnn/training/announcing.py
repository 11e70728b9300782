"""What a run tells the user about itself, before and after it trains."""

from collections import Counter
from itertools import compress
from statistics import fmean
from typing import Any

from fedsnn.data import IIDPartition
from fedsnn.federation.strategies.strategy import RobustStrategy
from fedsnn.monitoring.logs import log, public_log
from fedsnn.planning.config import Config
from fedsnn.planning.plan import Plan
from fedsnn.planning.setup import Setup
from fedsnn.settings import target_name

RATE_TOLERANCE = 0.01


def compare_rates(config: Config, trials: list[dict[str, Any]]) -> None:
    """Warn if the clients sent at another rate than was asked for.

    That can happen because a short last round has a whole round's budget, and bases are sent whole.
    """
    asked, used = config.rate, [trial.get("effective_rate") for trial in trials]
    rates = [rate for rate in used if rate is not None]
    if asked and rates and abs(fmean(rates) / asked - 1) > RATE_TOLERANCE:
        log.warning(
            f"rate={float(asked):g} was asked for, and the clients sent {fmean(rates):.4g} values per "
            "synapse per local update. Compare runs by `effective_rate`, or by their bytes."
        )


def announce(setup: Setup, workers: int) -> None:
    """Say what a run is about to do."""
    plan, config, timetable = setup.plan, setup.plan.config, setup.plan.timetable
    rule = type(config.rule).__name__
    place = f"on {workers} {config.backend} worker ranks" if workers else "in this process"
    if config.federation.is_remote:
        place = "at their own sites"
    log.info(f"Data: {plan.store.describe()}")
    public_log.info(f"{rule} on the {setup.engine.name} engine, {config.clients:,} clients {place}")
    public_log.info(_length(plan))
    is_even = isinstance(config.partition, IIDPartition) or config.federation.shares_examples
    if setup.shards and not (is_even or plan.store.target_coding):
        labels = plan.store.labels("train")
        classes = [set(labels[shard].tolist()) for shard in setup.shards]
        held = sorted(set(map(len, classes)))
        span = f"{held[0]} to {held[-1]}" if len(held) > 1 else held[0]
        log.info(
            f"partition={choice_name(config.partition, 'Partition')}: a client holds {span} of the classes"
        )
        _warn_of_skew(config, classes)
    if config.federates and config.tau not in (None, "inf") and not config.rounds and timetable.rounds == 1:
        public_log.warning(
            f"tau={config.tau} spans all {timetable.updates:,} local updates: there is only one round."
        )
    if config.workers not in (None, workers):
        public_log.info(f"workers={config.workers} is more than there are clients, so {workers} are used.")
    for notice in setup.notices:
        public_log.info(notice)


def _warn_of_skew(config: Config, classes: list[set[int]]) -> None:
    """Warn of a method that cannot learn from clients who hold these classes."""
    holders = Counter(label for own in classes for label in own)
    for step in (config.strategy, config.server_step):
        if isinstance(step, RobustStrategy) and 2 * max(holders.values()) < len(classes):
            log.warning(
                f"{type(step).__name__} follows what most clients agree on, but each class is held by fewer "
                "than half of them. It may learn little. Try partition=iid or dirichlet."
            )
    widths = [config.strategy.width(client) for client in range(len(classes))]
    widest = max(widths)
    if lacking := set(holders).difference(*compress(classes, (width == widest for width in widths))):
        log.warning(
            f"The widest clients lack {len(lacking):,} of the classes, so the whole network may not learn "
            "those. Try partition=iid or dirichlet."
        )


def _length(plan: Plan) -> str:
    config, timetable = plan.config, plan.timetable
    lr = f"rule.lr={timetable.lr:g}"
    if config.local_epochs is not None:
        work = (
            f"{timetable.tau:,} local update{'s' * (timetable.tau != 1)} a round on a shard of the mean size"
        )
        length = f"rounds={timetable.rounds} local_epochs={float(config.local_epochs):g} {lr}"
        return length if config.hides_shards else f"{length}: {work}"
    length = f"rounds={config.rounds}" if config.rounds else f"examples={config.examples}"
    every = timetable.tau * timetable.steps_per_update
    rounds = f"a round every {every:,} steps" if config.federates else "no rounds"
    return f"{length} {lr}: {timetable.steps:,} steps a client, {rounds}"


def choice_name(component: object, suffix: str = "") -> str:
    """Our own components by their names in `conf/`, and others' by their import paths."""
    name = target_name(type(component))
    return name.removeprefix("fedsnn.").removesuffix(suffix).lower() if name.startswith("fedsnn.") else name
