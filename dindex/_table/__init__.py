"""A table that trains. It keeps out of Dask's graphs, which would hold every batch for ever.

``table`` checks a call and hands it to ``local`` or to ``sharded``. A sharded table has an
``actor`` on each worker. A caller reaches their rows directly (``mapped``) or by ``messages``.
Every path changes rows through ``changes``.
"""

from dindex._core.errors import TableLostError
from dindex._table.table import Table

__all__ = ["Table", "TableLostError"]
