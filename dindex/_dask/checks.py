"""Check segment ids across chunks."""

from collections.abc import Sequence
from dataclasses import replace

import dask.array as da
import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import BOOL
from dindex._core.segments import SegmentIndex
from dindex._dask.builder import Graph, Ref, after, call, many, tupled
from dindex._dask.chunks import ChunkOffsets, as_table, narrowed
from dindex._dask.maps import greatest
from dindex._eager import checks


def checked(index: SegmentIndex) -> SegmentIndex:
    return replace(index, given_ids=checked_ids(index), prepared=None)


def checked_ids(index: SegmentIndex) -> da.Array:
    graph, ids, firsts, borders = _start(index)

    def block(k: int) -> Ref[Array]:
        own = call(SegmentIndex, graph.block(ids, k), *id_rules(index))
        return after(borders, call(checks.checked_ids, own, firsts.at(k)))

    return graph.array("", ids.chunks, ids, ids.dtype, block)


def validate(index: SegmentIndex) -> None:
    if index.offsets is not None:
        greatest(index.offsets).compute()
        return
    graph, ids, firsts, borders = _start(index)
    blocks = [
        call(SegmentIndex, graph.block(ids, k), *id_rules(index)) for k in range(ids.npartitions)
    ]
    done = [
        graph.add("chunk", call(checks.validate, b, firsts.at(k))) for k, b in enumerate(blocks)
    ]
    graph.array(
        "all", (), None, BOOL, lambda: after(many([*done, borders]), np.array(True))
    ).compute()


def id_rules(index: SegmentIndex) -> tuple[int, bool, bool]:
    return index.size, index.sorted, index.drop


def check_borders(
    graph: Graph, index: SegmentIndex, bundles: Sequence[Sequence[tuple[Ref[Array], Ref[int]]]]
) -> Ref[object] | None:
    """Add a task that checks the order between chunks, each given as ids and first position."""
    if not index.sorted or sum(map(len, bundles)) == 1:
        return None
    ends = [
        graph.add("find-ends", call(checks.ends, many(tupled(*chunk) for chunk in b)))
        for b in bundles
    ]
    return graph.add("check-borders", call(checks.check_borders, index.size, index.drop, *ends))


def _start(index: SegmentIndex) -> tuple[Graph, da.Array, ChunkOffsets, Ref[object] | None]:
    ids = as_table(narrowed(index.ids))
    graph = Graph("check-ids", ids, id_rules(index))
    firsts = ChunkOffsets(graph, ids)
    chunks = [[(graph.block(ids, k), firsts.at(k))] for k in range(ids.npartitions)]
    return graph, ids, firsts, check_borders(graph, index, chunks)
