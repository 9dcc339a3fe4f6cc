"""The ``dindex`` command as a process of its own, which ``python -m dindex`` starts too."""

import atexit
import gc

from dindex import _cli

#: The new objects between two runs of the garbage collector. Imports make a million that stay, and
#: with Python's default it would search them over and over.
GC_THRESHOLD = 100_000


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    # The interpreter would collect every module's objects, just before their memory is given back.
    atexit.register(gc.freeze)
    _cli.main(prog_name="dindex")


if __name__ == "__main__":
    main()
