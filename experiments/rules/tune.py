"""One greedy search for e-prop and for the peer, and one for FL-SNN's learning rate, on validation data.

    python -m experiments.rules.tune --recordings FOLDER

e-prop and the peer start from the same point. Each key in turn is moved, up or else down, for as long as the
cost falls by more than `MARGIN`. The cost is the cross-entropy plus the error rate, which alone is coarse.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from statistics import mean

import torch

import fedsnn
from experiments.ledger import Ledger, Row
from experiments.rules import methods
from experiments.rules.peer import Choices
from experiments.rules.tasks import PROBLEMS, RESULTS, Files, parser

LEDGER = Ledger(RESULTS / "rules_tuning.csv")
FLSNN_LEDGER = Ledger(RESULTS / "rules_tuning_flsnn.csv")
FIRST_SEED = 100  # a seed also picks the validation split; the study's are 1 to 5
MARGIN = 0.002

# (optimizer, lr, readout_lr) to start from, the same for the other optimiser, and the membrane's decay
STARTS = {
    "digits": (("adam", 0.004, 0.1), ("sgd", 1.0, 3.0), 0.8),
    "nmnist": (("adam", 0.008, 0.2), ("sgd", 1.5, 3.0), 0.5),
    "fsdd": (("adam", 0.005, 0.25), ("sgd", 1.0, 2.0), 0.8),
    "fashion_mnist": (("sgd", 4.0, 0.5), ("adam", 0.005, 0.03), 0.5),
}
FACTORS = {
    "lr": 2.5,
    "readout_lr": 2.5,
    "init_gain": 3,
    "alpha": 10,
    "target_rate": 1 / 3,
    "surrogate_width": 1 / 2,
}


def climb(start: float, factor: float, improves: Callable[[float], bool]) -> float:
    """Multiply by the factor for as long as that improves. If it never does, divide."""
    value = start
    for scale in (factor, 1 / factor):
        while improves(candidate := float(f"{value * scale:.2g}")):
            value = candidate
        if value != start:
            break
    return value


def search(method: str, data: str, cost_of: Callable[[Choices], float]) -> Choices:
    first, other, decay = STARTS[data]
    best = Choices(
        *first,
        decay=decay,
        init_gain=3.0 if method == "peer" else 1.0,  # torch's own initial weights are that much smaller
        batch=PROBLEMS[data].batch,
        topology="feedforward",
        reset="subtract" if method == "peer" else "zero",  # each library's default
        surrogate_width=0.5,
        alpha=0.01,
        target_rate=0.1,
    )
    lowest = cost_of(best)

    def improves(**changes: object) -> bool:
        nonlocal best, lowest
        candidate = dataclasses.replace(best, **changes)
        if better := candidate.target_rate < 1 and (cost := cost_of(candidate)) < lowest - MARGIN:
            best, lowest = candidate, cost
        return better

    improves(**dict(zip(("optimizer", "lr", "readout_lr"), other, strict=True)))
    improves(reset="zero" if best.reset == "subtract" else "subtract")
    improves(decay=0.5 if decay == 0.8 else 0.8)
    for key, factor in FACTORS.items():
        climb(getattr(best, key), factor, lambda value, key=key: improves(**{key: value}))
    if data == "fsdd":  # the only one whose classes lie in the order of events
        improves(topology="recurrent")
    if method == "peer":  # larger batches suit dense products; the rounds stay the same
        improves(batch=2 * best.batch)
    return best


def summary(trials: list[methods.Trial]) -> Row:
    accuracy, loss = mean(trial.correct.mean() for trial in trials), mean(trial.loss for trial in trials)
    return {"accuracy": f"{accuracy:.4f}", "loss": f"{loss:.4f}"}


def tuned(method: str, data: str, files: Files) -> Choices:
    """The search's result, which costs nothing once the ledger holds its trials."""
    problem = PROBLEMS[data]
    length = {"examples": problem.search_examples, "evaluations": 1}

    def trial(choices: Choices, seed: int) -> methods.Trial:
        if method == "peer":
            return methods.snntorch_peer(data, files, choices, split="validation", seed=seed, **length)
        keys = f"rule={method}", "split=validation", f"seed={seed}", *methods.choice_overrides(choices)
        return methods.ours(data, files, *keys, **length)

    def cost_of(choices: Choices) -> float:
        seeds = range(FIRST_SEED, FIRST_SEED + problem.search_splits)
        key = {"method": method, "data": data, **vars(choices)}
        row = LEDGER.once(key, lambda: summary([trial(choices, seed) for seed in seeds]))
        cost = float(row["loss"]) + 1 - float(row["accuracy"])
        return cost if math.isfinite(cost) else math.inf

    return search(method, data, cost_of)


def tuned_flsnn_lr(data: str, files: Files) -> float:
    """By accuracy alone, on one split, from the rate of its default network."""
    keys = [*methods.flsnn_overrides(data, files), "split=validation", f"seed={FIRST_SEED}"]
    run = partial(methods.ours, data, files, *keys, examples=PROBLEMS[data].search_examples, evaluations=1)
    highest = -math.inf

    def improves(lr: float) -> bool:
        nonlocal highest
        row = FLSNN_LEDGER.once({"data": data, "lr": lr}, lambda: summary([run(f"rule.lr={lr}")]))
        if better := float(row["accuracy"]) > highest:
            highest = float(row["accuracy"])
        return better

    start = fedsnn.compose(*methods.problem_overrides(data, files), *keys).rule.lr
    improves(start)
    return climb(start, 1 / 2.5, improves)


if __name__ == "__main__":
    command = parser(__doc__)
    searches = {"eprop": partial(tuned, "eprop"), "peer": partial(tuned, "peer"), "flsnn": tuned_flsnn_lr}
    command.add_argument("--methods", nargs="+", choices=list(searches), default=list(searches))
    arguments = command.parse_args()
    torch.set_num_threads(1)
    for name in arguments.data:
        for method in arguments.methods:
            print("best", method, name, searches[method](name, Files(arguments.root, arguments.recordings)))
