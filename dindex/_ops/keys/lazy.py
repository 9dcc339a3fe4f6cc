"""Number keys: owners of ranges collect the distinct ones, then answer the batches' requests."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da

from dindex._core.arrays import Array, meta_of, on_gpu
from dindex._core.dtypes import INT64
from dindex._dask.align import aligned
from dindex._dask.builder import Graph, Ref, call, many, tupled
from dindex._dask.chunks import ChunkOffsets, at_most, chunked, on_one_device
from dindex._dask.gather import collected
from dindex._dask.plans.distinct import DistinctPlan, key_bytes, plan_distinct
from dindex._dask.shuffle import Combine, Server, Shuffle
from dindex._dask.snapshot import Snapshot, snapshot
from dindex._eager import distinct, reading
from dindex._eager.distinct import Grouping, KeyedRows
from dindex._eager.labels import MINUS_ONE
from dindex._eager.strings import are_strings
from dindex._ops.keys import eager


def factorize(labels: Array, missing: int | None = None) -> tuple[da.Array, da.Array]:
    ids, (uniques,) = _numbered(labels, missing)
    return ids, uniques


def factorize_together(
    given: Sequence[Array], missing: Sequence[int | None]
) -> tuple[da.Array, tuple[da.Array, ...]]:
    """Number each column, and pair it with those before it. The last pairs carry them all."""
    columns = _lined_up(given)
    ids, uniques = _numbered(columns[0], missing[0])
    for k, column in enumerate(columns[1:], 1):
        codes = _paired((ids, uniques[0]), factorize(column, missing[k]))
        ids, uniques = _numbered(codes, -1, columns if k == len(columns) - 1 else ())
    return ids, tuple(uniques[1:])


def index_of(given: Array, vocabulary: Array, missing: int | None) -> da.Array:
    cluster, row_bytes = snapshot(given, vocabulary), key_bytes([given.dtype])
    labels, known = on_one_device(*(_cut(x, row_bytes, cluster) for x in (given, vocabulary)))
    filing = plan_distinct(cluster.rows(known, vocabulary), [known.dtype], cluster.budget)
    plan = plan_distinct(cluster.rows(labels, given), [known.dtype], cluster.budget, filing.owners)
    graph = Graph("index-of", labels, known, missing, repr(filing), plan=plan)
    firsts = ChunkOffsets(graph, known)

    def entries(batch: tuple[int, ...]) -> Ref[KeyedRows]:
        pieces = many(tupled(graph.block(known, k), firsts.at(k)) for k in batch)
        return graph.add("sort", call(eager.entries, pieces, missing))

    bound, tables = _owners(graph, filing, [*map(entries, filing.batches)], eager.merge_entries)
    requests = _requests(graph, plan, labels, missing)
    return _answers(
        graph, plan, labels, requests, bound, lambda k, own: call(eager.find, tables[k], own)
    )


def _numbered(
    given: Array, missing: int | None, carried: Sequence[da.Array] = ()
) -> tuple[da.Array, list[da.Array]]:
    """Return the ids, the distinct labels, and for each label a row of every ``carried`` array."""
    cluster, dtypes = snapshot(given), [x.dtype for x in (given, *carried)]
    labels = _cut(given, key_bytes(dtypes), cluster)
    carried = [chunked(x, labels.chunks[0]) for x in carried]
    plan = plan_distinct(cluster.rows(labels, given), dtypes, cluster.budget)
    graph = Graph("factorize", labels, carried, missing, plan=plan)
    requests = _requests(graph, plan, labels, missing)

    def payload(batch: tuple[int, ...], request: Ref[Grouping]) -> Ref[KeyedRows]:
        columns = (many(graph.block(x, k) for k in batch) for x in carried)
        return graph.add("keys", call(eager.parcel, request, *columns))

    bound, owned = _owners(graph, plan, [*map(payload, plan.batches, requests)], eager.union)

    def gathered(part: int, like: da.Array) -> da.Array:
        return graph.array(
            "uniques" + "-of" * part, ((math.nan,) * plan.owners,), like,
            like.dtype.newbyteorder("="), lambda k: call(operator.getitem, owned[k], part),
        )  # fmt: skip

    uniques = [gathered(*pair) for pair in enumerate([labels, *carried])]
    firsts = ChunkOffsets(graph, uniques[0])

    def rank(owner: int, own: Ref[Array]) -> Ref[Array]:
        return call(eager.rank, graph.block(uniques[0], owner), firsts.at(owner), own)

    return _answers(graph, plan, labels, requests, bound, rank), uniques


def _cut(x: Array, row_bytes: int, cluster: Snapshot) -> da.Array:
    return chunked(x, at_most(x, cluster.budget.limit // row_bytes))


def _requests(
    graph: Graph, plan: DistinctPlan, labels: da.Array, missing: int | None
) -> list[Ref[Grouping]]:
    pieces = (many(graph.block(labels, k) for k in batch) for batch in plan.batches)
    return [graph.add("group", call(distinct.group, own, missing)) for own in pieces]


def _owners(
    graph: Graph, plan: DistinctPlan, payloads: list[Ref[KeyedRows]], merge: Combine
) -> tuple[Callable[[int], Ref[Any]], list[Ref[KeyedRows]]]:
    """Return where each owner's range begins, and its parts of the ``payloads`` merged into one."""
    # Batches that are alike would all offer the same keys, if they began at the same place.
    samples = many(
        graph.add("sample", call(distinct.sample, own, plan.samples, k / len(payloads)))
        for k, own in enumerate(payloads)
    )
    splitters = graph.add("choose-ranges", call(distinct.splitters, samples, plan.owners))

    def bound(owner: int) -> Ref[Any]:
        return call(operator.getitem, splitters, owner) if 0 < owner < plan.owners else None

    parts = Shuffle(graph, bound, plan.sweeps).deliver(plan.route, payloads, merge)
    return bound, [graph.add("own", call(merge, many(own))) for own in parts]


def _answers(
    graph: Graph,
    plan: DistinctPlan,
    labels: da.Array,
    requests: list[Ref[Grouping]],
    bound: Callable[[int], Ref[Any]],
    serve: Server,
) -> da.Array:
    """Return for each label the int64 that its owner serves, or -1 if it is missing."""
    replies = Shuffle(graph, bound, plan.sweeps).fetch(
        plan.route, requests, [serve], INT64.itemsize
    )
    blocks = collected(graph, plan.batches, requests, replies, [()])
    return graph.array(
        "ids", labels.chunks, labels, INT64,
        lambda *at: call(reading.take_rows, *blocks[at], MINUS_ONE.fill),
    )  # fmt: skip


def _lined_up(columns: Sequence[Array]) -> list[da.Array]:
    """Give columns chunks that no later step has to cut, and all but strings one device."""
    rows = snapshot(*columns).budget.limit // key_bytes([INT64, *(x.dtype for x in columns)])
    if not any(are_strings(x.dtype) for x in columns):
        return aligned(*columns, most_rows=max(rows, 1))
    sizes = at_most(next(x for x in columns if isinstance(x, da.Array)), rows)
    cut = [chunked(x, sizes) for x in columns]
    numbers = iter(on_one_device(*(x for x in cut if not are_strings(x.dtype))))
    return [x if are_strings(x.dtype) else next(numbers) for x in cut]


def _paired(*numbered: tuple[da.Array, da.Array]) -> da.Array:
    """Return one code for each pair of ids of two factorized columns."""
    ids = [own for own, _ in numbered]
    # A GPU's workers may have another limit than the host's, and so cut the ids elsewhere.
    ids = [chunked(x, max((x.chunks[0] for x in ids), key=len)) for x in ids]
    graph = Graph("pair-keys", ids)
    counts = [ChunkOffsets(graph, uniques).at(-1) for _, uniques in numbered]
    like = max(ids, key=lambda x: on_gpu(meta_of(x)))
    return graph.array(
        "", like.chunks, like, INT64,
        lambda k: call(eager.paired, graph.block(ids[0], k), graph.block(ids[1], k), *counts),
    )  # fmt: skip
