"""The CUDA back end. Kernels run on the current device and stream."""

from dindex._backends.cuda.checks import check
from dindex._backends.cuda.folds import assemble, push, scan, table
from dindex._backends.cuda.moves import cast, expand, find_hot, take

__all__ = ["assemble", "cast", "check", "expand", "find_hot", "push", "scan", "table", "take"]
