"""mypy reports a wrong argument to a task, a planner, a program or a kernel."""

import re
from pathlib import Path

import pytest

import dindex

HEAD = """
import dask.array as da
from dindex._core.indexing import Lookup
from dindex._core.programs import Context, Pointer, RowsArg, RowsMeta, SegmentsArg, SegmentsMeta
from dindex._core.programs import program_for
from dindex._dask.builder import Graph, after, call, call_or_value, many, tupled
from dindex._dask.chunks import ChunkOffsets
from dindex._eager import distinct, reading
from dindex._kernels import Backend
from dindex._kernels.cuda import launch, signatures

def build(
    graph: Graph, x: da.Array, backend: Backend, context: Context, out: Pointer,
    metas: tuple[RowsMeta, SegmentsMeta], rows: RowsArg, segments: SegmentsArg,
) -> None:
    program = program_for(None, backend.plan_softmax, x.dtype, *metas)
    kernel = launch.load(signatures.cast, {})
    block, first = graph.block(x, 0), ChunkOffsets(graph, x).at(0)
    grouping = graph.add("group", call(distinct.group, many([block])))
"""
RIGHT = [
    "call(reading.take_block, block, block, Lookup(), first)",
    "call(reading.unpermute, after(grouping, block), grouping, piece=0)",
    "call(reading.ask, many([tupled(block, first)]), Lookup(), (block, block))",
    "program(context, rows, segments, out)",
    "kernel(0, 9, 9, out, out)",
]
WRONG = [
    "program_for(None, backend.plan_softmax, x.dtype, metas[1], metas[0])",
    "program(context, segments, rows, out)",
    "program(context, rows, segments, 9)",
    "kernel(0, 9, 9, out)",
    "kernel(0, 9, out, 9, out)",
    "call(reading.take_block, block, block, Lookup())",
    "call(reading.take_block, block, block, first, Lookup())",
    "call(reading.take_block, block, grouping, Lookup(), first)",
    "call(reading.unpermute, after(block, grouping), grouping, 0)",
    "call(reading.unpermute, block, grouping, part=0)",
    "call(reading.serve, many([grouping]), first, block)",
    "call(reading.ask, many([tupled(first, block)]), Lookup(), (block, block))",
    "call_or_value(distinct.places, block, 0)",
    "graph.array('', x.chunks, x, x.dtype, lambda k: grouping)",
]


@pytest.mark.slow
def test_mypy_reports_each_wrong_call_and_no_right_one(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    # From the root of the project, mypy finds its settings and its cache.
    monkeypatch.chdir(Path(dindex.__file__).parents[1])
    lines = [*HEAD.splitlines(), *(f"    {line}" for line in RIGHT + WRONG)]
    (source := tmp_path / "tasks.py").write_text("\n".join(lines))
    report, _, _ = mypy.run([str(source)])
    numbers = {int(n) for n in re.findall(r"tasks\.py:(\d+): error", report)}
    assert [lines[n - 1].strip() for n in sorted(numbers)] == WRONG, report
