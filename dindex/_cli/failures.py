"""Failures as one line that names the file and the cause."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dindex._io.errors import cause_of


class WrongCall(click.ClickException):
    exit_code = 2


@contextmanager
def one_line_errors(verbose: bool) -> Iterator[None]:
    try:
        yield
    except click.ClickException:
        raise
    except Exception as error:
        if verbose:
            traceback.print_exc()
        raise click.ClickException(cause_of(error)) from error
