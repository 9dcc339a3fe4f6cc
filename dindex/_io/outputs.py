"""Have the workers write results as .npy or Zarr, with a task for each chunk."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dindex._io.errors import naming
from dindex._io.job_output import JobOutput
from dindex._io.layout import ChunkWrites, Result
from dindex._io.npy import create_npy, join_npy_pieces
from dindex._io.overlap import run_aside


def write_arrays(results: Mapping[str, Result], output: JobOutput) -> None:
    """Compute the results into the draft. Several of them are a Zarr group."""
    with naming(output):
        if output.is_npy:
            writes = [create_npy(x.array, output.draft) for x in results.values()]
        else:
            from dindex._io.zarr_output import create_zarr

            writes = create_zarr(results, output.draft, output.resume)
    run_writes(writes, output)
    if output.is_npy:
        with naming(output):
            join_npy_pieces(output.draft)


def run_writes(writes: Sequence[ChunkWrites], output: JobOutput) -> None:
    """Compute the chunks that are to be written, and only those, and write each on its worker."""
    dask.compute(*(_write_tasks(x, output) for x in writes if x.places))


def _write_tasks(writes: ChunkWrites, output: JobOutput) -> da.Array:
    name = f"write-{uuid.uuid4().hex}"
    graph: dict[Any, Task] = {}
    for n, (index, place) in enumerate(writes.places.items()):
        # An array with further axes has one chunk along each.
        chunks = [TaskRef((x.name, *index, *[0] * (x.ndim - len(index)))) for x in writes.arrays]
        graph[name, n] = Task((name, n), run_aside, _write, output, writes.write, place, *chunks)
    layers = HighLevelGraph.from_collections(name, graph, writes.arrays)  # type: ignore[arg-type]
    return da.Array(layers, name, ((1,) * len(graph),), meta=np.empty(0, bool))


def _write(output: JobOutput, write: Callable[..., None], *args: Any) -> np.ndarray:
    with output.writing():
        write(*args)
    return np.ones(1, bool)
