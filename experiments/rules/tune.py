"""One greedy search for e-prop and for the peer, on validation data, with half of the study's examples.

    python -m experiments.rules.tune --recordings FOLDER

Both start from the same point, found by trying e-prop informally on validation data. Each key in turn is
then moved, up or else down, for as long as the loss falls. That loss is the cross-entropy plus the error
rate, which alone is too coarse.
"""

import dataclasses
import math
from collections.abc import Callable

import torch

import fedsnn
from experiments.rules import methods
from experiments.rules.ledger import Ledger
from experiments.rules.peer import Choices
from experiments.rules.tasks import PROBLEMS, RESULTS, Files, parser

LEDGER = Ledger(RESULTS / "rules_tuning.csv")

# (optimizer, lr, readout_lr) to start from, the same for the other optimiser, and the membrane's decay
STARTS = {
    "digits": (("sgd", 1.0, 3.0), ("adam", 0.004, 0.1), 0.8),
    "nmnist": (("adam", 0.008, 0.2), ("sgd", 1.5, 3.0), 0.5),
    "fsdd": (("adam", 0.005, 0.1), ("sgd", 1.0, 2.0), 0.8),
    "fashion_mnist": (("sgd", 1.6, 0.5), ("adam", 0.005, 0.03), 0.5),
}


def search(method: str, data: str, loss_of: Callable[[Choices], float]) -> Choices:
    first, other, decay = STARTS[data]
    gain = 3.0 if method == "peer" else 1.0  # torch's own initial weights are that much smaller than ours
    best = Choices(*first, decay=decay, init_gain=gain, batch=PROBLEMS[data].batch, topology="feedforward")

    if method != "peer":
        best = dataclasses.replace(best, alpha=fedsnn.EProp.alpha)
    lowest = loss_of(best)

    def improves(**changes: object) -> bool:
        nonlocal best, lowest
        candidate = dataclasses.replace(best, **changes)
        if better := (loss := loss_of(candidate)) < lowest:
            best, lowest = candidate, loss
        return better

    improves(**dict(zip(("optimizer", "lr", "readout_lr"), other, strict=True)))
    for key, factor in (("lr", 2.5), ("readout_lr", 2.5), ("init_gain", 3.0)):
        before = best
        for scale in (factor, 1 / factor):
            while improves(**{key: float(f"{getattr(best, key) * scale:.2g}")}):
                pass
            if best != before:
                break
    improves(decay=0.5 if decay == 0.8 else 0.8)
    if data == "fsdd":  # the only one whose classes lie in the order of events
        improves(topology="recurrent")
    if method == "peer":  # larger batches suit dense products; the rounds stay the same
        improves(batch=2 * best.batch)
    else:
        improves(alpha=0.1)
    return best


def tuned(method: str, data: str, files: Files) -> Choices:
    """The search's result, which costs nothing once the ledger holds its trials."""

    def loss_of(choices: Choices) -> float:
        def measure() -> dict:
            trial = methods.validate(method, data, files, choices, PROBLEMS[data].examples // 2)
            return {"accuracy": f"{trial.correct.mean():.4f}", "loss": f"{trial.loss:.4f}"}

        row = LEDGER.once({"method": method, "data": data, **vars(choices)}, measure)
        loss = float(row["loss"]) + 1 - float(row["accuracy"])
        return loss if math.isfinite(loss) else math.inf

    return search(method, data, loss_of)


if __name__ == "__main__":
    command = parser(__doc__)
    command.add_argument("--methods", nargs="+", choices=["eprop", "peer"], default=["eprop", "peer"])
    arguments = command.parse_args()
    torch.set_num_threads(1)
    for name in arguments.data:
        for tuned_method in arguments.methods:
            print(
                "best",
                tuned_method,
                name,
                tuned(tuned_method, name, Files(arguments.root, arguments.recordings)),
            )
