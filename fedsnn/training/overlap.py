"""Scoring the global model at a time when it does not hold the workers up."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from fedsnn.training.evaluation import Evaluation

LONGEST_WAIT_SECONDS = 1.0  # for a better time, since the user waits for the result too


class PendingEvaluation:
    """The holder of at most one evaluation, which waits or is being completed in a thread.

    If no core is spare, the best time for it is while the workers score their own clients.
    """

    def __init__(self, check: Callable[[], None]) -> None:
        """`check` is called now and then during the scoring, and may raise."""
        self._check, self._thread = check, ThreadPoolExecutor(1)
        self._evaluation: Evaluation | None = None
        self._running: Future[None] | None = None
        self._since = 0.0

    def put(self, evaluation: Evaluation) -> None:
        """Let an evaluation wait."""
        self._evaluation, self._since = evaluation, time.monotonic()

    def begin(self) -> None:
        """Have the thread complete the one that waits, if there is one."""
        if self._evaluation and not self._running:
            self._running = self._thread.submit(self._evaluation.complete, self._check)

    @property
    def is_due(self) -> bool:
        """Whether there is one that is complete, or has waited for long enough."""
        if self._running:
            return self._running.done()
        return bool(self._evaluation) and time.monotonic() - self._since > LONGEST_WAIT_SECONDS

    def take(self) -> Evaluation | None:
        """The evaluation, complete, or None if there is none."""
        evaluation, running, self._evaluation, self._running = self._evaluation, self._running, None, None
        if running:
            running.result()
        elif evaluation:
            evaluation.complete(self._check)
        return evaluation

    def close(self) -> None:
        """End the thread."""
        self._thread.shutdown()
