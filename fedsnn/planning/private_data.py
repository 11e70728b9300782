"""The ways in which the clients' data could reach a private run's results other than through the rounds."""

import numpy as np
from numpy.typing import NDArray

from fedsnn.data import Spikes, Store
from fedsnn.data.digests import EMPTY
from fedsnn.errors import UsageError
from fedsnn.federation.privacy.settings import GaussianPrivacy, Privacy

MOST_MEASURED = 200  # examples
WEIGHTS_SAMPLE = 16  # examples
DEFAULT_EXAMPLES = 500  # for each client, since the usual default follows from the size of the data
# The density and the mean square that a private run takes its inputs to have.
TYPICAL_SPIKES, TYPICAL_PIXELS, STANDARDISED = (0.1, 1.0), (0.5, 0.4), (1.0, 1.0)


def input_scale(
    privacy: Privacy, store: Store, validation_split: str, validation: NDArray[np.int64]
) -> tuple[float, float]:
    """The density and the mean square that set the initial weights and the default learning rates."""
    if not isinstance(privacy, GaussianPrivacy):
        return store.density, store.mean_square
    if privacy.density:
        return privacy.density, privacy.mean_square or 1.0
    if privacy.public_outline:
        return _held_out_scale(store, validation_split, validation)
    if not store.has_values:
        return TYPICAL_SPIKES
    return (
        TYPICAL_PIXELS if store.kind == "image" and not (store.encoding or {}).get("mean") else STANDARDISED
    )


def weights_sample(privacy: Privacy, store: Store, training: NDArray[np.int64]) -> Spikes | None:
    """The training examples on which the initial weights are tried out. A private run has none."""
    if isinstance(privacy, GaussianPrivacy) or not len(training):
        return None
    return store.read("train", training[:: -(-len(training) // WEIGHTS_SAMPLE)])


def _held_out_scale(store: Store, split: str, examples: NDArray[np.int64]) -> tuple[float, float]:
    if not len(examples):
        split, examples = "test", np.arange(len(store.labels("test")))
    sample = store.read(split, examples[:: -(-len(examples) // MOST_MEASURED)])
    density = len(sample.active) / (len(sample) * sample.rows_per_example * sample.inputs)
    if sample.values is None or not density:
        return density, 1.0
    return density, float(np.square(sample.values, dtype=np.float64).mean())


def require_small_delta(privacy: GaussianPrivacy, clients: int) -> None:
    """Refuse a δ at which publishing one whole client at random would count as private."""
    if privacy.delta * clients >= 1:
        raise UsageError(
            f"privacy.delta={privacy.delta:g} is at least 1 / {clients:,} clients, which would allow a whole "
            f"client to be exposed. Set it well below {1 / clients:.2g}."
        )


def require_fresh_data(own: NDArray[np.uint64], earlier: NDArray[np.uint64], is_complete: bool) -> None:
    """Refuse an `init_from` that has, or may have, learnt from this run's training examples.

    The arrays are digests: of those examples, and of the ones that `init_from` has learnt.
    """
    cure = "Start from a model of other data, or from random weights."
    if np.isin(own[own != EMPTY], earlier).any():
        raise UsageError(
            f"init_from was trained on some of this run's training examples, which ε would not cover. {cure}"
        )
    if not is_complete:
        raise UsageError(
            "It cannot be checked whether init_from was trained on this run's clients, which ε would not "
            f"cover: that takes the list of its recordings, and the clients' own. {cure}"
        )
