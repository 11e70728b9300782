"""One evaluation of a trial: the clients' own models, the global model, and the row that they make."""

import logging
import math
from collections.abc import Callable, Iterable
from statistics import fmean

from fedsnn.federation.accounts import costs
from fedsnn.federation.guard import Diverged
from fedsnn.federation.orders import Survey
from fedsnn.federation.schedules.schedule import Schedule
from fedsnn.models.scoring import ModelScore, mean_of, score
from fedsnn.planning.setup import Setup
from fedsnn.results.run_folder import Row

log = logging.getLogger("fedsnn")

SILENT_RATE = 1e-4  # spikes per neuron per step


def survey_for(setup: Setup, schedule: Schedule) -> Survey:
    """What to ask the clients for. Without a global model, their own are all that there is to score."""
    config = setup.plan.config
    if not config.has_global_model:
        return Survey(list(setup.plan.evaluation_sets))
    return Survey([config.split] if config.client_losses else [], schedule.needs_own_weights)


def counted(setup: Setup, schedule: Schedule, counts: costs.Counts) -> dict[str, int | None]:
    """Spikes and operations by name, with None for those that this trial does not measure."""
    is_counted = schedule.ledger.is_counted or not schedule.step
    return costs.named(counts.tolist(), setup.engine.uncounted if is_counted else costs.COUNTED)


class Evaluation:
    """A snapshot of the trial at one step. `complete` scores its model, and can run beside the training."""

    def __init__(self, setup: Setup, schedule: Schedule) -> None:
        self._setup, self._config = setup, setup.plan.config
        self.weights, self._sets = schedule.model(), setup.plan.evaluation_sets
        self._metrics = dict(sorted(schedule.metrics.items()))
        self._healthy = [
            own for client, own in self._metrics.items() if client not in schedule.fault_log.faults
        ]
        self._is_start = schedule.step == 0
        self._of_global_model = self._config.has_global_model or self._is_start
        self.row = self._standing(schedule)

    def _standing(self, schedule: Schedule) -> Row:
        spec, ledger, healthy = schedule.spec, schedule.ledger, self._healthy
        timetable = spec.timetable
        update = min(schedule.step // timetable.steps_per_update, timetable.updates - 1)
        if self._of_global_model:
            weight_norm: float | None = spec.whole.selector.norm(self.weights)
        else:
            weight_norm = _mean(own.weight_norm for own in healthy)
        squared_drift = 0.0 if self._is_start else _mean(own.drift**2 for own in healthy)
        return {
            "trial": self._setup.trial,
            "step": schedule.step,
            "round": schedule.rounds,
            "uplink_bytes": int(ledger.uplink_bytes.sum()),
            "downlink_bytes": int(ledger.downlink_bytes.sum()),
            "synops": counted(self._setup, schedule, ledger.counts.sum(0))["synops"],
            "lr": float(timetable.rates(update, 1, schedule.lr_factor)[0]),
            "signal": _mean(own.signal for own in healthy),
            "weight_norm": weight_norm,
            # Under gossip no client knows the global weights.
            "drift": None if squared_drift is None or spec.mixing else math.sqrt(squared_drift),
            "simulated_seconds": ledger.seconds if spec.clock.runs else None,
            **schedule.server.figures(),
            **(self._setup.plan.guarantee.columns if self._setup.plan.guarantee else {}),
        }

    def complete(self, check: Callable[[], None]) -> None:
        """Score the model, and fill in the row. `check` is called now and then, and may raise."""
        setup, split = self._setup, self._config.split
        scored: dict[str, list[ModelScore]] = {split: []}  # a server of real sites may have no test set
        for name, examples in self._sets.items():
            if self._of_global_model:
                scored[name] = [
                    score(setup.engine, self.weights, examples, setup.seeds, check, self._config.metrics)
                ]
            else:
                scored[name] = [own.scores[name] for own in self._healthy]
        if not all(math.isfinite(result.loss) for results in scored.values() for result in results):
            raise Diverged(
                f"Trial {setup.trial}, step {self.row['step']}: the loss is not finite. Lower rule.lr."
            )
        named = {
            name: mean_of(result.named(setup.plan.store.classes) for result in results)
            for name, results in scored.items()
        }
        self.scores, validation = named.get(split, {}), named.get("validation", {})
        for name in dict.fromkeys(["accuracy", "loss", *setup.plan.metric_names]):
            if name in ("accuracy", "loss", setup.plan.metric.name, *self.scores):
                self.row |= {name: self.scores.get(name), f"validation_{name}": validation.get(name)}
        for name in ("hidden_rate", "output_rate"):
            self.row[name] = _mean(getattr(result, name) for result in scored[split])
        if (goal := setup.attack_goal) is not None:
            shown = score(setup.engine, self.weights, goal, setup.seeds, check)
            self.row["attack_success"] = shown.metrics.get("accuracy")
        layers = scored[split][0].layer_rates if scored[split] else {}
        for layer in layers if len(layers) > 1 else ():  # the rate of an only layer is `hidden_rate`
            self.row[f"rate_{layer}"] = _mean(result.layer_rates[layer] for result in scored[split])
        self._warn_of_silence(scored[split])
        # Each client's own model, where it was scored. At the start, all have the global one.
        self.own: dict[int, ModelScore] = {
            client: own.scores[split] for client, own in self._metrics.items() if split in own.scores
        }
        if self._is_start and self._config.client_losses and len(setup.spec.networks) == 1:
            self.own = dict.fromkeys(range(setup.plan.clients), scored[split][0])
        self.reported = scored[split] if self._of_global_model else list(self.own.values())

    def _warn_of_silence(self, results: list[ModelScore]) -> None:
        """Say once in a trial of each layer that it has stopped firing."""
        for layer in results[0].layer_rates if results else ():
            notice = (
                f"Trial {self._setup.trial}: {layer} is silent, so the layers above it hear nothing. Lower "
                "rule.lr, or raise model.init_gain or rule.alpha."
            )
            is_silent = all(result.layer_rates[layer] < SILENT_RATE for result in results)
            if is_silent and notice not in self._setup.notices:
                self._setup.notices.append(notice)
                log.warning(notice)


def _mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
