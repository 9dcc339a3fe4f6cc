"""The CPU back end: Numba loops, cached on disk, that release the GIL. Dask owns the threads."""

from dindex._backends.cpu.digits import assemble
from dindex._backends.cpu.folds import push, scan, table
from dindex._backends.cpu.moves import cast, check, expand, find_hot, take

__all__ = ["assemble", "cast", "check", "expand", "find_hot", "push", "scan", "table", "take"]
