"""Calls of any size with seeded values, each with the oracle's answer.

Indices and ids run out of range wherever the call's mode lets them.
"""

from typing import NamedTuple

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close
from tests.ops.calls import GATHERS, NAMED_FORMS, SCATTERS, answer, function, results

TABLE_ROWS, SEGMENTS = 7, 5
COMBINERS = ["set", "sum", "prod", "min", "max", "mean"]
BAG_REDUCERS = ["sum", "mean", "sqrt_n", "min", "max"]


def draw_arguments(name, seed, rows, width):
    rng = np.random.default_rng(seed)

    def floats(*shape):
        """With ties, and so near ±1 that a long product keeps its size."""
        return np.float32(rng.choice([-1, 1], shape) * (1 + rng.integers(-8, 9, shape) / 256))

    def wild(n, *shape):
        """Half of them are one hot value."""
        return np.where(rng.random(shape) < 0.5, seed % n, rng.integers(-2, n + 2, shape))

    data, table, g = floats(rows, width), floats(TABLE_ROWS, width), floats(SEGMENTS, width)
    indices, lengths = wild(TABLE_ROWS, rows), rng.integers(0, width + 1, rows)
    points = np.stack([indices, wild(width, rows)], axis=1)
    lines = {"x": table, "indices": wild(TABLE_ROWS, rows, width), "axis": 0}
    ids = {"ids": wild(SEGMENTS, rows), "num_segments": SEGMENTS}
    bags = {"table": table, "indices": indices, **ids, "weights": floats(rows)}
    return {
        "gather": {"x": table, "indices": indices},
        "gather_nd": {"x": table, "indices": points},
        "take_along_axis": lines,
        "scatter": {"x": table, "indices": indices, "updates": data},
        "scatter_nd": {"x": table, "indices": points, "updates": floats(rows)},
        "scatter_along_axis": lines | {"updates": data},
        "sequence_mask": {"lengths": indices, "maxlen": width},
        "one_hot": {"indices": indices, "depth": TABLE_ROWS},
        "one_hot_to_index": {"x": data.clip(1) - 1},
        "segment_ranges": ids,
        **dict.fromkeys(["segment_reduce", *NAMED_FORMS, "segment_softmax"], {"data": data} | ids),
        "segment_cumsum": {"data": data, "ids": np.sort(ids["ids"].clip(0))},
        "segment_scan": {"data": data} | ids,
        "segment_quantile": {"data": data, "q": [0.5, 0.9]} | ids,
        "segment_topk": {"data": data, "k": 3} | ids,
        "segment_argsort": {"data": floats(rows)} | ids,
        "embedding_bag": bags,
        "gather_dot": {"a": table, "i": indices, "b": g, "j": ids["ids"]},
        "factorize": {"labels": indices},
        "index_of": {"labels": indices % TABLE_ROWS, "vocabulary": rng.permutation(TABLE_ROWS)},
        "pad": {"values": data, "lengths": np.bincount(lengths, minlength=width + 1), "maxlen": 3},
        "unpad": {"padded": data, "lengths": lengths},
        "reverse_sequence": {"x": data, "lengths": lengths},
        "grad.gather": {"g": data, "indices": indices, "x_shape": table.shape},
        "grad.segment_reduce": {"g": g, "data": data} | ids,
        "grad.segment_softmax": {"g": data, "result": abs(data[::-1]) / rows} | ids,
        "grad.embedding_bag": {"g": g} | bags,
    }[name]


class Case(NamedTuple):
    name: str
    options: dict

    @property
    def function(self):
        return function(self.name)

    def arguments(self, seed=0, rows=13, width=3):
        return draw_arguments(self.name, seed, rows, width) | self.options

    def check(self, result, arguments):
        """``result`` is the answer for these NumPy arguments."""
        expected = answer(self.name, arguments)
        for actual, wanted in zip(results(result), results(expected), strict=True):
            assert_close(actual, wanted, tolerance=1e-3)

    def __str__(self):
        return "-".join([self.name, *(f"{key}={value}" for key, value in self.options.items())])


def case(name, **options):
    return Case(name, options)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def moved(arguments, move):
    return {k: move(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


def ids_of(offsets, rows):
    """Each row's segment. Those before the first offset and after the last are out of range."""
    return np.searchsorted(offsets, np.arange(rows), side="right") - 1


def with_segments(arguments, segments):
    """``arguments`` with a ``Segments``, which knows its own number."""
    assert isinstance(segments, dx.Segments)
    return {k: v for k, v in arguments.items() if k != "num_segments"} | {"ids": segments}


CUMSUM = case("segment_cumsum")
SEGMENTED = [
    case("segment_ranges", mode="drop"),
    *(case("segment_reduce", reduce=reduce, mode="drop") for reduce in oracle.REDUCERS),
    case("segment_reduce", reduce="var", ddof=1, skipna=True, fill_value=7, mode="drop"),
    case("segment_sum", reproducible=True, mode="drop"),
    *(case(name, mode="drop") for name in [*NAMED_FORMS, "segment_softmax"]),
    *(case("grad.segment_reduce", reduce=r, mode="drop") for r in [*BAG_REDUCERS, "prod"]),
    *(case(name, mode="drop") for name in ("segment_quantile", "segment_topk")),
    case("grad.segment_softmax", mode="drop"),
    case("grad.segment_reduce", reduce="max", ties="all", mode="drop"),
    *(
        case(name, mode="drop", **options)
        for name in ("embedding_bag", "grad.embedding_bag")
        for options in [{"weights": None}, *({"reduce": reduce} for reduce in BAG_REDUCERS)]
    ),
]
INDEXED = [
    *(case(name, mode="fill", fill_value=-3) for name in GATHERS),
    *(case(name, mode=mode) for name in GATHERS for mode in ("clip", "wrap")),
    *(case(name, reduce=reduce, mode="drop") for name in SCATTERS for reduce in COMBINERS),
    *(case("grad.gather", mode=mode) for mode in ("fill", "clip", "wrap")),
    case("grad.gather", mode="fill", reproducible=True),
    case("gather_dot", mode="drop"),
    case("sequence_mask"),
    case("one_hot", mode="fill"),
    *(case("one_hot_to_index", mode=mode) for mode in ("fill", "argmax")),
]
# These can meet a bad value in any mode, or give a result whose shape depends on values.
REPORTING = [CUMSUM, *map(case, ["factorize", "index_of", "pad", "unpad", "reverse_sequence"])]
# On a GPU these call a library's sort, which a CUDA graph cannot hold.
SORTING = [case(name, mode="drop") for name in ("segment_scan", "segment_argsort")]
EVERY_CASE = [*INDEXED, *SEGMENTED, *SORTING, *REPORTING]
ONE_OF_EACH = list({each.name: each for each in reversed(EVERY_CASE)}.values())
