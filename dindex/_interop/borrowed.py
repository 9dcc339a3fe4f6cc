"""Keeping another library's GPU memory alive until the work that reads it is done.

DLPack and the CUDA array interface order our work after the lender's. But the lender may use the
memory again as soon as the last reference is gone, and a call returns while its kernels still run.
"""

import atexit
import ctypes
import sys
import threading
import time
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from queue import SimpleQueue
from typing import Any

from dindex._core.devices import cuda_driver, is_capturing, using_device

#: Seconds between looks at unfinished work. To wake for each array would take the GIL from calls.
_PAUSE = 0.002
#: CU_STREAM_CAPTURE_MODE_RELAXED
_RELAXED = 2


def borrowed(view: Any, lender: object) -> Any:
    """Return ``view``, a new CuPy array of ``lender``'s memory, and keep that memory alive.

    It is kept until the work on the current stream is done.
    """
    device = view.data.device_id
    stream = sys.modules["cupy"].cuda.get_current_stream(device)
    with using_device(device):
        # In a capture nothing runs yet, and whoever launches the graph keeps its inputs.
        if not (is_capturing(stream) or _left_to_pytorch(lender, stream)):
            _keeper(device).open(view, lender, stream)
    return view


def _left_to_pytorch(lender: Any, stream: Any) -> bool:
    """Have PyTorch's allocator guard its own memory for its own current stream, if this is both.

    It can then reuse the memory on that stream at once, so a loop that runs far ahead of the GPU
    does not pile up its temporaries.
    """
    torch: Any = sys.modules.get("torch")
    tensor: Any = getattr(torch, "Tensor", ())
    if not isinstance(lender, tensor):
        return False
    current = torch.cuda.current_stream(lender.device)
    # Memory that PyTorch has itself borrowed cannot be resized.
    own = lender.untyped_storage().resizable() and torch.cuda.get_allocator_backend() == "native"
    if not own or current.cuda_stream != stream.ptr:
        return False
    lender.record_stream(current)
    return True


@dataclass(slots=True)
class _Loan:
    view: weakref.ref[Any]
    #: All that keeps the memory alive.
    owners: object
    stream: Any
    #: The event that follows the last work on the memory.
    end: Any = None


class _Keeper:
    """Holds the loans of one GPU on a thread, and drops each once its work is done."""

    def __init__(self, device: int) -> None:
        self._cuda, self._device = sys.modules["cupy"].cuda, device
        self._open: dict[int, _Loan] = {}
        # Unlike a lock, this queue is safe to use inside the garbage collector.
        self._arrivals: SimpleQueue[_Loan | None] = SimpleQueue()
        self._by_stream: defaultdict[int, deque[_Loan]] = defaultdict(deque)
        self._spare_events: list[Any] = []
        self._thread = threading.Thread(target=self._watch, name="dindex-borrowed", daemon=True)
        self._running = False
        with suppress(RuntimeError):  # A Python that is exiting starts no thread, and keeps all.
            self._thread.start()
            self._running = True
            atexit.register(self.stop)

    def open(self, view: Any, lender: object, stream: Any) -> None:
        reference = weakref.ref(view, self._close)
        self._open[id(reference)] = _Loan(reference, (view.data, lender), stream)

    def stop(self) -> None:
        """Stop the thread at exit.

        Python would otherwise kill the thread, and inside a lender's C++ that is an abort.
        """
        self._running = False
        self._arrivals.put(None)
        self._thread.join()

    def _close(self, reference: weakref.ref[Any]) -> None:
        """Hand a loan to the thread once its view is collected.

        The view is the base of all others, so when it dies all work on them is launched.
        """
        if self._running:
            loan = self._open.pop(id(reference))
            with using_device(self._device):
                self._mark_end(loan)
            self._arrivals.put(loan)

    def _mark_end(self, loan: _Loan) -> None:
        """Record the loan's last event, unless it would become part of a captured graph."""
        if is_capturing(loan.stream):
            return
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = self._cuda.Event(disable_timing=True)
        loan.end = loan.stream.record(event)

    def _watch(self) -> None:
        self._cuda.runtime.setDevice(self._device)
        _ignore_other_threads_captures()
        while self._take_arrivals():
            self._drop_finished()
            time.sleep(_PAUSE)

    def _take_arrivals(self) -> bool:
        """Collect new loans, sleeping while there are none. Return false to stop."""
        while not (self._by_stream and self._arrivals.empty()):
            if (loan := self._arrivals.get()) is None:
                return False
            self._by_stream[loan.stream.ptr].append(loan)
        return True

    def _drop_finished(self) -> None:
        for stream, loans in list(self._by_stream.items()):
            if loans[0].end is None:
                self._mark_end(loans[0])
            while loans and loans[0].end is not None and loans[0].end.done:
                self._spare_events.append(loans.popleft().end)
            if not loans:
                del self._by_stream[stream]


_keeper = cache(_Keeper)


def _ignore_other_threads_captures() -> None:
    """Let this thread query events without spoiling a capture in CUDA's global mode.

    CuPy does not wrap this call of the driver.
    """
    cuda_driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))
