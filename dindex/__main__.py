"""The ``dindex`` command as a process of its own, which ``python -m dindex`` starts too."""

import atexit
import gc

from dindex import _cli
from dindex._cli.allocator import share_one_arena

#: The new objects between two runs of the garbage collector. Imports make about half as many, which
#: all stay, so a short job never searches them.
GC_THRESHOLD = 1_000_000


def main() -> None:
    share_one_arena()
    gc.set_threshold(GC_THRESHOLD)
    # The interpreter would collect every module's objects, just before their memory is given back.
    atexit.register(gc.freeze)
    _cli.main(prog_name="dindex")


if __name__ == "__main__":
    main()
