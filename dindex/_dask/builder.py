"""Collect typed tasks under deterministic keys, and turn them into Dask arrays."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ParamSpec, TypeAlias, TypeVar, TypeVarTuple, cast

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

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")

#: What will be a ``T`` when a task runs: another task's key, a nested ``call``, or a plain value.
#: mypy takes it for that ``T``, and so checks it against the parameter that it is passed to. While
#: the graph is built it can only be passed on, unless it ``is_known``.
Ref: TypeAlias = Annotated[T, "resolved when a task runs"]
#: The block numbers on the axes after the first.
Column: TypeAlias = tuple[int, ...]


def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Ref[T]:
    """Return a deferred call, which runs inside each task that uses it."""
    return cast(T, Task(None, run, function, *args, **cast(dict[str, Any], kwargs)))


def is_known(value: Ref[object]) -> bool:
    """Return whether a reference is a plain value already."""
    return not isinstance(value, Task | TaskRef)


def call_or_value(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Ref[T]:
    """Call a function now if all its arguments are known, and else defer it."""
    if all(map(is_known, (*args, *kwargs.values()))):
        return function(*args, **kwargs)
    return call(function, *args, **kwargs)


def many(values: Iterable[Ref[T]]) -> Ref[list[T]]:
    """Return a reference to the list of some values."""
    return cast(list[T], List(*values))


def tupled(*values: *Ts) -> Ref[tuple[*Ts]]:
    """Return a reference to some values of different types, for a task to unpack."""
    return cast(tuple[*Ts], List(*values))


def after(task: Ref[object] | None, value: Ref[T]) -> Ref[T]:
    """Return a reference to ``value`` that also waits for ``task``."""
    return value if task is None else call(_second, task, value)


def _second(_: object, value: T) -> T:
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

    def block(self, x: da.Array, *index: int) -> Ref[Array]:
        """Return a reference to a block of an input, in the dtype that the input declares."""
        self._inputs[x.name] = x
        return cast(Array, Task(None, as_declared, TaskRef((x.name, *index)), x.dtype))

    def add(self, step: str, value: Ref[T], shared: Any = None) -> Ref[T]:
        """Make a ``call`` a task. Graphs that give the same ``shared`` facts share that task."""
        if shared is not None:
            return self._put((f"{step}-{token(shared)}", 0), value)
        self._counts[step] += 1
        if self._pinned:
            # Under one name, the steps are too many to be taken for the roots of a graph.
            return self._put((self._name("steps"), step, self._counts[step] - 1), value)
        return self._put((self._name(step), self._counts[step] - 1), value)

    def part(self, value: Ref[T]) -> Ref[T]:
        """Add a task that takes a little of a large input, and so must run where that is."""
        return self.add("part", value)

    def array(
        self,
        step: str,
        chunks: Chunks,
        like: Array | None,
        dtype: DType,
        block: Callable[..., Ref[Array]],
    ) -> da.Array:
        """Return the array whose blocks are ``block(*index)``, on the device of ``like``."""
        name = self._name(step)
        for index in np.ndindex(*map(len, chunks)):
            value = block(*index)
            self._put((name, *index), value if dtype.isnative else call(as_declared, value, dtype))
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

    def _put(self, key: Any, value: Ref[T]) -> Ref[T]:
        if isinstance(value, Task):
            self._tasks[key] = Task(key, value.func, *value.args, **value.kwargs)
        else:
            self._tasks[key] = DataNode(key, value)
        return cast(T, TaskRef(key))
