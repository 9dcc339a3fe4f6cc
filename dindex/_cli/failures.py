"""Failures as one line that names the file and the cause, and holds no secret that was typed."""

from __future__ import annotations

import glob
import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from dindex._io.errors import cause_of
from dindex._io.redaction import SECRET_NAME, redacted, secrets_of_url

#: The key of the command line's secrets in ``Context.meta``.
_SECRETS = "dindex.secrets"
#: A name, or the start of JSON, and then its value. A path such as ``log/key=1`` is neither.
_SETTING = re.compile(r"""([\w.-]+)=(.*)|[{"']+([\w.-]+)["']?:(.*)""", re.DOTALL)


class WrongCall(click.ClickException):
    exit_code = 2


class RedactingGroup(click.Group):
    """Hides the secrets of a command line in its errors, as those quote what was mistyped."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_SECRETS] = list(_typed_secrets(args))
        with _redacting(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _redacting(ctx):
            return super().invoke(ctx)


@contextmanager
def one_line_errors(verbose: bool) -> Iterator[None]:
    try:
        yield
    except click.ClickException:
        raise
    except Exception as error:
        if verbose:
            secrets = click.get_current_context().meta[_SECRETS]
            click.echo(redacted(traceback.format_exc(), secrets), err=True, nl=False)
        raise click.ClickException(cause_of(error)) from error


@contextmanager
def _redacting(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except click.ClickException as error:
        message = error.format_message()
        if (safe := redacted(message, ctx.meta[_SECRETS])) == message:
            raise
        if isinstance(error, click.UsageError):
            raise click.UsageError(safe, error.ctx) from None
        raise type(error)(safe) from None


def _typed_secrets(args: Sequence[str]) -> Iterator[str]:
    """Yield what may be secret in a command line, even where it is in the wrong place."""
    for before, arg, following in zip(["", *args], args, [*args[1:], ""], strict=False):
        yield from secrets_of_url(arg)
        text = re.sub(r"^--[\w-]+=", "", arg)
        # A folder of partitions, such as key=1, looks like a setting.
        if not (match := _SETTING.fullmatch(text)) or glob.glob(text.partition("/")[0]):
            continue
        name, value = match[1] or match[3], match[2] or match[4] or ""
        is_json = value.startswith("{")
        if SECRET_NAME.search(text if is_json else name):
            # At a space before the value, the shell has made a further argument of it.
            if not value or (is_json and value.endswith(":")):
                yield following
            # In its place, it is quoted whole if at all, and a value like "test" spoils no URL.
            is_placed = "--storage-option" in (before, arg.partition("=")[0])
            yield text if is_placed else value
