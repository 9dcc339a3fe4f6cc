"""Look up and change the rows of a sharded table by messages, which work from any machine.

Batches are on the host. Every call goes to every actor, so none succeeds once one is lost.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, concrete, join, to_host
from dindex._core.indexing import Lookup
from dindex._core.segments import RowSource
from dindex._eager.checks import bag_rows, resolve
from dindex._eager.context import working_on
from dindex._eager.distinct import factorize
from dindex._eager.rows import rounded
from dindex._ops import options
from dindex._ops.gather.api import gather
from dindex._ops.reduce.api import segment_reduce
from dindex._table import batches
from dindex._table.actor import ShardActor
from dindex._table.batches import BagBatch, BagEntries
from dindex._table.connection import Connection
from dindex._table.peers import request
from dindex._table.reruns import Claim
from dindex._table.schema import Progress, Schema


class RemoteTable:
    """Splits each batch by shard, and sends every distinct row once."""

    def __init__(self, schema: Schema, connection: Connection) -> None:
        self._schema, self._connection, self._count = schema, connection, len(connection.peers)
        self._stride = schema.shard_rows(self._count)

    def progress(self) -> Progress:
        """Return the progress. Each actor has versions of its own, and the first one's count."""
        each = self._connection.ask_all(request(ShardActor.progress))
        return Progress(min(steps for steps, _ in each), each[0].version)

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        rows = resolve(to_host(indices), self._schema.rows, Lookup(mode, signed=False))
        found, places = self._fetch(rows)
        return gather(found, places.reshape(indices.shape), mode=mode, fill_value=fill_value)

    def bag_in_order(self, bags: BagBatch) -> Array:
        """Reduce the distinct rows here, so that no sum depends on the number of shards."""
        found, places = self._fetch(
            bag_rows(bags.indices, self._schema.rows, bags.mode == "drop", 0)
        )
        return batches.bag(found, bags._replace(indices=places.reshape(bags.indices.shape)))

    def _fetch(self, rows: Array) -> tuple[Array, Array]:
        """Return the distinct rows' weights, and each row's place there, or the end if dropped."""
        places, keys = factorize(self._keys(rows))
        lookups = [request(ShardActor.lookup, own) for own, _ in self._by_shard(keys)]
        return join(self._connection.ask(lookups)), places

    def bag(self, bags: BagBatch) -> Array:
        """Have each actor reduce its own entries, and send a row for each bag that has some."""
        with working_on(bags.indices):
            entries = batches.entries_of(bags, self._schema.rows).map(to_host)
        weights, size, dtype = entries.weights, bags.segments.size, self._schema.dtype
        if weights is not None:
            dtype = dtypes.promoted(dtype, weights.dtype)
        fill = options.fill_for(bags.fill_value, dtype)
        if dtypes.is_half(dtype):  # Weights of float32 keep the actors from rounding their sums.
            factors = np.ones(len(entries.rows)) if weights is None else weights
            entries = entries._replace(weights=factors.astype(np.float32))
        reduce: Any = bags.reduce if bags.reduce in ("min", "max") else "sum"
        parts = list(self._split(entries))
        partials = self._connection.ask(
            [request(ShardActor.bag, own, len(ids), reduce) for own, ids in parts]
        )
        pooled = segment_reduce(
            join(partials), join([ids for _, ids in parts]), size, reduce=reduce
        )
        pooled = rounded(batches.divide_by_size(pooled, entries, bags.reduce), dtype)
        if fill is not None or bags.reduce == "mean":
            pooled[batches.bag_sizes(entries, size) == 0] = np.nan if fill is None else fill.array()
        return pooled

    def update(self, rows: Array, g: Array, lr: float, claim: Claim | None) -> None:
        source, keys = RowSource(to_host(g)), self._keys(to_host(rows))
        keys, sums, _ = batches.distinct(source, keys, self._stride * self._count)
        parts = [
            request(ShardActor.step_of, own, sums[span], lr) for own, span in self._by_shard(keys)
        ]
        self._connection.commit(parts, claim)

    def update_bags(
        self, entries: BagEntries, bag_grads: Array, lr: float, claim: Claim | None
    ) -> None:
        split, grads = self._split(entries.map(to_host)), to_host(bag_grads)
        parts = [request(ShardActor.step_of_bags, own, grads[ids], lr) for own, ids in split]
        self._connection.commit(parts, claim)

    def assign(self, rows: Array, values: Array, claim: Claim | None) -> None:
        keys, values = concrete(self._keys(to_host(rows))), to_host(values)
        keys, last = np.unique(keys[::-1], return_index=True)
        parts = [
            request(ShardActor.assignment_of, own, values[::-1][last[span]])
            for own, span in self._by_shard(keys)
        ]
        self._connection.commit(parts, claim)

    def _keys(self, rows: Array) -> Array:
        """Return numbers that sort the rows by shard, with those out of range last."""
        places, shards = np.divmod(concrete(rows), self._count)
        outside = (rows < 0) | (rows >= self._schema.rows)
        shards[outside], places[outside] = self._count, 0
        return shards * self._stride + places

    def _by_shard(self, keys: Array) -> Iterator[tuple[Array, slice]]:
        """Yield each shard's rows among ascending keys, and where they stand."""
        edges = np.searchsorted(concrete(keys), np.arange(self._count + 1) * self._stride)
        for k, (start, stop) in enumerate(pairwise(edges)):
            yield keys[start:stop] - k * self._stride, slice(start, stop)

    def _split(self, entries: BagEntries) -> Iterator[tuple[BagEntries, Array]]:
        """Yield each shard's entries, whose bags are numbered anew, and those bags."""
        places, shards = np.divmod(concrete(entries.rows), self._count)
        for k in range(self._count):
            own = entries._replace(rows=places).at(np.flatnonzero(shards == k))
            numbers, bags = factorize(own.bags)
            yield own._replace(bags=numbers), bags
