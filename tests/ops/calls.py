"""One small valid call of every function, for the rules that all of them share."""

import numpy as np

from dindex._ops.registry import OPS
from tests import oracle
from tests.asserts import assert_close
from tests.ops import ordering

GATHERS = ["gather", "gather_nd", "take_along_axis"]
SCATTERS = ["scatter", "scatter_nd", "scatter_along_axis"]
NAMED_FORMS = ["segment_sum", "segment_prod", "segment_mean", "segment_min", "segment_max"]
ORDERING = ["segment_scan", "segment_quantile", "segment_topk", "segment_argsort"]

X = np.array([[1, 2], [3, 4], [5, 6], [7, 9], [2, 1], [8, 3]], "float32")
INDICES = np.array([5, 0, 2, 2, 4, 1])
PAIRS = np.stack([INDICES, INDICES % 2], axis=1)
IDS = np.array([0, 0, 1, 1, 1, 3])
LENGTHS = np.array([2, 0, 1, 2, 1, 0])

SEGMENTED = {"data": X, "ids": IDS, "num_segments": 4}
BAGS = {"table": X, "indices": INDICES, "ids": IDS, "num_segments": 4, "weights": X[:, 0].copy()}
CALLS = {
    "gather": {"x": X, "indices": INDICES},
    "gather_nd": {"x": X, "indices": PAIRS},
    "take_along_axis": {"x": X, "indices": PAIRS, "axis": 0},
    "scatter": {"x": X, "indices": INDICES, "updates": -X},
    "scatter_nd": {"x": X, "indices": PAIRS, "updates": -X[:, 0], "reduce": "sum"},
    "scatter_along_axis": {"x": X, "indices": PAIRS, "updates": -X, "axis": 0},
    "sequence_mask": {"lengths": LENGTHS, "maxlen": 3},
    "one_hot": {"indices": IDS, "depth": 4},
    "one_hot_to_index": {"x": np.eye(4, dtype="float32")[IDS]},
    "validate_segment_ids": {"ids": IDS, "num_segments": 4, "sorted": True},
    "segment_ranges": {"ids": IDS, "num_segments": 4},
    "segment_reduce": SEGMENTED | {"reduce": "mean", "weights": X[:, 0].copy()},
    **{f"segment_{reduce}": SEGMENTED for reduce in ("sum", "prod", "mean", "min", "max")},
    "segment_softmax": SEGMENTED,
    "segment_cumsum": {"data": X, "ids": IDS},
    "segment_scan": SEGMENTED,
    "segment_quantile": SEGMENTED | {"q": 0.25},
    "segment_topk": SEGMENTED | {"k": 2},
    "segment_argsort": SEGMENTED | {"data": X[:, 1].copy()},
    "embedding_bag": BAGS,
    "gather_dot": {"a": X, "i": INDICES, "b": -X[:4], "j": IDS},
    "factorize": {"labels": INDICES * 1000},
    "index_of": {"labels": INDICES * 1000, "vocabulary": np.array([4, 0, 5, 1, 3, 2]) * 1000},
    "pad": {"values": X, "lengths": LENGTHS, "maxlen": 3},
    "unpad": {"padded": X, "lengths": LENGTHS},
    "reverse_sequence": {"x": X, "lengths": LENGTHS},
    "grad.gather": {"g": X, "indices": INDICES, "x_shape": X.shape},
    "grad.segment_reduce": {"g": X[:4], **SEGMENTED, "reduce": "max"},
    "grad.segment_softmax": {"g": -X, "result": X / 16, "ids": IDS, "num_segments": 4},
    "grad.embedding_bag": {"g": X[:4], **BAGS},
}
INTEGER_ARGUMENTS = {"indices", "ids", "lengths", "i", "j"}


def function(name):
    return OPS[name].function


def arrays_of(name):
    return [key for key, value in CALLS[name].items() if isinstance(value, np.ndarray)]


def calls_with(parameter):
    return [name for name in CALLS if any(p.name == parameter for p in OPS[name].parameters)]


def arguments(name, move, only=None):
    """The call's arguments, with ``move`` applied to every array or to those named."""
    keys = arrays_of(name) if only is None else only
    return CALLS[name] | {key: move(CALLS[name][key]) for key in keys}


def results(result):
    """A call's arrays as a tuple, whether it gives none, one or two."""
    return () if result is None else result if isinstance(result, tuple) else (result,)


def answer(name, arguments):
    """What the oracle gives. Only gathers, scatters and one-hot rows have modes to tell apart."""
    ignored = {"reproducible"}
    if name not in (*GATHERS, *SCATTERS, "grad.gather", "one_hot_to_index"):
        ignored.add("mode")
    given = {key: value for key, value in arguments.items() if key not in ignored}
    if name in NAMED_FORMS:
        return oracle.segment_reduce(**given, reduce=name.removeprefix("segment_"))
    return getattr(ordering if name in ORDERING else oracle, name.replace(".", "_"))(**given)


def expected_of(name):
    return None if name == "validate_segment_ids" else answer(name, CALLS[name])


def assert_as_in_numpy(name, result):
    expected = results(expected_of(name))
    for actual, wanted in zip(results(result), expected, strict=True):
        assert_close(actual, wanted)
