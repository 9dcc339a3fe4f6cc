"""Group-by reductions of xarray objects, which keep their names. Needs the extra ``xarray``."""

from dindex.xarray._groupby import groupby_reduce

__all__ = ["groupby_reduce"]
