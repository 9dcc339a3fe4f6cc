"""The reducers that one call asks for, each with its own options, and xarray's kinds of reducer."""

import inspect
import operator
from typing import Any, NamedTuple

from dindex._core import dtypes
from dindex._core.reducers import REDUCERS, ByOrder, Finish, Grad, reducers_with
from dindex._ops.options import choice, integer
from dindex._ops.order.api import segment_quantile
from dindex._ops.reduce.api import segment_reduce
from dindex._ops.reduce.reductions import options_of_each

#: These give one of the group's values.
PICKING = reducers_with(operator.attrgetter("picks"))
#: These give a value between the group's least and greatest, so they suit dates too.
INTERPOLATING = (
    *reducers_with(lambda r: r.finish is Finish.MEAN or r.by_order is ByOrder.MEDIAN),
    "quantile",
)
#: These take ``min_count``.
ACCUMULATING = reducers_with(lambda r: r.reads is dtypes.summed)
#: These count values of any type.
COUNTING = reducers_with(lambda r: r.takes_dates and not (r.picks or r.finish is Finish.POSITION))
#: For these, NaN is true and is never skipped.
LOGICAL = reducers_with(lambda r: r.finish is Finish.TRUTH)
#: The answers of these depend on the order in which the elements are numbered.
POSITIONAL = reducers_with(lambda r: r.finish is Finish.POSITION or r.grad is Grad.POSITION)

_DERIVED_OPTIONS = {"axis", "mode", "num_segments", "out", "sorted"}
_OF_REDUCE, _OF_QUANTILE = (
    inspect.signature(function).parameters.keys() for function in (segment_reduce, segment_quantile)
)


class Request(NamedTuple):
    """One reducer, with the options of its dindex call."""

    name: str
    #: This always has ``skipna``.
    options: dict[str, Any]
    is_weighted: bool = False
    min_count: int | None = None
    #: As in xarray, ``min_count`` applies to integers only if the caller passes ``skipna=True``.
    counts_integers: bool = False


def parse_requests(
    names: tuple[str, ...], skipna: bool | None, min_count: Any, options: dict[str, Any]
) -> list[Request]:
    """Return a request for each reducer. An option goes to the reducers that take it."""
    for name in names:
        choice(name, "reduce", [*REDUCERS, "quantile"])
    if derived := options.keys() & _DERIVED_OPTIONS:
        raise TypeError(f"groupby_reduce takes no {min(derived)}, which follows from obj and by")
    given = {"reduce": names, "out": None, "weights": None, "reproducible": False} | options
    for option in "fill_value", "dtype":
        value = options.get(option)
        given[option] = value if isinstance(value, tuple) else (value,) * len(names)
    each, requests = options_of_each(given), []
    if min_count is not None:
        min_count = _check_min_count(min_count, names)
    skips = skipna is None or bool(skipna)
    shared = {option: value for option, value in options.items() if option not in each[0]}
    accepted = {option for name in names for option in _parameters(name)}
    for name, own in zip(names, each, strict=True):
        # An option that no reducer takes is passed on, for the dindex call to refuse.
        chosen = {k: v for k, v in shared.items() if k in _parameters(name) or k not in accepted}
        chosen |= {k: own[k] for k in ("fill_value", "dtype") if own[k] is not None}
        chosen |= {"reproducible": True} if own["reproducible"] else {}
        chosen["skipna"] = skips and name not in LOGICAL
        least = min_count if skips and name in ACCUMULATING else None
        requests.append(Request(name, chosen, own["weights"] is not None, least, bool(skipna)))
    return requests


def _parameters(name: str) -> Any:
    return _OF_QUANTILE if name == "quantile" else _OF_REDUCE


def _check_min_count(min_count: Any, names: tuple[str, ...]) -> int:
    if not {*names} & {*ACCUMULATING}:
        raise TypeError(f"min_count is for {' and '.join(ACCUMULATING)}, not for {names[0]}")
    if (least := integer(min_count, "min_count")) < 0:
        raise ValueError(f"min_count must be 0 or more, not {least}")
    return least
