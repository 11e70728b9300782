"""The job that all three run, and its files for the peers."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import fedsnn

# snnTorch's rule is BPTT. The peers have one learning rate, and weight their mean.
# They are spared augmentation and the regulariser of firing rates, and so is fedsnn.
JOB = (
    *("experiment=writers", "rule=bptt", "augment=none", "strategy.weighted=true"),
    *("rule.lr=0.4", "rule.readout_lr_ratio=1", "rule.alpha=0", "rule.target_rate=0.1"),
    *("test_interval=0", "client_losses=false"),
)


def export_data(overrides: Sequence[str], folder: Path) -> list[int]:
    """Write the pictures, sorted by writer, and return where each writer's begin and end."""
    store = fedsnn.compose(*overrides).data.prepare()
    for split in ("train", "test"):
        order, examples = np.argsort(store.owners(split), kind="stable"), store.read(split)
        pictures = [examples.dense(part)[:, 0] for part in np.array_split(order, 100)]
        np.save(
            folder / f"{split}_pictures.npy", np.concatenate(pictures).astype("f4").reshape(-1, *store.shape)
        )
        np.save(folder / f"{split}_labels.npy", store.labels(split)[order])
    return [0, *np.unique(store.owners("train"), return_counts=True)[1].cumsum().tolist()]


def export_start(
    overrides: Sequence[str], bounds: list[int], cores: int, folder: Path, scratch: Path
) -> None:
    """Write the settings, and this seed's initial weights: those that a round without learning leaves."""
    config = fedsnn.compose(*overrides)
    idle = fedsnn.compose(*overrides, "rounds=1", "rule.lr=1e-30", "test_examples=10", "workers=0")
    tensors = fedsnn.load_model(fedsnn.train(idle, scratch).folder).tensors
    np.savez(folder / "start.npz", **{name: models[0] for name, models in tensors.items()})
    settings = {
        "seed": config.seed,
        "rounds": config.rounds,
        "cohort": config.participation.count,
        "batch": config.rule.batch,
        "lr": config.rule.lr,
        "server_momentum": config.strategy.momentum,
        "steps": config.data.steps,
        "layers": [(layer.stride, layer.padding) for layer in config.model.layers],
        "decay": config.model.neuron.decay,
        "surrogate_width": config.rule.surrogate_width,
        "bounds": bounds,
        "cores": cores,
    }
    (folder / "job.json").write_text(json.dumps(settings))
