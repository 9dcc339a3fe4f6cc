"""Turning a file in ``kernels/`` and its settings into machine code, which needs no GPU.

CuPy's own way to compile adds a flag that flushes float32 subnormals, so NVRTC is called directly.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from cupy.cuda import nvrtc

#: Names and values. A dtype becomes a type's name in the source, and anything else a constant.
Settings: TypeAlias = tuple[tuple[str, Any], ...]

KERNELS = Path(__file__).with_name("kernels")
# With no fused multiply-add, a weighted row rounds as it does on the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")


def source(name: str, settings: Settings) -> str:
    """The kernel as one text, with its headers joined in and its settings declared."""
    seen: set[str] = set()
    return "\n".join([*_lines("types.cuh", seen), *map(_declare, settings), *_lines(name, seen)])


def compile_source(text: str, arch: int) -> bytes:
    """Machine code for ``arch``, or PTX for the driver to finish if NVRTC is older than that."""
    known = nvrtc.getSupportedArchs()
    if arch < min(known):
        raise RuntimeError(
            f"this GPU is sm_{arch}, but CUDA {nvrtc.getVersion()[0]} compiles only for "
            f"sm_{min(known)} and later: install dindex with an older CUDA extra, such as cuda12"
        )
    target = f"sm_{arch}" if arch in known else f"compute_{max(a for a in known if a < arch)}"
    program = nvrtc.createProgram(text, "dindex.cu", (), ())
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"-arch={target}"])
        # CuPy takes the last byte for a terminator and drops it, which a file cannot spare.
        return (nvrtc.getCUBIN if arch in known else nvrtc.getPTX)(program) + b"\0"
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"a kernel did not compile:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


def compiled_file(text: str, arch: int) -> Path:
    """The file that holds the code, kept beside CuPy's own so that other workers find it."""
    name = hashlib.sha256(repr((text, arch, OPTIONS, nvrtc.getVersion())).encode()).hexdigest()
    folder = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser() / "dindex"
    if not _is_whole(folder / name):
        code = compile_source(text, arch)
        with suppress(OSError):
            return _write(code, folder / name)
        return _write(code, Path(tempfile.mkdtemp(prefix="dindex-"), name))
    return folder / name


def has_float4_atomics() -> bool:
    return bool(nvrtc.getVersion() >= (12, 1))


def _is_whole(path: Path) -> bool:
    """A crash or a full disk can leave a file empty or cut short, so each ends in its own hash."""
    with suppress(OSError):
        content = path.read_bytes()
        return content == _sealed(content[:-32])
    return False


def _sealed(code: bytes) -> bytes:
    return code + hashlib.sha256(code).digest()


def _write(code: bytes, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(_sealed(code))
    return Path(file.name).replace(path)


def _lines(name: str, seen: set[str]) -> Iterator[str]:
    if name not in seen:
        seen.add(name)
        for line in (KERNELS / name).read_text("utf-8").splitlines():
            header = re.fullmatch(r'#include "(.+)"', line)
            yield from _lines(header[1], seen) if header else [line]


def _declare(setting: tuple[str, Any]) -> str:
    name, value = setting
    if not isinstance(value, np.dtype):
        return f"constexpr int {name} = {int(value)};"
    prefix = "bf" if value.name == "bfloat16" else value.kind
    return f"using {name} = {'bool' if prefix == 'b' else f'{prefix}{8 * value.itemsize}'};"
