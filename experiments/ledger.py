"""A CSV file of finished trials, so that an interrupted experiment carries on where it was."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path = path

    def rows(self) -> list[Row]:
        if not self.path.exists():
            return []
        with self.path.open(newline="") as file:
            return list(csv.DictReader(file))

    def once(self, key: Row, measure: Callable[[], Row]) -> Row:
        """The row for this key, as text. It is measured only if the file lacks it."""
        key = {name: str(value) for name, value in key.items()}
        for row in self.rows():
            if key.items() <= row.items():
                return row
        row = key | {name: str(value) for name, value in measure().items()}
        new = not self.path.exists()
        with self.path.open("a", newline="") as file:
            writer = csv.DictWriter(file, list(row), lineterminator="\n")
            if new:
                writer.writeheader()
            writer.writerow(row)
        print(*(f"{name}={value}" for name, value in row.items() if len(value) < 20), flush=True)
        return row
