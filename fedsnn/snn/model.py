"""What every choice of `model` derives from."""

from dataclasses import dataclass
from typing import ClassVar

from fedsnn.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Model(Settings):
    """A network's shape and neurons. The data set supplies the numbers of inputs and outputs."""

    section: ClassVar[str] = "model"

    def size_estimate(self, inputs: int, classes: int) -> int:
        """Roughly how many parameters it has, so that a model too large for memory is never built."""
        return 0
