"""What a finished trial leaves behind: its models, its predictions and its entry in the summary."""

import hashlib
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsnn.data.answers import scored_targets
from fedsnn.federation.accounts import costs
from fedsnn.federation.schedules.schedule import Schedule
from fedsnn.learning.layout import Vector
from fedsnn.models.saved_model import save_model
from fedsnn.models.scoring import mean_of
from fedsnn.monitoring.monitors import Progress
from fedsnn.planning.setup import Setup
from fedsnn.results.arrays import write_arrays
from fedsnn.results.metrics import CLASS_F1
from fedsnn.results.run_folder import Row
from fedsnn.runtime.cluster import Cluster
from fedsnn.runtime.remote import RemoteClients
from fedsnn.training.client_scores import ClientScores, Measured
from fedsnn.training.evaluation import Evaluation, counted

MOST_LISTED = 20_000  # of more clients than this, the summary lists only those that took part
PRIVACY_FIELDS = ("epsilon", "delta", "noise_multiplier", "epsilon_protects", "epsilon_simulated")
ByClient = dict[int, Measured]


def record_trial(
    setup: Setup,
    schedule: Schedule,
    cluster: Cluster | RemoteClients,
    progress: Progress,
    final: Evaluation,
    fields: dict[str, Any],
) -> dict[str, Any]:
    """Save a finished trial's models and predictions, and return its entry for the summary."""
    config, ledger, faults = setup.plan.config, schedule.ledger, schedule.fault_log.faults
    everyone = list(range(setup.plan.clients))
    listed = everyone if len(everyone) <= MOST_LISTED else np.flatnonzero(ledger.local_updates).tolist()
    class_counts = _class_counts(setup)
    if final.reported:
        _save_predictions(setup, progress, final, class_counts)
    if setup.plan.evaluation_sets:
        scores = ClientScores(setup, class_counts)
    accuracies: ByClient
    owners = None  # of the models, unless those are the global one, or everybody's
    if isinstance(cluster, RemoteClients):  # which tell nothing of their data or their own models
        models, accuracies, personal = [final.weights], {}, ByClient()
    elif config.has_global_model:
        models = [final.weights]
        of_global = scores.of_predictions(listed, final.weights, final.reported[0].predictions)
        accuracies = dict(zip(listed, of_global, strict=True))
        personal = _save_personal_models(setup, schedule, cluster, progress, scores)[1]
    elif config.federates:
        own_models, personal = _save_personal_models(setup, schedule, cluster, progress, scores)
        models, owners, accuracies = list(own_models.values()), list(own_models), personal
    else:
        models = [weights for _, weights in cluster.own_weights(everyone) if weights is not None]
        personal = accuracies = {
            client: scores.of_predictions([client], models[client], own.predictions)[0]
            for client, own in final.own.items()
            if client not in faults
        }
    save_model(
        progress.folder / "final.h5",
        setup,
        np.stack(models),
        progress.step,
        [] if config.federates else sorted(faults),
        owners,
    )

    def spent(counts: costs.Counts, uplink_bytes: Any, downlink_bytes: Any) -> costs.Costs:
        return costs.costs(
            counted(setup, schedule, counts), int(uplink_bytes), int(downlink_bytes), config.energy
        )

    classes = setup.plan.store.classes
    own_scores = {client: own.named(classes) for client, own in final.own.items() if client not in faults}
    # With one class for each example, a client's score is a mix of the classes' accuracies.
    names = dict.fromkeys(["accuracy", *[setup.plan.metric.name] * bool(setup.plan.store.target_coding)])
    by_prefix = {"": accuracies, "own_": own_scores, "personal_": personal}
    clients = [
        {
            "client": client + 1,
            "owner": scores.owner(client) if setup.shards else setup.plan.client_names[client],
            "examples": len(setup.shards[client]) if setup.shards else None,
            **{
                prefix + name: measured.get(client, {}).get(name)
                for name in names
                for prefix, measured in by_prefix.items()
            },
            **spent(ledger.counts[client], ledger.uplink_bytes[client], ledger.downlink_bytes[client]),
        }
        for client in listed
    ]
    scored, personal_means = _measured(accuracies), mean_of(personal.values())
    f1s = {name: final.scores.get(CLASS_F1 + name) for name in classes}
    has_rate = ledger.is_whole and ledger.synapse_updates and ledger.values_sent  # a secure sum hides them
    return {
        **dict.fromkeys(setup.plan.metric_names),
        **_scores_in(final.row, setup),
        "f1_by_class": f1s if any(f1 is not None for f1 in f1s.values()) else None,
        "attack_success": final.row.get("attack_success"),
        "worst_client_accuracy": min(scored, default=None),
        "mean_client_accuracy": fmean(scored) if scored else None,
        **{f"personal_{name}": personal_means.get(name) for name in names},
        "test_examples": len(setup.plan.evaluation_sets.get(config.split, ())),
        **costs.inference_costs([scores.operations for scores in final.reported], config.energy),
        "steps": progress.step,
        "rounds": schedule.rounds,
        "examples_seen": round(schedule.examples_seen()) if ledger.is_whole and setup.shards else None,
        "dense": config.has_global_model and setup.spec.whole.uplink_entries is None,
        "effective_rate": ledger.values_sent / ledger.synapse_updates if has_rate else None,
        **spent(ledger.counts.sum(0), ledger.uplink_bytes.sum(), ledger.downlink_bytes.sum()),
        "simulated_seconds": final.row["simulated_seconds"],
        **dict.fromkeys(PRIVACY_FIELDS),
        **schedule.server.figures(),
        **(setup.plan.guarantee.columns if setup.plan.guarantee else {}),
        **fields,
        "weights_sha256": hashlib.sha256(b"".join(model.astype("<f4").data for model in models)).hexdigest(),
        "best": _save_best(setup, progress),
        "faults": [str(fault) for fault in faults.values()],
        "layers": {
            name: counted(setup, schedule, counts) for name, counts in sorted(ledger.layer_counts.items())
        },
        "clients": clients,
    }


def _scores_in(row: Row, setup: Setup) -> dict[str, Any]:
    """The scores of one evaluation, with the validation split's accuracy and main metric."""
    names = ["accuracy", "loss", *setup.plan.metric_names, "validation_accuracy"]
    return {name: row[name] for name in [*names, f"validation_{setup.plan.metric.name}"] if name in row}


def _measured(scores: ByClient) -> list[float]:
    return [own["accuracy"] for own in scores.values() if "accuracy" in own]


def _save_best(setup: Setup, progress: Progress) -> dict[str, Any] | None:
    if "best_row" not in progress.state:
        return None
    row = progress.rows[int(progress.state["best_row"])]
    save_model(progress.folder / "best.h5", setup, progress.state["best_weights"][None], row["step"])
    return {"step": row["step"], **_scores_in(row, setup)}


def _class_counts(setup: Setup) -> NDArray[np.int64]:
    """How many examples of each class each client holds. A server without shards knows of none."""
    plan = setup.plan
    class_counts = np.zeros((len(setup.shards), plan.task.classes), np.int64)
    if setup.shards:
        holders = np.repeat(np.arange(plan.clients), setup.sizes)
        np.add.at(class_counts, (holders, plan.store.labels("train")[np.concatenate(setup.shards)]), 1)
    return class_counts


def _save_predictions(
    setup: Setup, progress: Progress, final: Evaluation, class_counts: NDArray[np.int64]
) -> None:
    plan, store = setup.plan, setup.plan.store
    examples = plan.evaluation_sets[plan.config.split]
    arrays: dict[str, np.ndarray] = {
        "examples": plan.scored[1],
        "labels": scored_targets(examples) if store.task == "classes" else examples.labels[:0],
        "predictions": np.stack([result.predictions for result in final.reported]),
        "output_spikes": final.reported[0].output_spikes,
        "holdings": class_counts,
    }
    header: dict[str, Any] = {"split": plan.config.split, "classes": store.classes, "dt_ms": store.dt_ms}
    if store.target_coding:
        header |= {"task": store.task, "per_step": store.per_step}
        arrays |= {"outputs": final.reported[0].outputs, "targets": final.reported[0].targets}
        if plan.config.stream and examples.continues is not None:
            arrays["continues"] = examples.continues[: len(arrays["outputs"])].astype(np.uint8)
    write_arrays(progress.folder / "predictions.h5", "predictions", header, [arrays])


def _save_personal_models(
    setup: Setup, schedule: Schedule, cluster: Cluster, progress: Progress, scores: ClientScores
) -> tuple[dict[int, Vector], ByClient]:
    """Save and score the personal models of the healthy clients that have trained, if they have any."""
    spec, models = setup.spec, dict[int, Vector]()
    if not spec.has_personal_models:
        return {}, {}
    trained = np.flatnonzero(schedule.ledger.local_updates).tolist()
    for client, own in cluster.own_weights(
        [client for client in trained if client not in schedule.fault_log.faults]
    ):
        assert own is not None
        models[client] = own
        if not spec.strategy.trains_second_model:
            # Its own tensors, with the last global values of the shared ones.
            models[client] = schedule.server.weights.copy()
            models[client][spec.whole.personal] = own[spec.whole.personal]
    if models:
        stacked = np.stack(list(models.values()))
        save_model(progress.folder / "personal.h5", setup, stacked, progress.step, clients=list(models))
    return models, {client: scores.of_model(client, weights) for client, weights in models.items()}
