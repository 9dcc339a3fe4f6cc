"""No task holds more than three times ``max-task-bytes``, for every op of the registry."""

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from benchmarks.harness import memory
from dindex._ops.registry import OPS
from tests.ops.calls import NAMED_FORMS, results

LIMIT = 2**19
ONE_STAGE = 10**6


def even(rng, size, count):
    return rng.integers(0, size, count)


def zipf(rng, size, count):
    """Row k is named in proportion to 1 / (k + 1), as in a table that is sorted by frequency."""
    return (size ** rng.random(count)).astype(int) - 1


def crowded(rng, size, count):
    """Every chunk of ids names many rows, and all of them in the first chunks."""
    return rng.integers(0, size // 8, count)


def cases(dtype, width, draw, chunks):
    """For each op, the arguments of some calls. Arrays are made lazy by ``largest_task``."""
    rng = np.random.default_rng(0)
    n = LIMIT // max(width * np.dtype(dtype).itemsize, 8) // 8 * 8 * chunks
    x = rng.integers(1, 3, (n, width)).astype(dtype)
    ids, other = draw(rng, n, n), draw(rng, n, n)
    points, lines = np.stack([ids, ids % width], 1), draw(rng, n, x.shape)
    lengths, short = np.bincount(ids // 8, minlength=n // 8), ids[: n // 8] % 9
    segments = {"data": x, "ids": ids, "num_segments": n}
    few = segments | {"ids": ids % 50, "num_segments": 50}
    # A value that is sorted counts for 64 bytes, so these few fill as many tasks.
    m = LIMIT // 64 * chunks // width
    apart = {"data": x[:m], "ids": ids[:m] * m // n, "num_segments": m}
    one = apart | {"ids": np.zeros(m, int), "num_segments": 1}
    flat = {"data": x[:m].ravel(), "ids": np.resize(ids, m * width), "num_segments": n}
    by_ids = dx.Segments.from_ids(flat["ids"] // 64, n // 64)
    bags = {"table": x, "indices": ids, "ids": other, "num_segments": n, "weights": x[:, 0]}
    padded = x.reshape(-1, 8, width)

    def each(arguments, reducers):
        return [arguments | {"reduce": reduce} for reduce in reducers.split()]

    return {
        "gather": [
            {"x": x, "indices": ids},
            {"x": x, "indices": rng.permutation(n)},
            {"x": x[:50], "indices": ids % 50},
        ],
        "gather_nd": [{"x": x, "indices": points}],
        "take_along_axis": [
            {"x": x, "indices": lines, "axis": 0},
            {"x": x, "indices": lines % width},
        ],
        "scatter": each({"x": x, "indices": ids, "updates": x}, "set sum mean"),
        "scatter_nd": [{"x": x, "indices": points, "updates": x[:, 0], "reduce": "max"}],
        "scatter_along_axis": [{"x": x, "indices": lines, "updates": x, "axis": 0}],
        "sequence_mask": [{"lengths": ids, "maxlen": width, "dtype": dtype}],
        "one_hot": [{"indices": ids % width, "depth": width, "dtype": dtype}],
        "one_hot_to_index": [{"x": x, "mode": mode} for mode in ("fill", "argmax")],
        "validate_segment_ids": [{"ids": np.sort(ids), "num_segments": n, "sorted": True}],
        "segment_ranges": [{"ids": ids, "num_segments": n}],
        "segment_reduce": [
            *each(segments, "var logsumexp argmax first"),
            *each(few, "var mean last"),
            *each(apart, "nunique"),
            *each(one, "nunique"),
            *each(segments | {"skipna": True}, "last"),
            *each(segments | {"reproducible": True}, "sum"),
            *each(few | {"weights": x[:, 0], "skipna": True}, "mean var"),
            *each(apart | {"weights": x[:m, 0], "skipna": True}, "var"),
            apart | {"reduce": ("count", "mean", "std", "min", "max")},
            few | {"reduce": ("min", "max", "last")},
        ],
        **{name: [segments] for name in NAMED_FORMS},
        "segment_softmax": [segments, few],
        "segment_cumsum": [{"data": x, "ids": np.sort(ids)}],
        "segment_quantile": [apart | {"q": 0.5}, apart | {"q": [0.1, 1]}, one | {"q": [0.1, 1]}],
        "segment_topk": [apart | {"k": 2}, one | {"k": 10}, one | {"k": m}],
        "segment_argsort": [flat, flat | {"ids": flat["ids"] * 0}],
        "segment_scan": [
            flat | {"reverse": True, "mode": "drop"},
            *each(apart | {"num_segments": n, "skipna": True}, "prod last"),
            apart | {"ids": ids[:m] % 50, "num_segments": 50, "reverse": True},
            {"data": x[: 2 * m].reshape(2, -1), "ids": np.zeros(2, int), "num_segments": 1},
        ],
        "embedding_bag": [bags, bags | {"ids": other % 50, "num_segments": 50}],
        "gather_dot": [{"a": x, "i": ids, "b": x, "j": other}],
        "factorize": [
            {"labels": ids * 10**9},
            {"labels": ids.astype("int32")},
            {"labels": ids / 3},
        ],
        "index_of": [{"labels": ids * 10**9, "vocabulary": rng.permutation(n) * 10**9}],
        "pad": [
            {"values": x, "lengths": lengths, "maxlen": 8},
            {"values": flat["data"], "lengths": by_ids, "maxlen": 8, "keep": "last"},
        ],
        "unpad": [{"padded": padded, "lengths": short}],
        "reverse_sequence": [{"x": padded, "lengths": short}],
        "grad.gather": [
            {"g": x, "indices": ids, "x_shape": x.shape, "sparse": sparse}
            for sparse in (False, True)
        ],
        "grad.segment_reduce": [
            *each({"g": x, **segments}, "mean max prod std first logsumexp"),
            *each({"g": x, **segments, "skipna": True}, "mean max last"),
        ],
        "grad.segment_softmax": [{"g": x, "result": x, "ids": ids, "num_segments": n}],
        "grad.embedding_bag": [
            *each({"g": x, **bags}, "mean max"),
            *each({"g": x, **bags, "wrt": "weights"}, "mean max"),
            {"g": x, **bags, "sparse": True},
        ],
    }


def largest_task(name, arguments, chunks):
    """Its peak in units of the limit, and its name."""

    def lazy(x):
        rows = min(-(-len(x) // chunks), LIMIT // x[0].nbytes)
        return da.from_array(x.copy(), (rows, *x.shape[1:])).persist()

    def run():
        dask.persist(*results(OPS[name].function(**given)))

    with dask.config.set({"dindex.max-task-bytes": LIMIT, "scheduler": "synchronous"}):
        given = {k: lazy(x) if isinstance(x, np.ndarray) else x for k, x in arguments.items()}
        # Compiling, and the threads of a cluster in this process, are traced too. They only add.
        for _ in range(5):
            peak, task = memory.largest_task(run)
            if peak <= 3 * LIMIT:
                break
    return peak / LIMIT, task


def test_every_op_has_a_case():
    assert cases("float32", 1024, even, 1).keys() == OPS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize(
    ("dtype", "width", "draw", "chunks", "fan_out"),
    [
        ("uint8", 8, even, 2, None),
        ("float16", 16, crowded, 3, ONE_STAGE),
        ("float32", 16, zipf, 6, 3),
        ("float64", 32, even, 3, None),
    ],
)
def test_a_task_holds_at_most_thrice_the_limit(
    monkeypatch, name, dtype, width, draw, chunks, fan_out
):
    # The loops' scratch has a fixed size, which only so small a limit would notice.
    monkeypatch.setattr("dindex._kernels.cpu.policy.BLOCK_VALUES", 2**12)
    with dask.config.set({"dindex.max-fan-out": fan_out}):
        for k, arguments in enumerate(cases(dtype, width, draw, chunks)[name]):
            peak, task = largest_task(name, arguments, chunks)
            assert peak <= 3, f"call {k}: {task}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("segments", "order"), [(1, "random"), (100, "ascending"), (100, "equal"), (100, "sawtooth")]
)
def test_the_median_of_one_segment_that_is_many_times_the_limit(monkeypatch, segments, order):
    """Alone it is found by counting digits, and beside many empty segments by sorting."""
    monkeypatch.setattr("dindex._kernels.cpu.policy.BLOCK_VALUES", 2**12)
    rising = np.arange(LIMIT, dtype=float)
    x = {
        "random": np.random.default_rng(0).permutation(rising),
        "ascending": rising,
        "equal": rising * 0,
        "sawtooth": rising % (LIMIT // 8),
    }[order]
    arguments = {"data": x, "ids": np.zeros(len(x), "int8"), "num_segments": segments, "q": 0.5}
    peak, task = largest_task("segment_quantile", arguments, 8)
    assert peak <= 3, task
