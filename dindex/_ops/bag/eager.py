"""The gradients of concrete bags that one program makes."""

from dindex._core.arrays import Array, device_of, namespace
from dindex._core.dtypes import FLOAT32, FLOAT64
from dindex._core.operands import describe_rows, describe_segments, with_csr
from dindex._core.programs import NULL, program_for
from dindex._core.reducers import REDUCERS, Finish, Grad, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.checks import check_indices, checked
from dindex._eager.folding import readable
from dindex._eager.index import placed
from dindex._eager.programs import run_over_segments
from dindex._eager.reducing import reduce
from dindex._eager.rows import is_aligned
from dindex._eager.rowwise_programs import gradient_matrix
from dindex._kernels import backend_of
from dindex._ops.bag.prepared import Bags
from dindex._ops.bag.programs import plan_bag_grad


def has_program(source: RowSource, g: Array, name: str) -> bool:
    """Return whether ``linear_grad`` serves these concrete bags."""
    table, reducer, weights = source.rows, REDUCERS[name], source.weights
    if reducer.grad is not Grad.LINEAR or (source.drop and reducer.divides):
        return False
    alike = g.dtype == table.dtype and (weights is None or weights.dtype == g.dtype)
    has_work = source.indices is not None and source.indices.size and table.size and g.size
    return bool(alike and has_work and g.dtype in (FLOAT32, FLOAT64))


def linear_grad(source: RowSource, index: SegmentIndex, g: Array, name: str, wrt: str) -> Array:
    """Return the gradient of the table, or of the flat weights."""
    table, of_table = source.rows, wrt == "table"
    if not (of_table or is_aligned(table)):
        source = source._replace(values=table.copy(order="C"))
    like, backend = table if of_table else source.weights, backend_of(table)
    source = readable(Reduction("sum", g.dtype), source)
    assert like is not None and source.indices is not None
    if not source.drop:
        check_indices(source.indices, len(table))
    index, g, pointer = (
        checked(placed(index, table)),
        gradient_matrix(g, g.dtype, table),
        backend.pointer,
    )
    (rows_meta, rows), (meta, segments) = (
        describe_rows(source, pointer),
        describe_segments(index, pointer),
    )
    device, out = device_of(table), namespace(table).ndarray(like.shape, g.dtype)
    program = program_for(
        device, plan_bag_grad, device, name, of_table, not of_table, rows_meta, meta
    )
    if program.uses_csr:
        groups = backend.groups_of(index)
        segments = with_csr(segments, groups, pointer)
    targets = (pointer(out), NULL) if of_table else (NULL, pointer(out))
    program(backend.context(), rows, segments, pointer(g), *targets)
    return out


def transposed_grad(
    bags: Bags, g: Array, weights: Array | None, name: str, work: Reduction
) -> Array:
    """Return the gradient of the table of linear ``Bags``: a sum of ``g`` by their transpose."""
    reducer, shape = REDUCERS[name], g.shape
    sums, index = gradient_matrix(g, work.reads, g), bags._by_bag(g).segments
    if reducer.divides and g.size:
        backend, given = backend_of(g), RowSource(sums)
        sums = namespace(g).ndarray(sums.shape, sums.dtype)
        options = reducer.finish is Finish.SQRT_N, sums.dtype
        run_over_segments(backend, backend.plan_divide_by_count, options, given, index, sums)
    return reduce(*bags._by_row(g).operands(sums.reshape(shape), weights), work)
