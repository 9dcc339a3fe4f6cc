"""Guard a table, whose rows change, where Dask builds graphs as if all functions were pure.

Dask names a task by a hash of its function and arguments, and reuses the result under that name, so
no two hashes that cover a table may be equal.
"""

from __future__ import annotations

import uuid
from functools import cache

from dindex._core import dask_compat


def nonce() -> str:
    """Return a value for a table's pickle that differs between any two hashes of it.

    Dask hashes a closure or an object by pickling it several times, and its expressions raise if
    the pickles differ. So the value is kept in the frame of the ``tokenize`` call, if there is one.
    """
    fresh, scope = uuid.uuid4().hex, dask_compat.tokenize_scope()
    return fresh if scope is None else scope.setdefault("dindex_nonce", fresh)


@cache
def register_futures_of(kind: type) -> None:
    """Have Dask hash the future of a scattered table, and no other, as it would the table."""
    from dask.tokenize import normalize_token
    from distributed import Future

    others = normalize_token.dispatch(Future)
    normalize_token.register(Future, lambda x: nonce() if x.type is kind else others(x))
