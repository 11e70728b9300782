"""The errors that users are meant to read. The command line prints them without a traceback."""


class UsageError(ValueError):
    """A mistake in the call or the config. The message names the key, the cause and the cure."""


class DataError(UsageError):
    """A file that cannot be used. The message names the file and the place in it."""


class TooFewRecordings(DataError):
    """Data that can be read, but has too few recordings or classes to train and test on."""


class RunError(RuntimeError):
    """A failure while running, such as a diverged client, a dead rank or a full disk."""


class TooLarge(UsageError):
    """A run that would not fit into the memory that is free."""


class Killed(RunError):
    """A process of the run was killed, which is how the system ends one when memory runs out."""


class Interrupted(KeyboardInterrupt):
    """A run stopped by a signal, after it wrote a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
