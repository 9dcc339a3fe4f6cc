"""The direct path: the calls of a training step, as programs on the tensors' pointers.

Each op's module has a function with the op's signature, which takes its most common calls: those on
contiguous tensors, along the first axis. It returns ``None`` for any other call and for any bad
argument, and the op's operator then runs it or names the fault. So a call gives the same result on
either path. Beside that function are its planner and its backward. The modules ``call``, ``node``
and ``segments`` are what the ops share.
"""

from collections.abc import Callable

from torch import Tensor

from dindex.torch._direct.bag import embedding_bag
from dindex.torch._direct.dot import gather_dot
from dindex.torch._direct.gather import gather
from dindex.torch._direct.reduce import segment_reduce
from dindex.torch._direct.softmax import segment_softmax

DIRECT: dict[str, Callable[..., Tensor | None]] = {
    "embedding_bag": embedding_bag,
    "gather": gather,
    "gather_dot": gather_dot,
    "segment_reduce": segment_reduce,
    "segment_softmax": segment_softmax,
}
