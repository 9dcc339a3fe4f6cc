"""A row of the table of reducers that no back end could compute is refused."""

from dataclasses import replace

import pytest

from dindex._core.reducers import (
    COUNT,
    LEAST,
    MOST,
    SUM,
    ByOrder,
    Fold,
    Reducer,
    require_computable,
)
from dindex._core.terms import Term


@pytest.mark.parametrize(
    ("reducer", "fault"),
    [
        (Reducer((), None), "either states or by_order"),
        (Reducer((SUM,), Fold.PLAIN, by_order=ByOrder.MEDIAN), "either states or by_order"),
        (Reducer((LEAST, MOST), Fold.PLAIN), "one state"),
        (Reducer((SUM, COUNT), Fold.PLAIN), "one state"),
        (Reducer((replace(SUM, term=Term.NONZERO),), Fold.PLAIN), "one state"),
    ],
)
def test_a_reducer_that_cannot_be_computed_is_refused(reducer, fault):
    with pytest.raises(TypeError, match=f"'new'.*{fault}"):
        require_computable({"new": reducer})
