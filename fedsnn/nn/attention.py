"""Attention among spikes, which needs no softmax."""

from torch import Tensor

from fedsnn.errors import UsageError
from fedsnn.nn.base import CallReport, SpikingModule, require_batch, sizes
from fedsnn.snn.operations import of_kind


class Attention(SpikingModule):
    """Q · Kᵀ · V for each head (Zhou and others, 2023), whose operations a federated run counts.

    Queries, keys, values and the result are all shaped examples × steps × channels × tokens.
    """

    def __init__(self, heads: int) -> None:
        super().__init__()
        (self.heads,) = sizes("heads", [heads])

    def forward(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Each token's sum of the values, weighted by how its query matches their keys."""
        for each in queries, keys, values:
            require_batch("Attention", each, getattr(queries, "device", None))
        if (
            not queries.shape == keys.shape == values.shape
            or queries.ndim != 4
            or queries.shape[2] % self.heads
        ):
            raise UsageError(
                "Attention takes three tensors of one shape, examples × steps × channels × tokens, whose "
                f"channels divide among {self.heads} heads. The queries are {tuple(queries.shape)}."
            )
        q, k, v = (each.unflatten(2, (self.heads, -1)) for each in (queries, keys, values))
        for observe in self.observers:
            observe(self._report(q.detach(), k.detach(), v.detach()))
        return ((v @ k.mT) @ q).flatten(2, 3)  # in this order the work grows only linearly with the tokens

    def _report(self, q: Tensor, k: Tensor, v: Tensor) -> CallReport:
        """A key meets the values of its own token, and a query one row of their sums."""
        dense = q.numel() * q.shape[3]
        pairs = (k.count_nonzero(3) * v.count_nonzero(3)).sum()
        q_has_values, k_has_values = ((each.abs() != (each != 0)).any() for each in (q, k))
        operations = (
            of_kind(k_has_values, pairs, dense),
            of_kind(q_has_values, q.count_nonzero() * q.shape[3], dense),
        )
        return CallReport({}, {}, q.shape[1], operations, backward_products=4 * dense)
