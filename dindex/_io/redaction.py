"""Keep passwords, signatures and the keys of a store out of messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

SECRET_NAME = re.compile("key|secret|token|passw|credential|signature|auth", re.IGNORECASE)
#: What stands before a URL's host. A password that was not escaped may hold ``/`` and ``@``.
_USER = re.compile(r"(?<=://)(?:[^\s/:]*:(?P<password>\S*)|(?P<token>[^\s/]+))@")
#: Another ``?`` is a wildcard, which may well stand before a partition key, as in ``day=?/key=1``.
_SIGNED_QUERY = re.compile(
    r"(?P<url>://[^\s?]*)\?(?:[^\s&]*&)*"
    r"(?:[\w-]*(?:signature|token|secret|password)|sig)=(?P<signature>\S*)",
    re.IGNORECASE,
)


def redacted(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide these secrets in a text, and any URL's ``user:password@`` or signed query."""
    text = _SIGNED_QUERY.sub(r"\g<url>?***", _USER.sub("***@", text))
    # A message may quote a secret with its line breaks and backslashes escaped, or break it up.
    words = {word for x in secrets for word in (*x.split(), repr(x)[1:-1].strip()) if word}
    for word in sorted(words, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "***", text)
    return text


def secrets_of_options(options: Mapping[str, object]) -> Iterator[str]:
    """Yield the values of the options, at any depth, whose names say that they are secret."""
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from secrets_of_options(value)
        elif SECRET_NAME.search(name):
            yield str(value)


def secrets_of_url(url: str) -> Iterator[str]:
    """Yield a URL's password, token and signature, as a message may quote only a part of it."""
    solid = re.sub(r"\s", "_", url)
    for pattern, group in (_USER, "password"), (_USER, "token"), (_SIGNED_QUERY, "signature"):
        if (match := pattern.search(solid)) and match[group]:
            secret = url[slice(*match.span(group))]
            yield from (secret, *re.split("[:,&]", secret))
