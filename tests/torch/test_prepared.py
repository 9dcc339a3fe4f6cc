"""``Segments`` and ``Bags`` of tensors, against plain PyTorch."""

import copy
import pickle

import pytest

import dindex as dx
from tests.asserts import raises_at

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")
plain = pytest.importorskip("tests.torch.plain")

INDICES, IDS = [4, 0, 2, 2, 1, 4, 3], [3, 0, 3, 1, 0, 3, 1]
ROWS, BAGS = 6, 5
slow = pytest.mark.slow


def on(device, *lists):
    return [torch.tensor(x, device=device) for x in lists]


def check_bags(bags, indices, ids, *, reduce="sum", row=(4,), heads=None, call=dt.embedding_bag):
    """Compare values and gradients. ``heads`` is the shape of each entry's weights."""
    device = indices.device
    leaves = [table := plain.randn(ROWS, *row, device=device)]
    weights = None
    if heads is not None:
        leaves.append(weights := plain.randn(*indices.shape, *heads, device=device, seed=1))
    actual = call(table, bags, reduce=reduce, weights=weights, fill_value=0)
    expected = plain.embedding_bag(table, indices, ids, bags.num_segments, reduce, weights)
    torch.testing.assert_close(*(plain.with_gradients(y, *leaves) for y in (actual, expected)))


@pytest.mark.parametrize("reduce", ["sum", "mean", pytest.param("max", marks=slow)])
@pytest.mark.parametrize("heads", [None, (), (2,)], ids=["unweighted", "weights", "heads"])
def test_bags_give_values_and_gradients(reduce, heads, device):
    indices, ids = on(device, INDICES, IDS)
    bags = dt.Bags(indices, ids, BAGS, num_rows=ROWS)
    assert (bags.num_segments, bags.num_rows, bags.persist()) == (BAGS, ROWS, bags)
    for _ in range(2):  # The second call reuses the transpose.
        check_bags(bags, indices, ids, reduce=reduce, row=(2, 2), heads=heads)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_bags_drop_entries_out_of_range(reduce, device):
    indices, ids = on(device, [4, -1, 2, ROWS, 1, 4, 3], [3, 0, -1, 1, 0, 3, BAGS])
    bags = dt.Bags(indices, ids, BAGS, num_rows=ROWS, mode="drop")
    check_bags(bags, indices, ids, reduce=reduce, heads=())


@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_bags_take_two_axes(mode, device):
    last = -1 if mode == "drop" else 5
    indices, rows, ids = on(
        device, [[4, 0, 2], [2, 1, last]], [[0] * 3, [1] * 3], [[2, 0, 2], [1, 2, 0]]
    )
    check_bags(dt.Bags(indices, num_rows=ROWS, mode=mode), indices, rows, reduce="mean", heads=())
    check_bags(dt.Bags(indices, ids, 3, num_rows=ROWS, mode=mode), indices, ids, heads=())


#: How to make some segments of seven rows, and the ids that they stand for.
SEGMENTS = {
    "ids": (lambda t: dt.Segments.from_ids(t(IDS), BAGS), IDS),
    "counted ids": (lambda t: dt.Segments.from_ids(t(IDS).int()), IDS),
    "sorted ids": (lambda t: dt.Segments.from_ids(t(sorted(IDS)), BAGS, sorted=True), sorted(IDS)),
    "dropped ids": (
        lambda t: dt.Segments.from_ids(t([2, -1, 0, 7, 2, 0, 0]), 3, mode="drop"),
        [2, -1, 0, -1, 2, 0, 0],
    ),
    "lengths": (lambda t: dt.Segments.from_lengths(t([2, 0, 5])), [0, 0, 2, 2, 2, 2, 2]),
    "offsets": (lambda t: dt.Segments.from_offsets(t([0, 3, 3, 7]).int()), [0, 0, 0, 2, 2, 2, 2]),
    "sliced offsets": (
        lambda t: dt.Segments.from_offsets(t([1, 3, 3, 6]), rows=7),
        [-1, 0, 0, 2, 2, 2, -1],
    ),
}


@pytest.fixture(params=SEGMENTS)
def segments(request, device):
    make, ids = SEGMENTS[request.param]
    return make(lambda x: torch.tensor(x, device=device)), torch.tensor(ids, device=device)


def test_bags_take_segments_as_ids(segments, device):
    (segments, ids), (indices,) = segments, on(device, INDICES)
    check_bags(dt.Bags(indices, segments, num_rows=ROWS), indices, ids, reduce="mean", heads=())


def test_segments_have_lengths_offsets_and_order(segments, device):
    segments, ids = segments
    members = [
        [r for r, i in enumerate(ids.tolist()) if i == k] for k in range(segments.num_segments)
    ]
    expected = {
        "lengths": [len(rows) for rows in members],
        "offsets": [sum(map(len, members[:k])) for k in range(len(members) + 1)],
        "order": [r for rows in members for r in rows],
    }
    for name, values in [*expected.items()] * 2:
        part = getattr(segments, name)
        assert (part.tolist(), part.dtype, part.device.type) == (values, torch.int64, device)
        part.fill_(1)  # That must not reach the segments.
    sums = dt.segment_sum(torch.arange(7.0, device=device), segments)
    assert sums.tolist() == [sum(rows) for rows in members]


@pytest.mark.parametrize("restore", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_give_the_same_results(restore, segments, device):
    (segments, ids), (indices,) = segments, on(device, INDICES)
    check_bags(restore(dt.Bags(indices, segments, num_rows=ROWS)), indices, ids)
    data = plain.randn(7, 4, device=device)
    actual = dt.segment_sum(data, restore(segments))
    expected = plain.segment_reduce(data, ids, segments.num_segments)
    torch.testing.assert_close(*(plain.with_gradients(y, data) for y in (actual, expected)))


def test_bags_copy_their_inputs(device):
    indices, ids = on(device, INDICES, sorted(IDS))
    given = indices.clone(), ids.clone()
    bags = dt.Bags(*given, BAGS, num_rows=ROWS, sorted=True)
    for x in given:
        x.zero_()
    check_bags(bags, indices, ids)
    check_bags(copy.deepcopy(bags), indices, ids)


def test_bags_take_lists_and_host_ids(device):
    indices, ids = on(device, INDICES, IDS)
    check_bags(dt.Bags(INDICES, IDS, num_rows=ROWS), indices, ids)
    check_bags(dt.Bags(indices, IDS, num_rows=ROWS), indices, ids)
    check_bags(dt.Bags(indices, ids.cpu(), num_rows=ROWS), indices, ids)


def test_bags_may_be_empty(device):
    none = torch.zeros(0, dtype=torch.int64, device=device)
    check_bags(dt.Bags(none, none, 2, num_rows=ROWS), none, none, heads=())


def test_bags_may_die_before_the_backward(device):
    (indices, ids), table = on(device, INDICES, IDS), plain.randn(ROWS, 4, device=device)
    actual = dt.embedding_bag(table, dt.Bags(indices, ids, BAGS, num_rows=ROWS))
    expected = plain.embedding_bag(table, indices, ids, BAGS)
    torch.testing.assert_close(*(plain.with_gradients(y, table) for y in (actual, expected)))


@slow
@pytest.mark.parametrize("made", ["outside", "inside"])
@pytest.mark.parametrize("form", ["ids", "lengths", "rows"])
def test_bags_compile_whole(made, form, device):
    indices, ids, lengths = on(device, [4, 0, 2, 2, 1, 4], [0, 0, 0, 1, 1, 1], [3, 3])
    if form == "rows":
        indices, ids = indices.view(2, 3), ids.view(2, 3)

    def make():
        if form == "lengths":
            return dt.Bags(indices, dt.Segments.from_lengths(lengths), num_rows=ROWS)
        return dt.Bags(indices, *((ids, 2) if form == "ids" else ()), num_rows=ROWS)

    def layer(table, bags, **options):
        return dt.embedding_bag(table, bags if made == "outside" else make(), **options)

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    check_bags(make(), indices, ids, reduce="mean", heads=(), call=compiled)


def test_bad_bags_are_named(device):
    (indices, ids), table = on(device, INDICES, IDS), torch.ones(ROWS, 4, device=device)
    with raises_at(dx.IndexRangeError, 4, 0):
        dt.Bags(indices, ids, num_rows=4)
    with raises_at(dx.IndexRangeError, 3, 0):
        dt.Bags(indices, ids, 3, num_rows=ROWS)
    with pytest.raises(ValueError, match="sorted"):
        dt.Bags(indices, ids, num_rows=ROWS, sorted=True)
    with pytest.raises(ValueError, match="shape"):
        dt.Bags(indices, ids[:3], num_rows=ROWS)
    with pytest.raises(ValueError, match="mode"):
        dt.Bags(indices, ids, num_rows=ROWS, mode="clip")
    with pytest.raises(TypeError, match="indices"):
        dt.Bags(indices.float(), ids, num_rows=ROWS)
    bags = dt.Bags(indices, ids, BAGS, num_rows=ROWS)
    with pytest.raises(ValueError, match=f"num_rows={ROWS}"):
        dt.embedding_bag(table[:5], bags)
    with pytest.raises(ValueError, match="num_segments=2"):
        dt.embedding_bag(table, bags, num_segments=2)
    with pytest.raises(ValueError, match="weights"):
        dt.embedding_bag(table, bags, weights=table[:3, 0])
    with pytest.raises(TypeError, match="their own ids"):
        dt.embedding_bag(table, bags, ids)
    with pytest.raises(TypeError, match=r"dindex\.torch\.Bags"):
        dt.embedding_bag(table, dx.Bags(INDICES, IDS, num_rows=ROWS))
    with pytest.raises(TypeError, match="indices"):
        dt.gather(table, bags)
    with pytest.raises(TypeError, match="ids"):
        dt.segment_sum(torch.ones(7, device=device), bags)


SIZE, COUNT = 1000, 2**18


def check_dropped_while_read(make, read, expected):
    """Make an object on a side stream, drop it while a busy stream has yet to read it, and reuse
    whatever memory that frees on the side stream."""
    cupy = pytest.importorskip("cupy")
    maker, reader = torch.cuda.Stream(), torch.cuda.Stream()
    busy = torch.ones(2**26, device="cuda")

    def of_cupy(stream):
        return cupy.cuda.Stream.from_external(stream)

    for _ in range(3):
        torch.cuda.synchronize()
        with torch.cuda.stream(maker), of_cupy(maker):
            made = make()
            read(made)  # This builds the CSR form on the side stream as well.
        torch.cuda.synchronize()
        with torch.cuda.stream(reader), of_cupy(reader):
            for _ in range(200):
                busy.cos_()
            result = read(made)
        with torch.cuda.stream(maker), of_cupy(maker):
            del made
            sizes = [SIZE + 1, COUNT // 2, COUNT] * 8
            scribbled = [torch.zeros(n, dtype=torch.int64, device="cuda") for n in sizes]
            scribbled += [cupy.zeros(n, "int64") for n in sizes]
        torch.cuda.synchronize()
        torch.testing.assert_close(torch.as_tensor(result, device="cuda"), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "kind", ["dt.Segments", "dt.Segments of lengths", "dt.Bags", "dx.Segments"]
)
def test_objects_may_be_dropped_while_another_stream_reads_them(kind):
    cupy = pytest.importorskip("cupy")
    generator = torch.Generator().manual_seed(0)
    ids, indices = torch.randint(SIZE, (2, COUNT), generator=generator).cuda()
    table = torch.randint(8, (SIZE, 32), generator=generator).float().cuda()
    ids = ids.sort().values if "lengths" in kind else ids
    data, lengths = table[indices], ids.bincount(minlength=SIZE)
    expected = plain.segment_reduce(data, ids, SIZE)
    torch.cuda.synchronize()
    ids_array, data_array = cupy.asarray(ids), cupy.asarray(data)
    make, read = {
        "dt.Segments": (lambda: dt.Segments.from_ids(ids, SIZE), lambda s: dt.segment_sum(data, s)),
        "dt.Segments of lengths": (
            lambda: dt.Segments.from_lengths(lengths),
            lambda s: dt.segment_sum(data, s),
        ),
        "dt.Bags": (
            lambda: dt.Bags(indices, ids, SIZE, num_rows=SIZE),
            lambda bags: dt.embedding_bag(table, bags),
        ),
        "dx.Segments": (
            lambda: dx.Segments.from_ids(ids_array, SIZE),
            lambda s: dx.segment_sum(data_array, s),
        ),
    }[kind]
    check_dropped_while_read(make, read, expected)
