"""The module for the bags of many features, whose rows share one table."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dindex._core.arrays import Array, Scalar
from dindex._ops import options
from dindex._ops.bag.api import BagReducer
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode
from dindex.torch._modules.embedding import BagModule, integer_tensor
from dindex.torch._modules.features import Features
from dindex.torch._modules.pooling import FeaturesCall
from dindex.torch._prepared import Prepared
from dindex.torch._tensors import array_of

if TYPE_CHECKING:
    from dindex._table import Table


class EmbeddingBagCollection(BagModule):
    """Reduces a bag for each feature of each sample, with all features in one ``dindex.Table``.

    However many features there are, a step makes one lookup and one update. After a backward, the
    module's ``step`` or a ``TableOptimizer`` updates the table.

    Parameters
    ----------
    table
        The rows of all features.
    features
        Each feature's name and number of rows. They take consecutive ranges of the table, in this
        order, and add up to its length.
    reduce, fill_value
        As in ``EmbeddingBag``.

    Examples
    --------
    >>> import dindex as dx, dindex.torch as dt
    >>> table = dx.Table([[1.0], [2.0], [10.0], [20.0], [30.0]])
    >>> bags = dt.EmbeddingBagCollection(table, {"user": 2, "item": 3})
    >>> bags([1, 0, 0, 2], lengths=[[1, 1], [2, 0]]).tolist()
    [[[2.0], [40.0]], [[1.0], [0.0]]]
    >>> bags.ranges["item"]
    range(2, 5)
    """

    def __init__(
        self,
        table: Table,
        features: Mapping[str, int],
        reduce: BagReducer = "sum",
        *,
        fill_value: Scalar | None = 0,
    ) -> None:
        super().__init__(table, reduce, fill_value=fill_value)
        if not isinstance(features, Mapping):
            raise TypeError(
                "features must map each feature's name to its number of rows, "
                f"but is a {type(features).__name__}"
            )
        sizes = [options.size(n, f"the size of feature {name!r}") for name, n in features.items()]
        self._names, self._edges = tuple(features), tuple(accumulate(sizes, initial=0))
        self._check_table(table)

    @property
    def features(self) -> dict[str, int]:
        """Each feature's number of rows, in order."""
        return {name: len(rows) for name, rows in self.ranges.items()}

    @property
    def ranges(self) -> dict[str, range]:
        """Each feature's rows of the table, as ``Table.lookup`` and ``Table.assign`` take them."""
        return {
            name: range(*edges)
            for name, edges in zip(self._names, pairwise(self._edges), strict=True)
        }

    @torch.compiler.disable
    def forward(
        self, values: Any, lengths: Any, weights: Any = None, mode: SegmentMode = "raise"
    ) -> Tensor:
        """Return the bags, of shape ``(batch, features, width)``, on the device of ``values``.

        Parameters
        ----------
        values
            Flat: the first feature's bags, then the second's, as in TorchRec. Each value counts
            from 0 within its feature.
        lengths
            The length of each bag, of shape ``(features, batch)``.
        weights
            A factor for each value.
        mode
            What a value outside its feature does: raise ``IndexRangeError``, or be skipped.
        """
        options.choice(mode, "mode", SEGMENT_MODES)
        if isinstance(values, Prepared) or isinstance(lengths, Prepared):
            raise TypeError(
                "a collection takes flat values and their lengths, not Bags or Segments: "
                "give those to an EmbeddingBag"
            )
        values = integer_tensor(values, "values")
        lengths = integer_tensor(lengths, "lengths").to(device := values.device)
        if values.ndim != 1:
            raise ValueError(f"values must have one axis, not the shape {tuple(values.shape)}")
        if lengths.ndim != 2 or lengths.shape[0] != len(self._names):
            raise ValueError(
                f"lengths must have the shape (features, batch), with {len(self._names)} features, "
                f"not {tuple(lengths.shape)}"
            )
        features = Features(self._names, _edges_on(device, self._edges))
        return self._pool(FeaturesCall(device, values, lengths, mode, features), weights)

    def extra_repr(self) -> str:
        return f"{self.table!r}, features={self.features}, reduce={self.reduce!r}"

    def _check_table(self, table: Table) -> None:
        if self._edges[-1] != table.shape[0]:
            raise ValueError(
                f"the sizes of the features add up to {self._edges[-1]}, "
                f"but the table has {table.shape[0]} rows"
            )

    def _layout(self) -> dict[str, Any]:
        return {"ranges": {str(name): (x.start, x.stop) for name, x in self.ranges.items()}}

    def _check_layout(self, metadata: dict[str, Any]) -> None:
        saved = metadata.get("ranges", {})
        for name, own in self._layout()["ranges"].items():
            if saved.get(name, own) != own:
                raise ValueError(
                    f"feature {name!r} was saved at the rows {range(*saved[name])}, but has "
                    f"{range(*own)} here: give the features their saved order and sizes"
                )


@cache
def _edges_on(device: torch.device, edges: tuple[int, ...]) -> Array:
    """Return the features' edges as an array. It is kept, as a copy to a GPU waits."""
    return array_of(torch.tensor(edges, device=device), "values")
