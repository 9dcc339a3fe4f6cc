"""The partition keys in the paths of Parquet files, as in ``day=3/part.parquet``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

import pyarrow as pa

from dindex._io.locations import Location

_NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_in(file: Location) -> dict[str, str | None]:
    """Return the keys in a file's path as it was typed. Of two with one name, the inner counts."""
    pairs = (map(unquote, name.split("=", 1)) for name in file.parts[:-1] if "=" in name)
    return {name: None if value == _NULL else value for name, value in pairs}


def partition_keys(files: Iterable[Location], column: str | None) -> dict[Location, pa.Scalar]:
    """Return the key of each file below a folder ``column=value``: an int64 if all of them are.

    Two spellings of one number, such as the postcodes 01234 and 1234, keep all as strings.
    """
    texts = {file: keys[column] for file in files if column and column in (keys := keys_in(file))}
    if not texts:
        return {}
    distinct = {text: "" for text in texts.values() if text is not None}
    kind = pa.string() if why_no_numbers(distinct) else pa.int64()
    return dict(zip(texts, pa.array(texts.values(), pa.string()).cast(kind), strict=True))


def why_no_numbers(texts: Mapping[str, str]) -> str | None:
    """Say why some partition keys, each given with one of its files, must stay strings."""
    spellings: dict[int, str] = {}
    for text, file in texts.items():
        # Arrow would also read 0x10, and Python 1_0.
        if not re.fullmatch(r"-?[0-9]{1,99}", text) or not -(2**63) <= int(text) < 2**63:
            return f"{text!r} in {file} is no int64"
        if (other := spellings.setdefault(int(text), text)) != text:
            return f"{text!r} in {file} and {other!r} would be one number"
    return None
