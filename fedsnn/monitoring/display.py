"""What a run shows while it trains, and when it ends."""

import logging
import statistics
import sys
from typing import Any

from tqdm import tqdm

from fedsnn.data.splits import TrainedOwners
from fedsnn.monitoring.logs import public_log as log
from fedsnn.monitoring.monitors import Monitor, Progress
from fedsnn.results.guarantee import epsilon_text
from fedsnn.results.metrics import MainMetric, mean_text, metric_text, title
from fedsnn.results.run_folder import PRIVATE_FOLDER

OTHER_RESULTS = {
    "personal_accuracy": "Personal accuracy: {:.2%}, for each client's own model on data like its own",
    "attack_success": "Attack success: {:.2%}",
    "simulated_seconds": "Simulated time: {:.4g} s",
}


class ProgressDisplay(Monitor):
    """A bar with the live metric on a terminal, and elsewhere a plain line for each evaluation."""

    def __init__(self, trials: int, split: str, rounds: int | None, *, shows_scores: bool = True) -> None:
        """Progress is counted in rounds if the user gave `rounds`, and otherwise in steps."""
        self._trials, self._split, self._rounds = trials, split, rounds
        self._shows_scores = shows_scores

    def on_start(self, progress: Progress) -> None:
        self._name = f"trial {progress.trial}"
        if self._trials > 1:
            self._name += f" ({progress.trial + 1}/{self._trials})"
        shown = log.isEnabledFor(logging.INFO) and sys.stderr is not None and sys.stderr.isatty()
        count = "round {n_fmt} of {total_fmt}, " if self._rounds else ""
        self._bar = tqdm(
            desc=self._name,
            total=self._rounds or progress.steps,
            initial=progress.round if self._rounds else progress.step,
            bar_format="{l_bar}{bar}| " + count + "{elapsed}<{remaining}{postfix}",
            disable=not shown,
        )

    def on_steps(self, progress: Progress) -> None:
        self._bar.update((progress.round if self._rounds else progress.step) - self._bar.n)

    def on_evaluation(self, progress: Progress) -> None:
        row = progress.rows[-1]
        names = [name for name in dict.fromkeys([progress.metric.name, "loss"]) if row[name] is not None]
        texts = {
            name: f"{row[name]:.3f}" if name == "loss" else metric_text(name, row[name], 1) for name in names
        }
        scores = [
            f"{f'{self._split} ' * (name == names[0])}{title(name)} {text}" for name, text in texts.items()
        ]
        figures = scores if self._shows_scores else []
        if row.get("epsilon") is not None:
            figures.append(epsilon_text(row))
        if not self._bar.disable:
            return self._bar.set_postfix_str("".join(figures[:1]))
        place = f"step {row['step']:,} of {progress.steps:,}"
        if self._rounds:
            place = f"round {row['step'] * self._rounds // progress.steps:,} of {self._rounds:,}"
        return log.info(f"{self._name}, {place}: {', '.join(figures) or 'not scored'}")

    def on_end(self, progress: Progress) -> None:
        self._bar.close()


def closing_summary(summary: dict[str, Any]) -> str:
    """A finished run in a few lines. Those of a private run tell no more than its shared files do."""
    trials, privacy = summary["trials"], summary.get("privacy")
    if not privacy:
        return "\n".join([*_score_lines(summary), *_cost_lines(trials)])
    hidden = f"The scored people are clients too, so the scores are only in {PRIVATE_FOLDER}/summary.json."
    most = max(trials, key=lambda trial: trial["epsilon"])
    spent = f"Privacy of each trial's model: {epsilon_text(most)}, at δ = {most['delta']:g}"
    return "\n".join(
        [*(_score_lines(summary) if privacy["shares_scores"] else [hidden]), spent, *privacy["caveats"]]
    )


def _score_lines(summary: dict[str, Any]) -> list[str]:
    if summary["trials"][0]["loss"] is None:
        return ["The server has scored nothing, as it has no test set or no whole model."]
    trials, main = summary["trials"], MainMetric.of(summary).name

    def mean(name: str) -> str | None:
        values = [trial.get(name) for trial in trials]
        return None if None in values else mean_text(name, values)

    if not (text := mean(main)):
        return [f"There is no {summary['split']} {title(main)}: it is undefined on what was scored."]
    if len(trials) > 1:
        text += f" (mean ± standard deviation of {len(trials)} trials)"
    line = (
        f"{summary['split'].capitalize()} {title(main)}: {text}, on {trials[0]['test_examples']:,} examples"
    )
    if (people := summary.get("people")) and people["trained"] and summary.get("privacy"):
        line += ". Some or all of the people scored were also trained on."
    elif people:
        line += f". {TrainedOwners(**people).sentence}"
    names = [
        name for name in summary.get("metrics", ()) if name != main and (main, name) != ("accuracy", "f1")
    ]
    others = [f"{title(name)} {text}" for name in names if (text := mean(name))]
    return [line, f"Also: {', '.join(others)}"] if others else [line]


def _cost_lines(trials: list[dict[str, Any]]) -> list[str]:
    up, down, rounds, seconds = (
        statistics.mean(trial[key] for trial in trials)
        for key in ("uplink_bytes", "downlink_bytes", "rounds", "train_seconds")
    )
    traffic = f"Sent {byte_size(up)} up and {byte_size(down)} down"
    lines = [
        f"{traffic} in {rounds:,.0f} {'round' if rounds == 1 else 'rounds'}; trained for {seconds:.1f} s"
        + (" (means over the trials)" if len(trials) > 1 else ""),
    ]
    for key, line in OTHER_RESULTS.items():
        if all(trial.get(key) is not None for trial in trials):
            lines.append(line.format(statistics.mean(trial[key] for trial in trials)))
    if faults := sum(len(trial["faults"]) for trial in trials):
        lines.append(f"The guard found {faults} faulty clients: see `faults` in summary.json")
    return lines


def byte_size(count: float) -> str:
    """A number of bytes in the unit that suits it, as in "1.5 MB"."""
    unit = min((len(f"{count:.0f}") - 1) // 3, 5)
    return f"{count / 1000**unit:.4g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[unit]}"
