"""The public class: it checks each call, and hands it to the rows."""

from __future__ import annotations

import os
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Literal, Self

import numpy as np

from dindex._core.arrays import (
    Array,
    Scalar,
    contiguous,
    meta_of,
    native,
    on_gpu,
    require_known,
)
from dindex._core.dask_compat import in_meta_inference
from dindex._core.dtypes import DType
from dindex._core.opdef import ArrayLike, Ids, Result
from dindex._core.reducers import LINEAR
from dindex._eager.context import working_on
from dindex._eager.rows import rounded
from dindex._io.locations import locate
from dindex._ops import dimensions, options
from dindex._ops.bag.api import BagReducer
from dindex._ops.gather.api import READ_MODES, ReadMode
from dindex._ops.inputs import array, integers
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode, Segments
from dindex._table import batches, checkpoint
from dindex._table.arguments import bag_batch, beside, concrete_input, flat_rows, real_input
from dindex._table.filling import fill
from dindex._table.optimizers import SGD, Optimizer, setting
from dindex._table.purity import nonce, register_futures_of
from dindex._table.rows import Rows
from dindex._table.schema import Schema, pieces
from dindex._table.shard import CLOSED

#: The tables that each process has made, by its id and their names. A fork inherits no table.
_MADE: weakref.WeakValueDictionary[tuple[int, str], Table] = weakref.WeakValueDictionary()


class Table:
    """An embedding table that trains in place, on the workers of a cluster or in this process.

    Its methods take concrete arrays and act at once, from any thread or task. A result is CuPy if
    the indices are, and else NumPy. If a worker that holds rows is lost, every later call raises
    ``TableLostError``.

    Parameters
    ----------
    weights
        Floats of shape ``(rows, width)``, in NumPy, CuPy or Dask. They are copied to the workers
        of the current Dask client, or with no client into this process; to GPUs if they are CuPy.
    optimizer
        One from ``dindex.optim``. The default is ``SGD(1.0)``.

    Raises
    ------
    MemoryError
        If the rows and the optimizer's state do not fit. Nothing has been computed by then.

    Examples
    --------
    >>> import dindex as dx
    >>> with dx.Table([[1.0, 1.0], [2.0, 2.0]], optimizer=dx.optim.SGD(0.5)) as table:
    ...     table.update([1, 1], [[1.0, 0.0], [1.0, 4.0]])
    ...     table.lookup([1, 0])
    array([[1., 0.],
           [1., 1.]])
    """

    __module__ = "dindex"

    _name: str
    _schema: Schema
    #: The rows, or why they cannot be used.
    _storage: Rows | str

    def __init__(self, weights: ArrayLike, optimizer: Optimizer | None = None) -> None:
        weights = array(weights, "weights")
        if weights.ndim != 2:
            raise ValueError(f"weights must have shape (rows, width), not {weights.shape}")
        require_known(*weights.shape)
        (rows, width), dtype = map(int, weights.shape), weights.dtype
        dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        schema = Schema(rows, width, dtype, SGD(1.0) if optimizer is None else optimizer)
        with working_on(weights), self._allocating(schema, on_gpu(meta_of(weights))):
            fill(self, weights)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: Literal["cpu", "cuda"] = "cpu",
        optimizer: Optimizer | None = None,
    ) -> Self:
        """Load the table that ``save`` wrote onto the current workers, however many there are.

        Parameters
        ----------
        path
            The checkpoint: a path, or an ``s3://``, ``gs://`` or ``file://`` URL.
        device
            Where the rows go.
        optimizer
            If given, only the weights are loaded: the table has this optimizer, with a fresh
            state, and its ``steps`` start at 0.

        Raises
        ------
        FileNotFoundError
            If there is nothing at ``path``.
        ValueError
            If the checkpoint is damaged, or in a newer format.
        RuntimeError
            If a save replaces it meanwhile.
        """
        options.choice(device, "device", ("cpu", "cuda"))
        location = locate(path).absolute()
        with checkpoint.reading(source := checkpoint.find(location)):
            saved, table = checkpoint.manifest_of(source), cls.__new__(cls)
            manifest = saved if optimizer is None else saved.with_optimizer(optimizer)
            with table._allocating(manifest.schema, device == "cuda"):
                table._rows.load(source, manifest)
                if checkpoint.manifest_of(source) != saved:
                    raise checkpoint.replaced(location)
                if optimizer is None:  # Otherwise a later load of it would be another table.
                    table._rows.note_checkpoint(location, saved.progress.steps)
        return table

    @contextmanager
    def _allocating(self, schema: Schema, gpu: bool) -> Iterator[None]:
        """Take the memory, and give it back if the block fails to fill it."""
        from dindex._table.deadlocks import current_client
        from dindex._table.local import LocalRows
        from dindex._table.sharded import create_shards, seceded

        client = current_client()
        with seceded() if client else nullcontext():
            self._own(
                schema, create_shards(client, schema, gpu) if client else LocalRows(schema, gpu)
            )
            try:
                yield
            except BaseException:
                self.close()
                raise

    def _own(self, schema: Schema, rows: Rows) -> None:
        """Become a new table, with these rows."""
        register_futures_of(Table)
        self._name, self._schema, self._storage = uuid.uuid4().hex, schema, rows
        _MADE[os.getpid(), self._name] = self

    @property
    def shape(self) -> tuple[int, int]:
        return self._schema.shape

    @property
    def dtype(self) -> DType:
        return self._schema.dtype

    @property
    def optimizer(self) -> Optimizer:
        return self._schema.optimizer

    @property
    def steps(self) -> int:
        """The number of updates so far, from every thread and task."""
        return self._rows.progress().steps

    def lookup(
        self, indices: ArrayLike, *, mode: ReadMode = "raise", fill_value: Scalar | None = None
    ) -> Result:
        """Return the rows at ``indices``, as ``gather`` does with ``wrap_negative=False``."""
        rows, indices = self._rows, integers(concrete_input(indices, "indices"), "indices")
        options.choice(mode, "mode", READ_MODES)
        return beside(rows.lookup(rows.to_device(indices), mode, fill_value), indices)

    def bag(
        self,
        indices: ArrayLike,
        ids: Ids | None = None,
        num_segments: int | None = None,
        *,
        reduce: BagReducer = "sum",
        weights: ArrayLike | None = None,
        sorted: bool = False,
        mode: SegmentMode = "raise",
        fill_value: Scalar | None = None,
        in_order: bool = False,
    ) -> Result:
        """Return ``embedding_bag`` of this table. Rows are reduced where they are.

        With ``in_order``, a table on CPUs gives the same bits on any number of workers. A caller
        that cannot map the shards then fetches the distinct rows, and adds them itself.
        """
        indices, bags = bag_batch(
            self._rows, self._schema, indices, ids, num_segments, reduce, weights, sorted, mode
        )
        bags = bags._replace(fill_value=fill_value, in_order=in_order)
        return beside(self._rows.bag(bags), indices)

    def update(
        self,
        indices: ArrayLike,
        g: ArrayLike,
        *,
        lr: float | None = None,
        mode: SegmentMode = "raise",
    ) -> None:
        """Sum ``g`` over equal indices, and make one step of the optimizer on those rows alone.

        Parameters
        ----------
        indices
            Rows, from 0 on, in any shape.
        g
            The gradient of their lookup, of shape ``indices.shape + (width,)``.
        lr
            The learning rate of this step, in place of the optimizer's.
        mode
            What an index out of range does: raise ``IndexRangeError`` and change nothing, or have
            its gradient skipped.
        """
        options.choice(mode, "mode", SEGMENT_MODES)
        dimensions.paired(g, indices, ("g", "indices"))
        rows, (size, width), lr = self._rows, self.shape, self._lr(lr)
        indices, g = (
            rows.to_device(integers(concrete_input(indices, "indices"), "indices")),
            self._g(g),
        )
        options.require_shape(g.shape, (*indices.shape, width), "g", "the lookup's result")
        with working_on(g):
            g = self._working(g if g.ndim == 2 else g.reshape(-1, width))
            if not in_meta_inference():
                rows.update(flat_rows(indices, size, mode), g, lr)

    def update_bags(
        self,
        indices: ArrayLike,
        ids: Ids | None,
        g: ArrayLike,
        *,
        reduce: str = "sum",
        weights: ArrayLike | None = None,
        lr: float | None = None,
        mode: SegmentMode = "raise",
    ) -> None:
        """Make the step of ``update`` from the gradient of ``bag``.

        Parameters
        ----------
        indices, ids, reduce, weights, mode
            As they were given to ``bag``.
        g
            The gradient of the bags, one row each.
        lr
            As in ``update``.
        """
        options.choice(reduce, "reduce", LINEAR)
        (size, width), g, lr = self.shape, self._g(g), self._lr(lr)
        if g.ndim != 2:
            raise ValueError(f"g must have one row for each bag, but has shape {g.shape}")
        count = None if ids is None or isinstance(ids, Segments) else len(g)
        _, bags = bag_batch(
            self._rows, self._schema, indices, ids, count, reduce, weights, False, mode
        )
        options.require_shape(g.shape, (bags.segments.size, width), "g", "the gradient of the bags")
        with working_on(g):
            entries, g = batches.entries_of(bags, size), self._working(g)
            if not in_meta_inference():
                self._rows.update_bags(entries, batches.divide_by_size(g, entries, reduce), lr)

    def assign(self, indices: ArrayLike, rows: ArrayLike, *, mode: SegmentMode = "raise") -> None:
        """Set some rows, in turn with the updates. The optimizer's state and ``steps`` stay.

        Parameters
        ----------
        indices
            Rows, from 0 on, in any shape. Of equal ones, the last wins.
        rows
            Their new values, of shape ``indices.shape + (width,)``. They are rounded to the
            nearest value of the table's dtype.
        mode
            What an index out of range does: raise ``IndexRangeError`` and change nothing, or have
            its row skipped.
        """
        options.choice(mode, "mode", SEGMENT_MODES)
        dimensions.paired(rows, indices, ("rows", "indices"))
        storage, (size, width) = self._rows, self.shape
        indices = storage.to_device(integers(concrete_input(indices, "indices"), "indices"))
        values = storage.to_device(native(real_input(rows, "rows")))
        options.require_shape(values.shape, (*indices.shape, width), "rows", "the lookup's result")
        with working_on(values):
            values = contiguous(rounded(values, self.dtype)).reshape(-1, width)
            if not in_meta_inference():
                storage.assign(flat_rows(indices, size, mode), values)

    def to_dask(self) -> Result:
        """Return a Dask array with a copy of the weights, taken between two steps."""
        import dask.array as da

        name, rows = f"table-snapshot-{uuid.uuid4().hex}", self._rows
        blocks, gpu = rows.snapshot(name)
        sizes = tuple(span.stop - span.start for span in pieces(self.shape[0], rows.piece_rows))
        meta = (import_module("cupy") if gpu else np).empty((0, 0), self.dtype)
        graph = {(name, k, 0): block for k, block in enumerate(blocks)}
        return da.Array(graph, name, (sizes, self.shape[1:]), meta=meta)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a checkpoint as a Zarr group, whole or not at all. Updates wait meanwhile.

        Parameters
        ----------
        path
            A folder to make, which this process and every worker see under that name, or an
            ``s3://``, ``gs://`` or ``file://`` URL.
        overwrite
            Whether to replace a Zarr store or a file there. It stays until the new one is whole.
        """
        rows, location = self._rows, locate(path).absolute()
        rows.progress()  # A lost table says so, whatever is wrong with the path.
        steps = checkpoint.save(location, overwrite, self._schema, rows.piece_rows, rows.save)
        rows.note_checkpoint(location, steps)

    def close(self) -> None:
        """Free the rows, for every task that has the table too."""
        storage, self._storage = self._storage, CLOSED
        if not isinstance(storage, str):
            storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Table(shape={self.shape}, dtype={self.dtype}, optimizer={self.optimizer})"

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle refers to the rows, and holds none. Dask never finds two pickles equal."""
        storage = self._storage
        if not isinstance(storage, str):
            storage = storage.for_other_processes() or _ELSEWHERE
        return _unpickled, (self._name, self._schema, storage, nonce())

    def __dask_tokenize__(self) -> str:
        """The rows change, so Dask must never take two tasks on them for the same."""
        return uuid.uuid4().hex

    @property
    def _rows(self) -> Rows:
        storage = self._storage
        if isinstance(storage, str):
            raise ValueError(storage)
        if storage.pid not in (None, os.getpid()):
            raise ValueError(_ELSEWHERE)  # A fork has only a copy of the rows.
        return storage

    def _lr(self, lr: float | None) -> float:
        return self.optimizer.lr if lr is None else setting(lr, "lr")

    def _g(self, g: ArrayLike) -> Array:
        return self._rows.to_device(native(real_input(g, "g")))

    def _working(self, g: Array) -> Array:
        return contiguous(rounded(g, self._schema.working))


_ELSEWHERE = (
    "the table was made with no Dask client, so it lives only in the process that made it: "
    "start the client first, or save the table and load it here"
)


def _unpickled(name: str, schema: Schema, storage: Rows | str, _nonce: str = "") -> Table:
    table = _MADE.get((os.getpid(), name))
    if table is not None and not isinstance(storage, str):
        from dindex._table.deadlocks import called_by_cluster

        # A scheduler or a worker in this process logs its tasks, and would keep the rows with them.
        table = None if called_by_cluster() else table
    if table is None:
        table = Table.__new__(Table)
        table._name, table._schema, table._storage = name, schema, storage
        register_futures_of(Table)
    return table
