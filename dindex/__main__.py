"""``python -m dindex`` is the ``dindex`` command."""

from dindex._cli import main

if __name__ == "__main__":
    main(prog_name="dindex")
