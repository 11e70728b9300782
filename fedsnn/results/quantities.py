"""What each result is called in a table or a figure, its unit, and which way is better."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from fedsnn.results.metrics import BUILT_IN, CLASS_F1, MINIMIZED, MainMetric, title

RATE_TOLERANCE = 0.01  # the share by which the rate used may miss the one asked for, without a word


class Quantity(NamedTuple):
    """A kind of result, as readers see it."""

    name: str  # "{split}" stands for Test or Validation
    unit: str = ""
    better: int = 0  # 1 if more is, -1 if less is


WHOSE = {
    "": "{split} {metric}",
    "validation_": "Validation {metric}",
    "personal_": "Personal {metric}",
    "own_": "{split} {metric} of the own model",
    "worst_client_": "{split} {metric} of the worst client",
    "mean_client_": "{split} {metric} of the mean client",
}
QUANTITIES = {
    "attack_success": Quantity("Attack success", "%", -1),
    "loss": Quantity("{split} loss", "nats", -1),
    "validation_loss": Quantity("Validation loss", "nats", -1),
    "uplink_bytes": Quantity("Uplink", "bytes", -1),
    "downlink_bytes": Quantity("Downlink", "bytes", -1),
    "bytes": Quantity("Traffic both ways", "bytes", -1),
    "step": Quantity("Training time", "steps per client"),
    "round": Quantity("Rounds", "", -1),
    "rounds": Quantity("Rounds"),
    "rounds_done": Quantity("Rounds"),
    "simulated_seconds": Quantity("Simulated time", "s", -1),
    "train_seconds": Quantity("Training time", "s", -1),
    "wall_seconds": Quantity("Wall time", "s", -1),
    "peak_megabytes": Quantity("Peak memory", "MB", -1),
    "epsilon": Quantity("Privacy spent", "ε", -1),
    "effective_rate": Quantity("Rate used"),
    "synops": Quantity("Synaptic operations", "", -1),
    "inference_joules": Quantity("Energy of an inference", "J", -1),
    "dense_inference_joules": Quantity("Energy of an inference, with zeros", "J", -1),
    "estimated_compute_joules": Quantity("Energy of computing", "J", -1),
    "estimated_radio_joules": Quantity("Energy of the radio", "J", -1),
    "examples_seen": Quantity("Examples seen"),
    "hidden_rate": Quantity("Hidden firing rate", "spikes per step"),
    "output_rate": Quantity("Output firing rate", "spikes per step"),
}


def quantity(table: pd.DataFrame, value: str) -> Quantity:
    """The name, unit and direction of one of a table's results."""
    known = QUANTITIES.get(value) or _of_metric(table, value)
    if known.unit == "nats" and "rmse" in table and table["rmse"].notna().any():
        known = known._replace(unit="")  # the loss of real values is a squared error
    name = known.name.replace("{split}", split_name(table)).strip()
    if value == "epsilon":
        name = f"{name} {epsilon_meaning(table)}".strip()
    return known._replace(name=name if name == value else name[0].upper() + name[1:])


def _of_metric(table: pd.DataFrame, value: str) -> Quantity:
    """The quantity of a metric, alone or after a word for whose it is. Others keep their plain names."""
    signs = {name: -1 if name in MINIMIZED else 1 for name in BUILT_IN} | dict(_named_metrics(table))
    for prefix, wording in WHOSE.items():
        name = value.removeprefix(prefix)
        if value.startswith(prefix) and (name in signs or name.startswith(CLASS_F1)):
            return Quantity(
                wording.replace("{metric}", title(name)), "%" * (name == "accuracy"), signs.get(name, 1)
            )
    return Quantity(value, "%", 1) if value.endswith("accuracy") else Quantity(value)


def _named_metrics(table: pd.DataFrame) -> Iterator[tuple[str, int]]:
    if "metric_name" in table:
        for name, goal in table[["metric_name", "metric_goal"]].dropna().drop_duplicates().to_numpy():
            yield name, MainMetric(name, goal).sign


def main_metrics(table: pd.DataFrame) -> list[str]:
    """The metrics that a table's runs go by. For runs that do not say, that is the accuracy."""
    return [name for name, _ in _named_metrics(table) if name in table] or ["accuracy"]


def titled(name: str, unit: str) -> str:
    """A heading with its unit."""
    return f"{name} ({unit})" if unit else name


def split_name(table: pd.DataFrame) -> str:
    """The name of the split that a table's scores are on: Test, Validation, or both."""
    splits = sorted(map(str, table["split"].dropna().unique())) if "split" in table else []
    return " or ".join(splits).capitalize()


def epsilon_meaning(rows: pd.DataFrame) -> str:
    """Whom the ε of all these rows protects, as in "for each person". Empty if the rows do not say."""
    if "epsilon_protects" not in rows or (rows := rows.dropna(subset="epsilon_protects")).empty:
        return ""
    protected = "person" if rows["epsilon_protects"].eq("person").all() else "shard"
    return f"for each {protected}" + ", simulated" * bool(rows["epsilon_simulated"].eq(True).any())


def privacy_notes(rows: pd.DataFrame) -> list[str]:
    """What a reader must know about the ε of these trials, in sentences."""
    if not (meaning := epsilon_meaning(rows)):
        return []
    caveats = [
        line
        for text in rows.get("privacy_caveats", ())
        if isinstance(text, str)
        for line in text.splitlines()
    ]
    return list(dict.fromkeys([f"ε holds {meaning}.", *caveats]))


def with_bytes(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `bytes`, all the traffic, also in rows from a CSV file that has no such column."""
    if "uplink_bytes" not in table or "downlink_bytes" not in table:
        return table
    is_gossip = table.get("federation", pd.Series(index=table.index)).eq("gossip")
    total = table["uplink_bytes"] + table["downlink_bytes"].mask(is_gossip, 0)
    return table.assign(
        bytes=table["bytes"].where(table["bytes"].notna(), total) if "bytes" in table else total
    )
