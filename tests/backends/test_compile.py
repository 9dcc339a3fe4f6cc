"""Every kernel compiles with NVRTC, which needs no GPU, in the forms that real calls plan.

The calls run on arrays with no memory behind them, and their launches do nothing. The compiler also
compares each kernel's parameters, and the fields of its structs, with their declarations in Python.
"""

import locale
import re
import struct
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._core.optimizers import Coefficients, Gradient, Position, Rule, Squares
from dindex._core.ordering import Positions, coding_of
from dindex._core.programs import FeaturesArg, program_for
from dindex._core.reducers import RANGES
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.index import by_ids
from dindex._table.batches import lookup_gradient

cupy = pytest.importorskip("cupy")

from dindex._kernels import cuda  # noqa: E402
from dindex._kernels.cuda import fold, launch, nvrtc, optimizer_step, status  # noqa: E402
from dindex._kernels.cuda.abi import SIGNATURES, STRUCTS  # noqa: E402
from dindex._kernels.cuda.policy import Card  # noqa: E402

DISTINCT = {"Label": np.dtype("i8"), "Row": np.dtype("u4"), "IN_FLIGHT": 4}
BF16, FEW, MANY = ml_dtypes.bfloat16, 5000, 1 << 20


def x(*shape, dtype="f4"):
    return cupy.ndarray(shape, dtype)


def z(*shape):
    return x(*shape, dtype="c8")


def ids(*shape, dtype="i8"):
    return x(*shape, dtype=dtype)


def reduce(name, rows, width, dtype="f4", size=1000, id_dtype="i8", **options):
    data, labels = x(rows, width, dtype=dtype), ids(rows, dtype=id_dtype)
    return dx.segment_reduce(data, labels, size, reduce=name, **options)


def cells(rows, dtype):
    index, coding = SegmentIndex(None, 3, shape=(rows,), offsets=ids(4)), coding_of(np.dtype(dtype))
    return cuda.cells_of(x(rows, 2, dtype=dtype), index, coding, Positions.ANY)


def step(rule, dtype, working="f4"):
    states = {name: x(9, n, dtype=working) for name, n in rule.states(8).items()}
    optimizer_step(
        rule,
        Coefficients(1.0),
        Position(1),
        Gradient(ids(5), x(5, 8, dtype=working)),
        x(1, dtype="i8"),
        x(9, 8, dtype=dtype),
        **states,
    )


#: Calls, under the name of a kernel that each must launch.
CALLS = {
    "gather": [
        lambda: dx.gather(x(9, 8), ids(5), mode="wrap"),
        lambda: dx.gather_nd(x(4, 9, 9, dtype="c16"), ids(4, 5, 2, dtype="u8"), batch_dims=1),
        lambda: dx.take_along_axis(x(4, 9, dtype="?"), ids(4, 5), mode="fill", fill_value=1),
    ],
    "scatter": [
        lambda: dx.scatter(a := x(900, 8), ids(5), x(5, 8), out=a),
        lambda: dx.scatter_along_axis(a := x(4, 9), ids(4, 5), x(4, 5), out=a),
    ],
    "check": [lambda: dx.validate_segment_ids(ids(9, dtype="i1"), 4)],
    "divide": [
        lambda: dx.grad.segment_reduce(x(9, 4), x(FEW, 4), ids(FEW), 9, reduce="mean"),
        lambda: dx.grad.embedding_bag(x(9, 4), x(5, 4), ids(9, 7), reduce="sqrt_n"),
    ],
    "atomic": [
        lambda: reduce("sum", FEW, 16),
        lambda: lookup_gradient(ids(100_000), x(100_000, 64), MANY),
        lambda: reduce("sum", MANY, 1, "c8", size=9),
        lambda: reduce("prod", FEW, 3, "i2", id_dtype="u2"),
        lambda: reduce("min", FEW, 4, "f8", fill_value=0),
        lambda: reduce("argmax", MANY, 2, "i2", skipna=True),
        lambda: reduce("mean", MANY, 1, "f8", reproducible=True),
        lambda: reduce("sum", 1 << 31, 1, size=MANY),
        lambda: reduce("all", MANY, 2, "u8", size=9),
        lambda: dx.scatter(a := z(900, 3), ids(FEW), z(FEW, 3), reduce="sum", out=a),
    ],
    "prepare": [lambda: reduce("max", 9, 4)],
    "finish": [lambda: reduce("mean", FEW, 3, "f2", skipna=True)],
    "grouped": [
        lambda: reduce("mean", MANY, 96, BF16),
        lambda: reduce("prod", FEW, 2, "c8"),
        lambda: reduce("max", 1 << 31, 33),
        lambda: fold(RANGES, [(SegmentIndex(ids(FEW), 9, True), RowSource(None))]),
        lambda: reduce("var", FEW, 4, skipna=True),
        lambda: reduce(("std", "min", "max"), MANY, 1, sorted=True),
        lambda: reduce(("min", "max"), FEW, 4, "u1"),
        lambda: reduce("std", FEW, 1, "c16"),
        lambda: reduce("argmin", FEW, 3, "u1"),
        lambda: reduce("any", FEW, 4, "?", sorted=True),
        lambda: reduce("logsumexp", FEW, 2, "i4"),
        lambda: reduce("sum", FEW, 4, reproducible=True),
        lambda: reduce("mean", FEW, 1, "c16", reproducible=True),
        lambda: dx.segment_softmax(x(FEW, 8, dtype="f2"), ids(FEW), 9),
        lambda: dx.grad.segment_softmax(x(FEW, 8), x(FEW, 8, dtype=BF16), ids(FEW), 9, sorted=True),
        lambda: dx.grad.segment_reduce(x(9, 4), x(FEW, 4), ids(FEW), 9, reduce="max"),
        lambda: dx.embedding_bag(x(9, 2, 4, dtype="f2"), ids(9, 7), weights=x(9, 7, 2)),
    ],
    "broadcast": [
        lambda: dx.segment_softmax(x(MANY, 6, dtype="f2"), ids(MANY), 9),
        lambda: dx.grad.segment_softmax(x(MANY, 4), x(MANY, 4), ids(MANY), 9),
        lambda: dx.grad.segment_reduce(x(9, 1), x(MANY, 1), ids(MANY), 9, reduce="min"),
    ],
    "distinct": [
        lambda: [launch.load(own, DISTINCT) for own in SIGNATURES if own.file == "distinct"]
    ],
    "group_few": [lambda: reduce("argmax", FEW, 1, id_dtype="i4")],
    "group_many": [lambda: reduce("var", MANY, 1, id_dtype="u8")],
    "borders": [lambda: dx.validate_segment_ids(ids(9, dtype="u8"), 4, sorted=True)],
    "offsets": [lambda: dx.Segments.from_lengths(ids(9, dtype="u1"))],
    "ids": [lambda: by_ids(SegmentIndex(None, 3, shape=(9,), period=3), x(9))],
    "features": [
        lambda: cuda.plan_features(np.dtype("u8"), np.dtype("i4"), False)(
            cuda.context(), FeaturesArg(9, 2, 3, 16, 32, 48), 64, 80, 96, 112
        )
    ],
    "scan": [
        lambda: dx.segment_cumsum(x(MANY, 1, dtype="i2"), ids(MANY)),
        lambda: dx.segment_cumsum(x(FEW, 70), ids(FEW, dtype="i1")),
        lambda: cuda.scan(z(MANY, 2), ids(MANY), z(MANY, 2), FoldOp.MUL),
        lambda: cuda.scan(x(FEW, 1, dtype="c16"), ids(FEW), x(FEW, 1, dtype="c16"), FoldOp.MUL),
        lambda: cuda.scan(x(FEW, 3, dtype=BF16), ids(FEW), x(FEW, 3), FoldOp.MIN),
        lambda: cuda.scan(x(FEW, 4, dtype="?"), ids(FEW), x(FEW, 4, dtype="i4"), FoldOp.MAX),
    ],
    "keys": [lambda: cells(9, "f2"), lambda: cells(9, "i8")],
    "select": [
        lambda: cuda.select(cells(MANY, "f4"), ids(2, 3)),
        lambda: cuda.least(cells(MANY, "f8"), ids(2, 3), 5),
        lambda: cuda.least(cells(1 << 32, "f4"), ids(2, 3), 5),
    ],
    "dot": [
        lambda: dx.gather_dot(x(9, 2, 8, dtype=BF16), ids(5), x(9, 2, 8), ids(5, dtype="i4")),
        lambda: dx.gather_dot(x(9, 3, dtype="c8"), ids(5), x(9, 3, dtype="i1"), ids(5)),
    ],
    "ragged": [
        lambda: dx.pad(x(0, 3), ids(2), 4),
        lambda: dx.pad(x(0, 3), ids(2), 1 << 31),
        lambda: dx.reverse_sequence(x(2, 3), ids(2)),
    ],
    "one_hot": [
        lambda: dx.sequence_mask(ids(9), 5),
        lambda: dx.one_hot(ids(9), 5, dtype="f2"),
        lambda: dx.one_hot(ids(9), 5, dtype="c16"),
    ],
    "find_hot": [
        lambda: dx.one_hot_to_index(x(9, 16, dtype="?")),
        lambda: dx.one_hot_to_index(x(9, 40000, dtype="f2"), mode="argmax"),
    ],
    "shards": [lambda: cuda.locate_rows(ids(9), 20, ids(2), 4, ids(9), True)],
    "optimizer_step": [
        lambda: step(Rule(Squares.NONE), "f4"),
        lambda: step(Rule(Squares.SUM), BF16),
        lambda: step(Rule(Squares.ROW_SUM), "f8", "f8"),
        lambda: step(Rule(Squares.AVERAGE, moment=True), "f2"),
    ],
    "cast": [lambda: dx.segment_sum(x(9, dtype="f8"), ids(9), 3, dtype="f4")],
}  # fmt: skip


#: ``Parameter<k, decltype(&kernel)>`` is the type of a parameter.
TRAITS = """
template <int K, class First, class... Rest> struct Nth : Nth<K - 1, Rest...> {};
template <class First, class... Rest> struct Nth<0, First, Rest...> { using Type = First; };
template <int K, class Kernel> struct ParameterOf;
template <int K, class... All> struct ParameterOf<K, void (*)(All...)> : Nth<K, All...> {};
template <int K, class Kernel> using Parameter = typename ParameterOf<K, Kernel>::Type;
template <class T> constexpr char format_of = 's';
template <class T> constexpr char format_of<const T> = format_of<T>;
template <class T> constexpr char format_of<T*> = 'Q';
template <class T> constexpr char format_of<T* __restrict__> = 'Q';
template <> constexpr char format_of<i64> = 'q';
template <> constexpr char format_of<u64> = 'q';
template <> constexpr char format_of<f64> = 'd';
"""


def assertions(type_name, kind, format, settings, where):
    """C++ that compiles only if a type is laid out as Python packs it."""
    size = struct.calcsize(f"={format}")
    yield f"static_assert(format_of<{type_name}> == '{format[-1]}', \"{where}\");"
    yield f'static_assert((sizeof({type_name}) + 7) / 8 * 8 == {size}, "{where}");'
    if kind in STRUCTS:
        declared, offset = STRUCTS[kind], 0
        for (name, own), format in zip(declared.fields, declared.formats(settings), strict=True):
            field = f"(({type_name}*)0)->{name}"
            yield f'static_assert(__INTADDR__(&{field}) == {offset}, "{where}.{name}");'
            yield from assertions(f"decltype({field})", own, format, settings, f"{where}.{name}")
            offset += struct.calcsize(f"={format}")


def checked_source(file, settings, signatures=SIGNATURES):
    text, lines = nvrtc.source(f"{file}.cu", settings), [TRAITS]
    for signature in (own for own in signatures if own.file == file):
        (parameters,) = re.findall(rf"__global__[^;{{]*?\s{signature.name}\((.*?)\)", text, re.S)
        names = re.findall(r"(\w+)\s*(?:,|$)", re.sub("<.*?>", "", parameters))
        assert names == [name for name, _ in signature.fields]
        formats = signature.formats(dict(settings))
        for k, (name, kind) in enumerate(signature.fields):
            own = f"Parameter<{k}, decltype(&{signature.name})>"
            lines += assertions(own, kind, formats[k], dict(settings), f"{signature.name}: {name}")
    return "\n".join([text, *lines])


@pytest.fixture(params=[75, 90])
def compiled(request, monkeypatch):
    """The code of each file that the test's calls ask for, on a card of this architecture."""
    arch, found = request.param, {}
    adds_four = arch >= 90 and nvrtc.has_float4_atomics()
    idle = SimpleNamespace(synchronize=lambda: None, is_capturing=lambda: False, ptr=0)

    def function(device, file, settings, entry):
        if (file, settings) not in found:
            found[file, settings] = nvrtc.compile_source(checked_source(file, settings), arch)
        assert f".text.{entry}\0".encode() in found[file, settings]
        return None, 0

    def allocate(nbytes):
        allocate.next += nbytes + -nbytes % 512
        memory = cupy.cuda.UnownedMemory(allocate.next - nbytes - -nbytes % 512, nbytes, None, 0)
        return cupy.cuda.MemoryPointer(memory, 0)

    def call(kernel, stream, threads, *args):
        """Packing would pad or cut a struct of the wrong size."""
        (signature,) = (own for own in SIGNATURES if own.name == kernel.name)
        for value, format in zip(args, signature.formats(kernel.settings), strict=True):
            assert format[-1] != "s" or len(value) == int(format[:-1])
        launched(kernel, stream, threads, *args)

    allocate.next, launched = 1 << 20, launch.Kernel.__call__
    flag = SimpleNamespace(address=8, words=[0], lengths=bytearray(64))
    flag.record = flag.wait = lambda stream: None
    flag.wait_for_runs = lambda stream: (0, 0, 1)
    for owner, name, value in [
        (launch, "_function", function),
        (launch, "_load", cache(launch._load.__wrapped__)),
        (launch, "_card", lambda _: Card(arch, 100, 64 << 10, 4 << 20, adds_four)),
        (launch, "_parameters", launch._Parameters),
        (launch, "get_current_stream", lambda: idle),
        (launch.Kernel, "__call__", call),
        (launch.driver, "launchKernel", lambda *_: None),
        (launch.runtime, "getDevice", lambda: 0),
        (launch.runtime, "setDevice", lambda _: None),
        (launch.runtime, "memsetAsync", lambda *_: None),
        (status, "_per_thread", lambda: SimpleNamespace(flag=flag)),
        (cupy.cuda, "get_current_stream", lambda *_: idle),
    ]:
        monkeypatch.setattr(owner, name, value)
    program_for.cache_clear()
    with cupy.cuda.using_allocator(allocate):
        yield found
    program_for.cache_clear()


def test_every_kernel_is_declared():
    text = "".join(path.read_text("utf-8") for path in nvrtc.KERNELS.glob("*.cu"))
    assert text.count("__global__") == len(SIGNATURES)


@pytest.mark.parametrize("wrong", [(0, float), (1, int), (2, type(None))])
def test_a_wrong_declaration_is_noticed(wrong):
    (right,), (k, kind) = (own for own in SIGNATURES if own.name == "cast"), wrong
    fields = [*right.fields[:k], (right.fields[k][0], kind), *right.fields[k + 1 :]]
    signature = replace(right, fields=[field for field in fields if field[1] is not type(None)])
    settings = ("From", np.dtype("f4")), ("To", np.dtype("f8"))
    with pytest.raises((AssertionError, RuntimeError)):
        nvrtc.compile_source(checked_source("cast", settings, [signature]), 90)
    nvrtc.compile_source(checked_source("cast", settings, [right]), 90)


def test_every_kernel_has_a_call():
    assert set(CALLS) == {path.stem for path in nvrtc.KERNELS.glob("*.cu")}


@pytest.mark.parametrize(
    ("file", "k"), [(file, k) for file, calls in CALLS.items() for k in range(len(calls))]
)
def test_compiles(compiled, file, k):
    CALLS[file][k]()
    assert file in {name for name, _ in compiled}


def cast(source="f4", target="f8"):
    return nvrtc.source("cast.cu", (("From", np.dtype(source)), ("To", np.dtype(target))))


def test_the_file_holds_the_whole_image(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    code = nvrtc.compiled_file(cast(), 90).read_bytes()
    # An ELF header gives the place, the entry size and the length of the two closing tables.
    programs, sections = struct.unpack_from("<QQ", code, 32)
    program_bytes, program_count, section_bytes, section_count = struct.unpack_from("<4H", code, 54)
    assert len(code) >= programs + program_bytes * program_count
    assert len(code) >= sections + section_bytes * section_count


def test_code_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    text = cast()
    path = nvrtc.compiled_file(text, 90)
    assert path.is_relative_to(tmp_path)
    assert nvrtc.compiled_file(text, 75) != path
    monkeypatch.delattr(nvrtc, "compile_source")
    assert nvrtc.compiled_file(text, 90) == path


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert nvrtc.compiled_file(cast(), 90).read_bytes().startswith(b"\x7fELF")


def test_a_card_newer_than_nvrtc_gets_ptx_that_keeps_subnormals():
    code = nvrtc.compile_source(cast("f8", "f4"), 9990)
    assert b".entry cast" in code
    assert b".ftz" not in code


def test_a_failure_shows_the_log():
    with pytest.raises(RuntimeError, match='"From" is undefined'):
        nvrtc.compile_source(nvrtc.source("cast.cu", ()), 90)


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_file_that_was_cut_short_is_compiled_again(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    path = nvrtc.compiled_file(cast(), 90)
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    assert nvrtc.compiled_file(cast(), 90).read_bytes() == whole


def test_a_card_that_cuda_has_dropped_is_named():
    with pytest.raises(RuntimeError, match=r"sm_30.*older CUDA"):
        nvrtc.compile_source(cast(), 30)


def test_sources_are_read_in_any_locale():
    """NVRTC 12.0 leaves a process in the locale C."""
    whole, before = nvrtc.source("dot.cu", ()), locale.setlocale(locale.LC_CTYPE)
    assert not whole.isascii()
    locale.setlocale(locale.LC_CTYPE, "C")
    try:
        assert nvrtc.source("dot.cu", ()) == whole
    finally:
        locale.setlocale(locale.LC_CTYPE, before)
