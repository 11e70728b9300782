"""What a site keeps on its own disk, so that it can carry on after it was killed."""

import math
import shutil
from pathlib import Path

import xxhash

from fedsnn.errors import DataError
from fedsnn.federation.privacy.accountant import Accountant
from fedsnn.federation.wire import MalformedMessage, parts
from fedsnn.files import atomic_path, read_json, write_json
from fedsnn.formats import VERSIONS
from fedsnn.learning.protocol import State
from fedsnn.monitoring.logs import log
from fedsnn.sites import messages

MARK = b"fedsnn site %d\n" % VERSIONS["site"]
CHECKSUM_BYTES = 16


class TrialFiles:
    """A site's state after each of its last two rounds, and what the secure sum has it note."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def rounds(self) -> list[int]:
        """The rounds whose state is stored, in ascending order."""
        return sorted(int(path.stem.removeprefix("round_")) for path in self._folder.glob("round_*.bin"))

    def read(self, round_index: int | None) -> State:
        """The state after a round, or for None the notes. It is empty if it is missing or damaged."""
        if not (path := self._path(round_index)).exists():
            return {}
        data = memoryview(path.read_bytes())
        body, checksum = data[:-CHECKSUM_BYTES], data[-CHECKSUM_BYTES:]
        try:
            if body[: len(MARK)] != MARK or xxhash.xxh3_128_digest(body) != checksum:
                raise MalformedMessage
            return messages.unpacked(body[len(MARK) :])
        except MalformedMessage:
            log.warning(f"{path} is damaged, and is not used.")
            return {}

    def write(self, round_index: int | None, state: State, *, durably: bool) -> None:
        """Store a state. The one before it stays, since a server that was killed asks for a round again.

        What is not written `durably` may be lost in a power cut, after which the site takes the whole model.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        checksum = xxhash.xxh3_128()
        with atomic_path(self._path(round_index), durably=durably) as partial, partial.open("wb") as file:
            for piece in (memoryview(MARK), *(piece.data for piece in parts.encode(state))):
                checksum.update(piece)
                file.write(piece)
            file.write(checksum.digest())
        if round_index is not None:
            stored = self.rounds()
            place = stored.index(round_index)
            for other in stored[: max(place - 1, 0)] + stored[place + 1 :]:
                self._path(other).unlink()

    def remove(self) -> None:
        """Delete the files of a trial that is over."""
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, round_index: int | None) -> Path:
        return self._folder / ("notes.bin" if round_index is None else f"round_{round_index}.bin")


class Account:
    """A site's own account of the privacy that its noisy updates have spent, over all its runs.

    Gaussian mechanisms compose to one whose 1 / σ² is the sum of theirs, which is the *cost* kept here.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.costs: dict[str, float] = (
            read_json(path, VERSIONS["site"], "costs")["costs"] if path.exists() else {}
        )
        if not all(isinstance(cost, float) and cost >= 0 for cost in self.costs.values()):
            raise DataError(f"{path} is damaged, so the privacy that this site has spent is not known.")

    def epsilon(self, delta: float, further: float = 0.0) -> float:
        """The ε of all that has been spent, and of a `further` cost."""
        cost = sum(self.costs.values()) + further
        return Accountant(1.0, 1, delta, "pld").epsilon(1 / math.sqrt(cost), 1) if cost > 0 else 0.0

    def spend(self, run: str, cost: float) -> None:
        """Book a cost on the disk. This must come before the update leaves."""
        self.costs[run] = self.costs.get(run, 0.0) + cost
        write_json(self._path, {"format": VERSIONS["site"], "costs": self.costs})
