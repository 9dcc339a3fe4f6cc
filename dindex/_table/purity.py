"""Guard a table, whose rows change, where Dask builds graphs as if all functions were pure.

Dask names a task by a hash of its function and arguments, and reuses the result under that name, so
no two hashes that cover a table may be equal. It also tries functions out on made-up blocks.
"""

from __future__ import annotations

import inspect
import uuid
from functools import cache

#: The functions of Dask and xarray that call a user's function on made-up blocks.
_TRIALS = frozenset({"apply_infer_dtype", "compute_meta", "emulate", "infer_template"})
_LIBRARIES = "dask.", "xarray."


def nonce() -> str:
    """Return a value for a table's pickle that differs between any two hashes of it.

    Dask hashes a closure or an object by pickling it several times, and its expressions raise if
    the pickles differ. So the value is kept in the frame of the ``tokenize`` call, if there is one.
    """
    from dask.tokenize import tokenize

    fresh, frame = uuid.uuid4().hex, inspect.currentframe()
    while frame is not None and frame.f_code is not tokenize.__code__:
        frame = frame.f_back
    return fresh if frame is None else frame.f_locals.setdefault("dindex_nonce", fresh)


@cache
def register_futures_of(kind: type) -> None:
    """Have Dask hash the future of a scattered table, and no other, as it would the table."""
    from dask.tokenize import normalize_token
    from distributed import Future

    others = normalize_token.dispatch(Future)
    normalize_token.register(Future, lambda x: nonce() if x.type is kind else others(x))


def in_trial_call() -> bool:
    """Return whether Dask is calling the user's function only to infer its result's type."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in _TRIALS and frame.f_globals["__name__"].startswith(_LIBRARIES):
            return True
        frame = frame.f_back
    return False
