"""Failures as one line that names the file and the cause."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import click


class WrongCall(click.ClickException):
    exit_code = 2


class JobError(Exception):
    """A failure whose message already names its file. It may be raised on a worker."""


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put ``subject`` in front of any error that does not name its own."""
    try:
        yield
    except (JobError, click.ClickException):
        raise
    except Exception as error:
        raise JobError(f"{subject}: {_with_flag(_cause(error))}") from error


@contextmanager
def one_line_errors(verbose: bool) -> Iterator[None]:
    try:
        yield
    except click.ClickException:
        raise
    except Exception as error:
        if verbose:
            traceback.print_exc()
        raise click.ClickException(_cause(error)) from error


def _with_flag(message: str) -> str:
    """An op's closing advice to pass an axis, as the command spells it."""
    return re.sub(r"(?<=pass )(\w+)=(?=\d+$)", lambda m: f"--{m[1].replace('_', '-')} ", message)


def _cause(error: BaseException) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    printable = "".join(c if c.isprintable() else " " for c in text)
    return " ".join(printable.split()) or type(error).__name__
