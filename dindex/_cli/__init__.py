"""The ``dindex`` command."""

from dindex._cli.commands import main

__all__ = ["main"]
