"""Memory that the processes of one machine can map and lock, on the host or on a GPU.

Host memory is an anonymous file (``memfd``), which others open through ``/proc``. Only its user can
read it, it takes no room in ``/dev/shm``, and it ends with the last process that maps it. The
kernel also releases a killed process's locks.
"""

from __future__ import annotations

import mmap
import os
import signal
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from dindex._core import ipc
from dindex._core.arrays import Array, device_of, namespace, on_gpu, to_host
from dindex._core.dtypes import DType
from dindex._table.signals import deferring_handlers

if sys.platform != "win32":
    import fcntl

Result = TypeVar("Result")
#: The columns and dtype of some arrays that have the same rows.
Columns = Mapping[str, tuple[int, DType]]

#: A block's first bytes are on the host: int64 fields for its user, and last a flag for closed.
_HEADER_BYTES = mmap.PAGESIZE
_CLOSED = -1
#: Arrays start at multiples of this. Before them come a pattern to read, and a place to write one.
_ALIGNMENT = 256
_PROBE_BYTES = 2 * _ALIGNMENT
#: ``PF_EXITING`` and ``PF_SIGNALED``, among the flags of ``/proc/PID/stat``.
_DYING = 0x4 | 0x400

#: This process's own blocks, by their patterns. CUDA cannot open a process's own handles.
_OWN: weakref.WeakValueDictionary[bytes, SharedBlock] = weakref.WeakValueDictionary()
_LOCK_FILES: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


class ExportedBlock(NamedTuple):
    """A picklable description from which a process on the same machine opens a block."""

    machine: str
    pid: int
    descriptor: int
    inode: int
    #: The size of the file, which is all that a mapping adds to a process's resident memory.
    host_bytes: int
    pattern: bytes
    on_gpu: ipc.ExportedArray | None

    @property
    def is_own(self) -> bool:
        return self.pid == os.getpid() and self.pattern in _OWN


class SharedBlock:
    """Some bytes, a header of int64 fields, and a lock. It is private if it cannot be shared."""

    #: ``None`` if the block is private, or another process's.
    exported: ExportedBlock | None = None
    #: The descriptors of the file, and of the status of the owner if that is another process.
    _file: int | None = None
    _owner: int | None = None
    header: memoryview
    _bytes: Array

    def __init__(self) -> None:
        #: Lock files that nobody is using. To open one takes longer than to lock it.
        self.spare_files: list[BinaryIO] = []
        weakref.finalize(self, _close_all, self.spare_files)

    @classmethod
    def create(cls, nbytes: int, gpu: bool = False) -> SharedBlock:
        """Allocate uninitialised bytes, on the host or on the current GPU."""
        block, nbytes, handle = cls(), _PROBE_BYTES + nbytes, None
        host_bytes, pattern = _HEADER_BYTES + (0 if gpu else nbytes), os.urandom(_ALIGNMENT)
        try:
            block._map(_anonymous_file(host_bytes), host_bytes)
            block.lock_file().close()
        except OSError:
            block._file = None
            block._view(np.zeros(host_bytes, np.uint8).data)
        if gpu:
            block._bytes, handle = _allocate_on_gpu(nbytes)
        block._bytes[:_ALIGNMENT] = namespace(block._bytes).asarray(np.frombuffer(pattern, "u1"))
        block.synchronize()
        if block._file is not None and (handle or not gpu):
            file = os.getpid(), block._file, os.fstat(block._file).st_ino
            block.exported = ExportedBlock(ipc.machine_id(), *file, host_bytes, pattern, handle)
            _OWN[pattern] = block
        return block

    @classmethod
    def open(cls, exported: ExportedBlock, populate: bool = False) -> SharedBlock:
        """Map a block, for the current GPU if it is on one. Raise ``OSError`` if that fails.

        With ``populate``, all its pages count in this process's resident memory at once.
        """
        if exported.is_own:
            return _OWN[exported.pattern]
        block, folder = cls(), f"/proc/{exported.pid}"
        path = f"{folder}/fd/{exported.descriptor}"
        if exported.machine != ipc.machine_id() or os.stat(path).st_ino != exported.inode:
            raise OSError("the memory is on another machine, or in another container")
        block._owner = block._keep(os.open(f"{folder}/task/{exported.pid}/stat", os.O_RDONLY))
        block._map(os.open(path, os.O_RDWR), exported.host_bytes, populate)
        if handle := exported.on_gpu:
            block._bytes = ipc.open_array(handle)
            ipc.close_mappings(handle.owner, handle.handle)  # It now ends with its last view.
        locked([block], lambda: block._prove(exported.pattern))
        return block

    def _keep(self, descriptor: int) -> int:
        weakref.finalize(self, os.close, descriptor).atexit = False
        return descriptor

    def _map(self, descriptor: int, nbytes: int, populate: bool = False) -> None:
        self._file = self._keep(descriptor)
        flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if populate else 0)
        try:
            self._view(memoryview(mmap.mmap(descriptor, nbytes, flags)))
        except ValueError as error:
            raise OSError(f"the shared file has another size: {error}") from None

    def _view(self, memory: memoryview) -> None:
        self.header = memory[:_HEADER_BYTES].cast("q")
        self._bytes = np.frombuffer(memory, np.uint8)[_HEADER_BYTES:]

    def _prove(self, pattern: bytes) -> None:
        """Read and write known bytes with kernels, as peer access can be reported and not work."""
        xp, known = namespace(self._bytes), np.frombuffer(pattern, np.uint8)
        fresh = np.frombuffer(os.urandom(_ALIGNMENT), np.uint8)
        if self.is_open() and (to_host(~self._bytes[:_ALIGNMENT]) == ~known).all():
            place = self._bytes[_ALIGNMENT:_PROBE_BYTES]
            xp.invert(xp.asarray(fresh), out=place)
            if (to_host(~place) == fresh).all():
                return
        raise OSError("the mapped memory does not hold what its owner wrote")

    @property
    def on_gpu(self) -> bool:
        return on_gpu(self._bytes)

    @property
    def device(self) -> int | None:
        return device_of(self._bytes)

    def arrays(self, columns: Columns, rows: int) -> dict[str, Array]:
        """Return views of the bytes as arrays. ``block_bytes`` gives the room that they take."""
        memory: Any = self._bytes
        views, start = {}, _PROBE_BYTES
        for name, (count, dtype) in columns.items():
            place = (memory.data + start,) if self.on_gpu else (memory, start)
            views[name] = namespace(memory).ndarray((rows, count), dtype, *place)
            start += block_bytes({name: (count, dtype)}, rows)
        return views

    def synchronize(self) -> None:
        """Wait for this thread's work on the current GPU, after which other processes see it."""
        if self.on_gpu:
            ipc.synchronize()

    def close(self) -> None:
        """Tell every process to let go of the block. Its memory ends with the last reference."""
        self.header[_CLOSED] = 1

    def discard(self) -> None:
        """Free the host pages of a closed block that nobody uses, whoever still maps them."""
        memory = self.header.obj
        if isinstance(memory, mmap.mmap) and len(memory) > _HEADER_BYTES:
            with suppress(OSError):  # They then end with the last reference.
                memory.madvise(mmap.MADV_REMOVE, _HEADER_BYTES)

    @property
    def closed(self) -> bool:
        return bool(self.header[_CLOSED])

    def is_open(self) -> bool:
        """Return whether the owner has not closed the block, and has not died or been killed."""
        if self.closed or self._owner is None:
            return not self.closed
        try:
            fields = os.pread(self._owner, 1024, 0).rpartition(b")")[2].split(None, 29)
        except OSError:
            return False
        flags, pending_signals = int(fields[6]), int(fields[28])
        return not (flags & _DYING or pending_signals >> signal.SIGKILL - 1 & 1)

    def lock_file(self) -> BinaryIO:
        """Open the file anew. A lock belongs to one opening, so it excludes other threads too."""
        path = os.devnull if self._file is None else f"/proc/self/fd/{self._file}"
        _LOCK_FILES.add(file := open(path, "rb", 0))  # noqa: SIM115
        return file

    def spare_lock_file(self) -> BinaryIO:
        try:
            file = self.spare_files.pop()
        except IndexError:
            return self.lock_file()
        return self.lock_file() if file.closed else file  # A fork closes those that it inherits.

    def lock(self, file: BinaryIO) -> None:
        if self._file is not None:
            fcntl.flock(file, fcntl.LOCK_EX)

    def unlock(self, file: BinaryIO) -> None:
        """Release the lock, which closing the file would not if a fork has copied that."""
        if self._file is not None:
            fcntl.flock(file, fcntl.LOCK_UN)


def locked(blocks: Sequence[SharedBlock], work: Callable[[], Result]) -> Result:
    """Call ``work`` with the blocks locked, in their order. Signal handlers wait meanwhile.

    This is no context manager, as an interrupt within one's own code would leave a lock held.
    """
    return deferring_handlers(lambda: _locked(blocks, work))


def _locked(blocks: Sequence[SharedBlock], work: Callable[[], Result]) -> Result:
    if not blocks:
        return work()
    block = blocks[0]
    file = block.spare_lock_file()
    try:
        try:
            block.lock(file)
            result = _locked(blocks[1:], work)
        finally:
            block.unlock(file)
    except BaseException:
        file.close()  # This releases the lock if the interrupt came before it was unlocked.
        raise
    block.spare_files.append(file)
    return result


def _close_all(files: list[BinaryIO]) -> None:
    while files:
        files.pop().close()


if hasattr(os, "register_at_fork"):
    # A fork's copy of a file, spare or in use, would keep its lock held after the parent is killed.
    os.register_at_fork(after_in_child=lambda: _close_all(list(_LOCK_FILES)))


def block_bytes(columns: Columns, rows: int) -> int:
    """Return the bytes that a block needs for these arrays."""
    sizes = (rows * count * dtype.itemsize for count, dtype in columns.values())
    return sum(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)


def _anonymous_file(nbytes: int) -> int:
    if not hasattr(os, "memfd_create"):
        raise OSError("only Linux has anonymous files")
    descriptor = os.memfd_create("dindex-table")
    try:
        os.fchmod(descriptor, 0o600)
        os.ftruncate(descriptor, nbytes)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _allocate_on_gpu(nbytes: int) -> tuple[Array, ipc.ExportedArray | None]:
    """Allocate from the pool, whose limit applies, and leave it only if CUDA cannot share it."""
    import cupy

    with suppress(ipc.IpcError):
        memory = cupy.empty(max(nbytes, ipc.PAGE_BYTES), np.uint8)
        return memory, ipc.export_array(memory)
    del memory
    cupy.cuda.runtime.deviceSynchronize()  # Only then can the driver take it back from the pool.
    with suppress(ipc.IpcError):
        memory = ipc.allocate(nbytes)
        return memory, ipc.export_array(memory)
    memory = None
    return cupy.empty(nbytes, np.uint8), None
