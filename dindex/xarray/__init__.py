"""Group-by reductions and indexing of xarray objects. This needs the extra ``xarray``."""

from dindex.xarray._groupby import groupby_reduce
from dindex.xarray._indexing import isel, sel

__all__ = ["groupby_reduce", "isel", "sel"]
