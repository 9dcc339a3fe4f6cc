"""Collecting tasks under deterministic keys, and turning them into Dask arrays."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from dindex._core.arrays import Array, meta_of, namespace
from dindex._core.dask_compat import NO_STEAL_PREFIX
from dindex._core.dtypes import DType
from dindex._dask.notices import announce
from dindex._dask.plans.base import GraphPlan
from dindex._dask.sizes import Chunks
from dindex._dask.tokens import token
from dindex._eager.context import as_declared, run

#: The block numbers on the axes after the first.
Column: TypeAlias = tuple[int, ...]
#: A task's argument: a plain value, another task's result, or a ``call`` to make in passing.
Node: TypeAlias = Any


def call(function: Callable[..., Any], *args: Node) -> Task:
    """A step that runs inside whichever task uses it."""
    return Task(None, run, function, *args)


def is_known(node: Node) -> bool:
    """Whether it is a plain value."""
    return not isinstance(node, Task | TaskRef)


def call_or_value(function: Callable[..., Any], *args: Node) -> Node:
    """``call``, or at once its value if all arguments are known."""
    return function(*args) if all(map(is_known, args)) else call(function, *args)


def many(nodes: Iterable[Node]) -> List:
    return List(*nodes)


def after(task: Node, node: Node) -> Node:
    """``node``, but only once ``task`` has run."""
    return node if task is None else call(_second, task, node)


def _second(_: object, value: object) -> object:
    return value


def columns_of(x: da.Array) -> list[Column]:
    return list(np.ndindex(x.numblocks[1:]))


class Graph:
    """The tasks of one operation. ``identity`` and ``plan`` are all that they depend on."""

    def __init__(self, name: str, *identity: Any, plan: GraphPlan | None = None) -> None:
        if dask.config.get("array.query-planning", None):
            raise NotImplementedError("dindex cannot run with Dask's array.query-planning set")
        if plan is not None:
            announce(name, plan)
        self.name, self._pinned = name, plan is not None and plan.pinned
        self._token = token(name, identity, repr(plan))
        self._tasks: dict[Any, Any] = {}
        self._inputs: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()

    def block(self, x: da.Array, *index: int) -> Node:
        self._inputs[x.name] = x
        return Task(None, as_declared, TaskRef((x.name, *index)), x.dtype)

    def add(self, step: str, node: Task, shared: Any = None) -> TaskRef:
        """Make a ``call`` a task. Graphs that give the same ``shared`` facts share that task."""
        if shared is not None:
            return self._put((f"{step}-{token(shared)}", 0), node)
        self._counts[step] += 1
        if self._pinned:
            # Under one name, the steps are too many to be taken for the roots of a graph.
            return self._put((self._name("steps"), step, self._counts[step] - 1), node)
        return self._put((self._name(step), self._counts[step] - 1), node)

    def part(self, node: Task) -> TaskRef:
        """A task that takes a little of a large input, and so must run where that is."""
        return self.add("part", node)

    def array(
        self,
        step: str,
        chunks: Chunks,
        like: Array | None,
        dtype: DType,
        block: Callable[..., Node],
    ) -> da.Array:
        """The array whose block at each index is ``block(*index)``, on the device of ``like``."""
        name = self._name(step)
        for index in np.ndindex(*map(len, chunks)):
            node = block(*index)
            self._put((name, *index), node if dtype.isnative else call(as_declared, node, dtype))
        graph = HighLevelGraph.from_collections(
            name, dict(self._tasks), list(self._inputs.values())
        )
        meta = namespace(meta_of(like)).empty((0,) * len(chunks), dtype)
        return da.Array(graph, name, chunks, meta=meta)

    def _name(self, step: str) -> str:
        label = f"{self.name}-{step}".rstrip("-")
        if self._pinned or step == "part":
            # The scheduler reads a name up to its first word that is not all letters.
            return f"{NO_STEAL_PREFIX}-{label.replace('-', '_')}_{self._token}"
        return f"{label}-{self._token}"

    def _put(self, key: Any, node: Node) -> TaskRef:
        is_call = isinstance(node, Task)
        self._tasks[key] = Task(key, node.func, *node.args) if is_call else DataNode(key, node)
        return TaskRef(key)
