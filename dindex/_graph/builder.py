"""Collecting tasks under deterministic keys, and turning them into Dask arrays."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.tokenize import tokenize

from dindex._blocks.context import as_declared, run
from dindex._graph.sizes import Chunks
from dindex._spec.arrays import Array, meta_of, namespace
from dindex._spec.dtypes import DType

#: The block numbers on the axes after the first.
Column: TypeAlias = tuple[int, ...]
#: A task's argument: a plain value, another task's result, or a ``call`` to make in passing.
Node: TypeAlias = Any

logger = logging.getLogger("dindex")


def call(function: Callable[..., Any], *args: Node) -> Task:
    """A step that runs inside whichever task uses it."""
    return Task(None, run, function, *args)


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
    """The tasks of one operation. ``identity`` is all that their answers depend on."""

    def __init__(self, name: str, *identity: Any) -> None:
        if dask.config.get("array.query-planning", None):
            raise NotImplementedError("dindex cannot run with Dask's array.query-planning set")
        self.name = name
        self._token = tokenize(name, *identity)
        self._tasks: dict[Any, Any] = {}
        self._inputs: dict[str, Any] = {}
        self._counts: Counter[str] = Counter()

    def decide(self, *plan: Any) -> None:
        """Make the keys of later tasks depend on ``plan``: one key must never mean two tasks."""
        self._token = tokenize(self._token, repr(plan))

    def log(self, plan: str, reason: str) -> None:
        logger.info("%s: %s, as %s", self.name, plan, reason)

    def block(self, x: da.Array, *index: int) -> Node:
        self._inputs[x.name] = x
        return Task(None, as_declared, TaskRef((x.name, *index)), x.dtype)

    def add(self, step: str, node: Task, shared: Any = None) -> TaskRef:
        """Make a ``call`` a task. Graphs that give the same ``shared`` facts share that task."""
        self._counts[step] += 1
        key = f"{self._label(step)}-{self._token}", self._counts[step] - 1
        return self._put(key if shared is None else (f"{step}-{tokenize(shared)}", 0), node)

    def array(
        self,
        step: str,
        chunks: Chunks,
        like: Array | None,
        dtype: DType,
        block: Callable[..., Node],
    ) -> da.Array:
        """The array whose block at each index is ``block(*index)``, on the device of ``like``."""
        name = f"{self._label(step)}-{self._token}"
        for index in np.ndindex(*map(len, chunks)):
            node = block(*index)
            self._put((name, *index), node if dtype.isnative else call(as_declared, node, dtype))
        graph = HighLevelGraph.from_collections(
            name, dict(self._tasks), list(self._inputs.values())
        )
        meta = namespace(meta_of(like)).empty((0,) * len(chunks), dtype)
        return da.Array(graph, name, chunks, meta=meta)

    def _label(self, step: str) -> str:
        # The scheduler knows tasks of this name to be too quick to move to another worker.
        return step if step == "split-stage" else f"{self.name}-{step}".rstrip("-")

    def _put(self, key: Any, node: Node) -> TaskRef:
        is_call = isinstance(node, Task)
        self._tasks[key] = Task(key, node.func, *node.args) if is_call else DataNode(key, node)
        return TaskRef(key)
