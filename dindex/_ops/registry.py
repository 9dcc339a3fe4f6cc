"""Every public operation as data: its inputs, options and results.

The command line is built from this table, and the tests hold it to the functions' signatures.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

from dindex._ops import (
    bags,
    gathers,
    gradients,
    keys,
    masks,
    order,
    ragged,
    reductions,
    scatters,
    segments,
)
from dindex._ops.index import SEGMENT_MODES
from dindex._spec.reducers import ReducerName

#: The default of a parameter that has none.
REQUIRED = inspect.Parameter.empty

#: A "size" is the length of an axis, a "value" is a number of any type or several, a "buffer" is
#: an array to write to, and a tuple lists the choices.
Kind: TypeAlias = (
    Literal["flag", "integer", "float", "size", "value", "dtype", "buffer"] | tuple[str, ...]
)


@dataclass(frozen=True)
class Input:
    """An array that an operation reads."""

    name: str
    help: str
    default: object = REQUIRED
    keyword_only: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


@dataclass(frozen=True)
class More:
    """Any number of further arrays like the one before, as ``*more``."""

    name: str
    help: str
    default: object = REQUIRED
    required: bool = False


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    help: str
    default: object = REQUIRED
    #: It changes where the results go or how many there are, which a job or an operator fixes.
    call_only: bool = False

    @property
    def required(self) -> bool:
        return self.default is REQUIRED


@dataclass(frozen=True)
class Op:
    #: As it is written after ``dindex.``.
    name: str
    function: Callable[..., Any]
    #: In the order of the signature.
    parameters: tuple[Input | More | Option, ...]
    results: tuple[str, ...] = ("result",)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n\n")[0]

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(p for p in self.parameters if isinstance(p, Input))

    @property
    def options(self) -> tuple[Option, ...]:
        return tuple(p for p in self.parameters if isinstance(p, Option))

    @property
    def size(self) -> str | None:
        """The option that sets the length of an axis of the result, or of a table behind it."""
        return next((p.name for p in self.options if p.kind == "size" and self.results), None)


_G = Input("g", "The gradient of the operation's result.")
_OUT = Option("out", "buffer", "The array that takes the result.", None, call_only=True)
_DTYPE = Option("dtype", "dtype", "Any numeric dtype.")
_MAXLEN = Option("maxlen", "size", "The length of a row: by default the greatest length.", None)

# Reading and writing by index

_TABLE = Input("x", "The table, of any dtype of a fixed size.")
_TARGET = Input("x", "The array to start from.")
_INDICES = Input("indices", "Integers, of any shape.")
_POINTS = Input(
    "indices", "Integers. The last axis holds a point: its coordinates on the leading axes of x."
)
_LINES = Input("indices", "Integers with as many axes as x. The two broadcast on the other axes.")
_UPDATES = Input("updates", "Values that broadcast to the shape of the matching gather.")
_AXIS = Option("axis", "integer", "The axis to index.", 0)
_LAST_AXIS = replace(_AXIS, default=-1)
_BATCH_DIMS = Option(
    "batch_dims",
    "integer",
    "The number of leading axes that x and indices share: each batch has its own table.",
    0,
)
_READ_MODE = Option(
    "mode",
    get_args(gathers.ReadMode),
    "What an index out of range does: raise an error, give the fill value, or clip or wrap as in "
    "numpy.take.",
    "raise",
)
_DROP_MODE = Option(
    "mode",
    SEGMENT_MODES,
    "What an index or id out of range does: raise an error, or be skipped.",
    "raise",
)
_WRAP_NEGATIVE = Option(
    "wrap_negative", "flag", "Whether a negative index counts from the end, or is bad.", True
)
_READ = (
    _READ_MODE,
    Option("fill_value", "value", 'Required by the mode "fill".', None),
    _OUT,
    _WRAP_NEGATIVE,
)
_WRITE = (
    Option(
        "reduce",
        get_args(scatters.Combine),
        'How the values that meet in one place combine, that of x among them. With "set" the last '
        "one wins. The mean of integers rounds down.",
        "set",
    ),
    _DROP_MODE,
    _OUT,
    _WRAP_NEGATIVE,
)

# Segments

_DATA = Input("data", "Bool, integers, floats or complex numbers.")
_ORDERED = Input("data", "Real numbers or dates.")
_LABELS = Input("labels", "Integers, bools, floats, dates or strings, of any shape.")
_IDS = Input("ids", "Each row's segment. Ids with several axes label as many axes of the data.")
_COUNT = Option("num_segments", "size", "By default the greatest id plus one.", None)
_ID_AXIS = Option("axis", "integer", "The first axis of data that ids labels.", 0)
_SORTED = Option(
    "sorted", "flag", "A promise that the ids never fall, which is checked and buys speed.", False
)
_REDUCE = Option(
    "reduce",
    get_args(ReducerName),
    'The reducer. "sqrt_n" is the sum over the square root of the count.',
)
_EMPTY = Option(
    "fill_value", "value", "The answer for an empty segment, in place of the reducer's own.", None
)
_REPRODUCIBLE = Option(
    "reproducible",
    "flag",
    "Give a sum, mean or sqrt_n the same bits for any order of the rows, any chunks, and on CPU "
    "and GPU.",
    False,
)
_CHUNKS = Option("chunks", "value", "The chunks of the result along its axis of segments.", None)
_LABELLED = (_ID_AXIS, _SORTED, _DROP_MODE)
_SKIPNA = Option("skipna", "flag", "Leave out NaN, which otherwise spreads to its segment.", False)
_DDOF = Option("ddof", "integer", "For var and std: the divisor is the count less this.", 0)
_SPARSE = Option(
    "sparse",
    "flag",
    "Give the rows that were read, and the gradient of each.",
    False,
    call_only=True,
)
_VALUES = (
    _EMPTY,
    Option("dtype", "dtype", "The dtype that the data is read as, and that the result has.", None),
    _SKIPNA,
)
_NAMED_FORM = (_DATA, _IDS, _COUNT, *_LABELLED, *_VALUES, _REPRODUCIBLE, _CHUNKS, _OUT)
_BAGS = (
    Input("table", "The rows to pick from."),
    Input("indices", "Each entry's row of the table, from 0 on."),
    Input("ids", "Each entry's bag. Without them, each row of indices is a bag.", None),
    _COUNT,
    Option(
        "reduce",
        get_args(bags.BagReducer),
        "The reducer. A mean divides by the number of entries, not by their weights.",
        "sum",
    ),
    Input("weights", "A factor for each entry, or for each of its heads.", None, keyword_only=True),
    _SORTED,
    _DROP_MODE,
)

_OPS = (
    Op("gather", gathers.gather, (_TABLE, _INDICES, _AXIS, _BATCH_DIMS, *_READ)),
    Op("gather_nd", gathers.gather_nd, (_TABLE, _POINTS, _BATCH_DIMS, *_READ)),
    Op("take_along_axis", gathers.take_along_axis, (_TABLE, _LINES, _LAST_AXIS, *_READ)),
    Op("scatter", scatters.scatter, (_TARGET, _INDICES, _UPDATES, _AXIS, *_WRITE)),
    Op("scatter_nd", scatters.scatter_nd, (_TARGET, _POINTS, _UPDATES, *_WRITE)),
    Op(
        "scatter_along_axis",
        scatters.scatter_along_axis,
        (_TARGET, _LINES, _UPDATES, _LAST_AXIS, *_WRITE),
    ),
    Op(
        "sequence_mask",
        masks.sequence_mask,
        (
            Input("lengths", "Integers. One past maxlen is cut, and a negative one counts as 0."),
            _MAXLEN,
            replace(_DTYPE, default=bool),
        ),
    ),
    Op(
        "one_hot",
        masks.one_hot,
        (
            Input("indices", "Integers from 0 to depth - 1, of any shape."),
            Option("depth", "size", "The length of a row."),
            Option("on_value", "value", "By default 1.", None),
            Option("off_value", "value", "By default 0.", None),
            Option(
                "smoothing",
                "float",
                "The share of each row's 1 that is spread evenly over the whole row. It needs a "
                "float dtype, and excludes on and off values.",
                0.0,
            ),
            replace(_LAST_AXIS, help="Where the new axis goes."),
            replace(_DTYPE, default="float32"),
            Option(
                "mode",
                ("raise", "fill"),
                "What an index out of range does: raise an error, or give a row that is all off.",
                "raise",
            ),
        ),
    ),
    Op(
        "one_hot_to_index",
        masks.one_hot_to_index,
        (
            Input("x", "One-hot rows of real numbers."),
            replace(_LAST_AXIS, help="The axis that the rows lie along."),
            Option(
                "mode",
                ("raise", "fill", "argmax"),
                "What a row with no or several non-zeros does: raise an error, or give the fill "
                'value. With "argmax" every row gives the position of its first largest value.',
                "raise",
            ),
            Option("fill_value", "integer", 'For the mode "fill".', -1),
        ),
    ),
    Op(
        "validate_segment_ids",
        segments.validate_segment_ids,
        (
            _IDS,
            replace(_COUNT, help="Ids must be less than this. By default they have no limit."),
            replace(_SORTED, help="Also check that no id is less than the one before it."),
        ),
        results=(),
    ),
    Op(
        "segment_ranges",
        segments.segment_ranges,
        (_IDS, _COUNT, _SORTED, _DROP_MODE),
        results=("starts", "lengths"),
    ),
    Op(
        "segment_reduce",
        reductions.segment_reduce,
        (
            _DATA,
            _IDS,
            _COUNT,
            _REDUCE,
            *_LABELLED,
            *_VALUES,
            _DDOF,
            _REPRODUCIBLE,
            _CHUNKS,
            _OUT,
            Input(
                "weights",
                "For sum, mean, var and std: how often each row counts.",
                None,
                keyword_only=True,
            ),
        ),
    ),
    Op("segment_sum", reductions.segment_sum, _NAMED_FORM),
    Op("segment_prod", reductions.segment_prod, _NAMED_FORM),
    Op("segment_mean", reductions.segment_mean, _NAMED_FORM),
    Op("segment_min", reductions.segment_min, _NAMED_FORM),
    Op("segment_max", reductions.segment_max, _NAMED_FORM),
    Op(
        "segment_softmax",
        segments.segment_softmax,
        (Input("data", "Real scores. A dropped row gives 0."), _IDS, _COUNT, *_LABELLED),
    ),
    Op(
        "segment_cumsum",
        segments.segment_cumsum,
        (_DATA, Input("ids", "Each row's segment, sorted."), _ID_AXIS),
    ),
    Op(
        "segment_scan",
        segments.segment_scan,
        (
            Input("data", "Numbers or dates. A dropped row gives 0, or NaT."),
            _IDS,
            _COUNT,
            Option("reduce", get_args(segments.ScanReducer), "The reducer.", "sum"),
            *_LABELLED,
            _SKIPNA,
            Option("reverse", "flag", "Start from the end of each segment.", False),
        ),
    ),
    Op(
        "segment_quantile",
        order.segment_quantile,
        (
            Input("data", "Real numbers."),
            _IDS,
            _COUNT,
            Option("q", "value", "A number from 0 to 1, or several, which add a first axis."),
            *_LABELLED,
            _SKIPNA,
            _EMPTY,
            _CHUNKS,
        ),
    ),
    Op(
        "segment_topk",
        order.segment_topk,
        (
            _ORDERED,
            _IDS,
            _COUNT,
            Option("k", "integer", "How many values to take from each segment."),
            Option("largest", "flag", "Whether the largest are taken, or the least.", True),
            *_LABELLED,
            replace(_SKIPNA, help="Leave out NaN, which otherwise is the largest value."),
            replace(_EMPTY, help="The value of a spare place, whose position is -1."),
            _CHUNKS,
        ),
        results=("values", "positions"),
    ),
    Op(
        "segment_argsort",
        order.segment_argsort,
        (
            replace(_ORDERED, help="Real numbers or dates, with one axis."),
            replace(_IDS, help="Each row's segment."),
            _COUNT,
            Option("descending", "flag", "Put each segment's largest value first.", False),
            _SORTED,
            _DROP_MODE,
        ),
    ),
    Op("embedding_bag", bags.embedding_bag, (*_BAGS, _EMPTY, _REPRODUCIBLE, _CHUNKS, _OUT)),
    Op(
        "gather_dot",
        bags.gather_dot,
        (
            Input("a", "The table of the left rows."),
            Input("i", "Each pair's row of a, from 0 on."),
            Input("b", "The table of the right rows."),
            Input("j", "Each pair's row of b, of the shape of i."),
            replace(_DROP_MODE, help="What an index out of range does: raise an error, or give 0."),
        ),
    ),
    Op(
        "factorize",
        keys.factorize,
        (_LABELS, More("more", "Further labels of that shape. A key is then their combination.")),
        results=("ids", "uniques"),
    ),
    Op(
        "index_of",
        keys.index_of,
        (
            _LABELS,
            Input("vocabulary", "Distinct values along one axis, in any order."),
            Option(
                "mode",
                ("raise", "fill"),
                "What an unknown or missing label does: raise an error, or give the fill value.",
                "raise",
            ),
            Option("fill_value", "integer", 'For the mode "fill".', -1),
        ),
    ),
    Op(
        "pad",
        ragged.pad,
        (
            Input("values", "The rows of all sequences, end to end."),
            Input("lengths", "The rows in each sequence. They must add up to those of values."),
            _MAXLEN,
            Option("fill_value", "value", "The padding.", 0),
            Option("keep", get_args(ragged.Keep), "The rows that a long sequence keeps.", "first"),
        ),
    ),
    Op(
        "unpad",
        ragged.unpad,
        (
            Input("padded", "A batch, with the sequences along its second axis."),
            Input("lengths", "The rows to keep of each sequence."),
        ),
    ),
    Op(
        "reverse_sequence",
        ragged.reverse_sequence,
        (
            Input("x", "A batch of sequences."),
            Input("lengths", "The rows to reverse in each sequence."),
            Option("seq_axis", "integer", "The axis that the sequences lie along.", 1),
            Option("batch_axis", "integer", "The axis that lengths runs along.", 0),
        ),
    ),
    Op(
        "grad.gather",
        gradients.gather,
        (
            _G,
            _INDICES,
            Option("x_shape", "value", "The shape of x."),
            _AXIS,
            _BATCH_DIMS,
            _READ_MODE,
            _REPRODUCIBLE,
            _SPARSE,
        ),
    ),
    Op(
        "grad.segment_reduce",
        gradients.segment_reduce,
        (
            _G,
            _DATA,
            _IDS,
            _COUNT,
            replace(_REDUCE, kind=get_args(gradients.Differentiable)),
            *_LABELLED,
            Option(
                "ties",
                ("split", "all"),
                "Whether rows that tie for a minimum or maximum share g, or each take all of it.",
                "split",
            ),
            _DDOF,
            _SKIPNA,
        ),
    ),
    Op(
        "grad.segment_softmax",
        gradients.segment_softmax,
        (_G, Input("result", "The softmax's result."), _IDS, _COUNT, *_LABELLED),
    ),
    Op(
        "grad.embedding_bag",
        gradients.embedding_bag,
        (
            _G,
            *_BAGS,
            _SPARSE,
            Option("wrt", get_args(gradients.BagInput), "The input to differentiate by.", "table"),
        ),
    ),
)
OPS = {op.name: op for op in _OPS}
