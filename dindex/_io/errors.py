"""Errors that name the file and the cause in one line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dindex._io.redaction import redacted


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
        raise JobError(f"{redacted(str(subject))}: {_with_flag(cause_of(error))}") from error


def _with_flag(message: str) -> str:
    """Spell an op's closing advice to pass an axis as the command's option."""
    return re.sub(r"(?<=pass )(\w+)=(?=\d+$)", lambda m: f"--{m[1].replace('_', '-')} ", message)


def cause_of(error: BaseException) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    printable = "".join(c if c.isprintable() else " " for c in text)
    return " ".join(printable.split()) or type(error).__name__
