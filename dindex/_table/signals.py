"""Hold a program's signal handlers off while the thread that would run them has shards locked.

A handler that saves the table, as when a batch system ends a job, would wait for those locks for
ever. Blocking the signal would not do: another thread takes it, and Python still runs the handler.
"""

import signal
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import TypeVar

Result = TypeVar("Result")

#: The signals by which users, timers and batch systems ask for a checkpoint. To look at every
#: signal would take longer than a small lookup.
_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGALRM")
    if hasattr(signal, name)
]


def deferring_handlers(work: Callable[[], Result]) -> Result:
    """Call ``work``, and only then the handlers of the signals that came meanwhile.

    Python's own ``KeyboardInterrupt`` is not deferred, as it calls no table.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    handlers = {
        number: handler
        for number in _SIGNALS
        if callable(handler := signal.getsignal(number))
        and handler is not signal.default_int_handler
    }
    if not handlers:
        return work()
    with ExitStack() as deferred, ExitStack() as restoring:

        def defer(number: int, frame: FrameType | None) -> None:
            deferred.callback(handlers[number], number, frame)

        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, defer)
        return work()
