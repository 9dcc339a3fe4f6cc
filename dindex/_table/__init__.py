"""A table that trains. It keeps out of Dask's graphs, which would hold every batch for ever.

``table`` checks a call and hands it to ``local``, or to ``sharded``, which reaches a ``actor`` on
each worker through ``peers``. Either way the rows are in a ``shard``.
"""

from dindex._core.errors import TableLostError
from dindex._table.table import Table

__all__ = ["Table", "TableLostError"]
