"""Every kernel compiles with NVRTC, which needs no GPU, in forms that reach all its branches."""

import struct

import ml_dtypes
import numpy as np
import pytest

from dindex._spec.terms import DIGIT_BITS, NONFINITE_BIN, Op, Term

pytest.importorskip("cupy")

from dindex._backends.cuda import nvrtc

I8, U16, I32, I64, U64, F16, F32, F64, C64, C128, BOOL, BF16 = map(
    np.dtype, ["i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "?", ml_dtypes.bfloat16]
)

GRID = {"DIGIT_BITS": DIGIT_BITS, "NONFINITE_BIN": NONFINITE_BIN}
FEED = GRID | {
    "OP": Op.ADD, "TERM": Term.VALUE, "DIGITS": 1, "VECTOR": 1, "LANES": 1,
    "Value": F32, "Cell": F32, "Sum": F64, "Id": I32, "Index": I64, "Weight": F32,
    "ORDERED": False, "INDEXED": False, "WEIGHTED": False, "STREAMED": True,
}  # fmt: skip
BAG = {"INDEXED": True, "WEIGHTED": True, "STREAMED": False}


def cells(dtype):
    return {"Cell": dtype, "Sum": dtype, "Total": dtype}


#: For each file: its usual settings, and what each form changes in them.
FORMS = {
    "sorted": (
        FEED | {"Total": F64, "ROWS": 8, "BLOCKS": 3, "PACKED": True, "COLUMN": False, "EMIT": 0},
        {
            "column": {"COLUMN": True},
            "bag": BAG | {"Value": BF16, "VECTOR": 4, "LANES": 32, "ORDERED": True},
            "complex-product": cells(C128) | {"OP": Op.MUL, "Value": C64, "Cell": C64, "LANES": 16},
            "max": {"OP": Op.MAX, "Value": F16, "Sum": F32, "PACKED": False, "Id": I8, "LANES": 8},
            "position": cells(I64) | {"OP": Op.MIN, "TERM": Term.POSITION, "Id": I64},
            "digits": cells(I64)
            | {"TERM": Term.DIGITS, "DIGITS": 4, "Value": F64, "VECTOR": 2, "LANES": 32},
            "carries": cells(U64) | {"EMIT": 1, "Value": BOOL, "LANES": 32},
            "running": {"EMIT": 2, "Value": C128, "LANES": 32} | cells(C128),
        },
    ),
    "unsorted": (
        FEED | {"ROWS": 4, "THREADS": 256, "LOCAL": 0, "Sum": F32},
        {
            "four-at-once": {"VECTOR": 4, "LANES": 4},
            "whole": BAG | {"LOCAL": 1, "THREADS": 1024, "Sum": F64, "VECTOR": 2},
            "hot": cells(I64) | {"LOCAL": 2, "THREADS": 512, "TERM": Term.ONE},
            "product": cells(F64) | {"OP": Op.MUL, "Id": U16},
            "float-min": cells(F64) | {"OP": Op.MIN, "Value": F64, "VECTOR": 4},
            "unsigned-max": cells(U64) | {"OP": Op.MAX, "Value": U64, "LOCAL": 1},
            "bin": cells(I32) | {"OP": Op.MAX, "TERM": Term.BIN, "Value": F16},
            "digits": cells(I64) | {"TERM": Term.DIGITS, "DIGITS": 2, "VECTOR": 4, "LOCAL": 1},
        },
    ),
    "assemble": (GRID, {"single": {"DIGITS": 2}, "double": {"DIGITS": 4}}),
    "cast": ({}, {"up": {"From": F32, "To": F64}, "down": {"From": F64, "To": F32}}),
    "census": ({}, {"narrow": {"Id": I8}, "wide": {"Id": I64}}),
    "check": (
        {"Id": I32, "VECTOR": 8, "SORTED": True, "RANGES": True},
        {"ranges": {}, "plain": {"Id": I8, "VECTOR": 1, "SORTED": False, "RANGES": False}},
    ),
    "expand": (
        {"Id": I64, "PREFIX": False, "IN_FLIGHT": 4},
        {"mask": {"BYTES": 1, "PREFIX": True}, "half": {"BYTES": 2}, "widest": {"BYTES": 16}},
    ),
    "find_hot": (
        {"Value": F32, "Number": F32, "VECTOR": 4, "LANES": 32, "ARGMAX": False},
        {
            "only": {"Value": BOOL, "Number": I32, "VECTOR": 16, "LANES": 1},
            "argmax": {"Value": F16, "ARGMAX": True, "LANES": 256},
        },
    ),
    "take": (
        {"Id": I32, "IN_FLIGHT": 4, "OUTER": False, "INNER": False},
        {"flat": {"BYTES": 1}, "rows": {"BYTES": 16, "Id": I64, "OUTER": True, "INNER": True}},
    ),
}
CASES = [(file, form) for file, (_, forms) in FORMS.items() for form in forms]


def source(file, form):
    usual, forms = FORMS[file]
    return nvrtc.source(f"{file}.cu", tuple((usual | forms[form]).items()))


def test_every_kernel_has_a_case():
    assert {file for file, _ in CASES} == {path.stem for path in nvrtc.KERNELS.glob("*.cu")}


@pytest.mark.parametrize("arch", [75, 90])
@pytest.mark.parametrize(("file", "form"), CASES)
def test_compiles(file, form, arch):
    code = nvrtc.compile_source(source(file, form), arch)
    assert code.startswith(b"\x7fELF")
    assert f".text.{file}\0".encode() in code


def test_the_file_holds_the_whole_image(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    code = nvrtc.compiled_file(source("cast", "up"), 90).read_bytes()
    # An ELF header gives the place, the entry size and the length of the two closing tables.
    programs, sections = struct.unpack_from("<QQ", code, 32)
    program_bytes, program_count, section_bytes, section_count = struct.unpack_from("<4H", code, 54)
    assert len(code) >= programs + program_bytes * program_count
    assert len(code) >= sections + section_bytes * section_count


def test_code_is_compiled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    text = source("cast", "up")
    path = nvrtc.compiled_file(text, 90)
    assert path.is_relative_to(tmp_path)
    assert nvrtc.compiled_file(text, 75) != path
    monkeypatch.delattr(nvrtc, "compile_source")
    assert nvrtc.compiled_file(text, 90) == path


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert nvrtc.compiled_file(source("cast", "up"), 90).read_bytes().startswith(b"\x7fELF")


def test_a_card_newer_than_nvrtc_gets_ptx_that_keeps_subnormals():
    code = nvrtc.compile_source(source("cast", "down"), 9990)
    assert b".entry cast" in code
    assert b".ftz" not in code


def test_a_failure_shows_the_log():
    with pytest.raises(RuntimeError, match='"From" is undefined'):
        nvrtc.compile_source(nvrtc.source("cast.cu", ()), 90)
