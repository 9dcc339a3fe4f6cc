"""Give arrays with the same rows the same chunks."""

import math
from typing import Any

import dask.array as da

from dindex._core.arrays import Array, namespace
from dindex._core.dtypes import INT64
from dindex._core.indexing import Lookup
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Graph, Ref, call, many
from dindex._dask.chunks import (
    ChunkOffsets,
    as_table,
    at_most,
    chunked,
    estimated_chunks,
    on_one_device,
    unknown,
)
from dindex._dask.gather import gather_rows
from dindex._dask.snapshot import snapshot


def aligned(*arrays: Array, most_rows: int | None = None) -> list[da.Array]:
    """Return the arrays on one device, chunked as the largest lazy one, so that it does not move.

    Known chunks are cut to ``most_rows``; those of concrete arrays also to ``array.chunk-size``.
    """
    lazy = [x for x in arrays if isinstance(x, da.Array)]
    lead = max([x for x in lazy if unknown(x)] or lazy or arrays, key=_row_bytes)
    concrete = [_row_bytes(x) for x in arrays if not isinstance(x, da.Array)]
    rows = min([most_rows or 2**63, *(chunk_size() // max(n, 1) for n in concrete)])
    sizes = at_most(lead, rows)
    if isinstance(lead, da.Array) and unknown(lead):
        paired = [x for x in lazy if unknown(x) and x.numblocks[0] == len(sizes) and x is not lead]
        checked = _same_rows(lead, paired) if paired else lead
        arrays = tuple(
            checked if x is lead else x if any(x is y for y in paired) else _follow(x, lead)
            for x in arrays
        )
    wide = max(arrays, key=lambda x: (x.ndim, isinstance(x, da.Array)))
    columns = wide.chunks[1:] if isinstance(wide, da.Array) else ()
    return on_one_device(*(chunked(x, sizes, *columns[: x.ndim - 1]) for x in arrays))


def _row_bytes(x: Array) -> int:
    shape = map(sum, estimated_chunks(x)[1:]) if isinstance(x, da.Array) else x.shape[1:]
    return math.prod(shape) * x.itemsize


def _same_rows(lead: da.Array, others: list[da.Array]) -> da.Array:
    """Return ``lead`` with a check that each chunk is as long as the others' chunk."""
    graph = Graph("match-chunks", lead, others)

    def block(k: int, *column: int) -> Ref[Array]:
        blocks = many(graph.block(x, k, *(0,) * (x.ndim - 1)) for x in others)
        return call(_require_same_rows, graph.block(lead, k, *column), blocks, k)

    return graph.array("", lead.chunks, lead, lead.dtype, block)


def _follow(x: Array, lead: da.Array) -> da.Array:
    """Cut ``x`` where the chunks of ``lead``, of unknown size, turn out to end."""
    x = as_table(x)
    graph = Graph("positions", x, lead)
    own, edges = ChunkOffsets(graph, x), ChunkOffsets(graph, lead)
    positions = graph.array(
        "", lead.chunks[:1], None, INT64, lambda k: call(_positions, edges.all, k, own.at(-1))
    )
    return gather_rows(x, positions, lead.chunks[0], Lookup(), None, snapshot(x))


def _require_same_rows(block: Array, others: list[Array], k: int) -> Array:
    for other in others:
        if len(other) != len(block):
            raise ValueError(
                f"chunk {k} has {len(block)} rows in one input and {len(other)} in another: "
                "if their lengths do agree, call compute_chunk_sizes() on them first"
            )
    return block


def _positions(edges: Any, k: int, length: int) -> Array:
    if edges[-1] != length:
        raise ValueError(
            f"the inputs' lengths differ: one has {edges[-1]} rows, another {length}. "
            "To broadcast an axis of unknown size, call compute_chunk_sizes() first"
        )
    return namespace(edges).arange(edges[k], edges[k + 1])
