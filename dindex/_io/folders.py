"""Which files a folder of Parquet has, and the partition keys in their paths."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
from dask.utils import natural_sort_key

from dindex._io.table_formats import refuse_table_folders

#: How the names of a writer's own notes and drafts begin.
_SKIPPED = ("_", ".")


def parquet_files(path: Path) -> list[Path]:
    """The file, or a folder's files with part.2 before part.10 and no _metadata or _SUCCESS."""
    files, folders = _walk(path)
    if folders:
        refuse_table_folders(folders | {x.resolve().parent for x in files if x.is_symlink()})
    if not files:
        raise ValueError("the folder has no Parquet files")
    return sorted(files, key=lambda file: natural_sort_key(str(file)))


def is_read_with(folder: Path, file: Path) -> bool:
    """Whether it is one of the folder's files, or would be once it is written."""
    (files, folders), file = _walk(folder), file.resolve()
    below = (file.relative_to(x).parts for x in folders if x in file.parents)
    is_listed = any(not any(name.startswith(_SKIPPED) for name in names) for names in below)
    return is_listed or file in map(Path.resolve, files)


def _walk(path: Path) -> tuple[list[Path], set[Path]]:
    """The files, and the real paths of their folders.

    A glob would pass over linked folders, and over those that cannot be read.
    """
    files, seen, pending = [], set(), deque([path])
    while pending:
        if (entry := pending.pop()).is_file():
            files.append(entry)
            continue
        try:
            inside = [inner for inner in entry.iterdir() if not inner.name.startswith(_SKIPPED)]
        except OSError as error:
            raise ValueError(f"{entry.name} cannot be read ({error.strerror})") from error
        # A folder counts once, and under its own name rather than that of a link.
        if entry.resolve() not in seen:
            seen.add(entry.resolve())
            for inner in sorted(inside):
                (pending.appendleft if inner.is_symlink() else pending.append)(inner)
    return files, seen


def partition_keys(labels: Sequence[Path], column: str | None) -> dict[Path, pa.Scalar]:
    """For each file below a folder ``column=value``, that value: an int64 if all of them are.

    Two spellings of one number, such as the postcodes 01234 and 1234, keep all as strings.
    """
    if not column:
        return {}
    hive = ds.HivePartitioning(pa.schema({column: pa.string()}))
    found = {label: ds.get_partition_keys(hive.parse(label.as_posix())) for label in labels}
    texts = {label: keys[column] for label, keys in found.items() if keys}
    distinct = {text: "" for text in texts.values() if text is not None}
    kind = pa.string() if why_no_numbers(distinct) else pa.int64()
    return dict(zip(texts, pa.array(texts.values(), pa.string()).cast(kind), strict=True))


def why_no_numbers(texts: Mapping[str, str]) -> str | None:
    """Why some partition keys, each given with one of its files, must stay strings."""
    spellings: dict[int, str] = {}
    for text, file in texts.items():
        # Arrow would also read 0x10, and Python 1_0.
        if not re.fullmatch(r"-?[0-9]{1,99}", text) or not -(2**63) <= int(text) < 2**63:
            return f"{text!r} in {file} is no int64"
        if (other := spellings.setdefault(int(text), text)) != text:
            return f"{text!r} in {file} and {other!r} would be one number"
    return None
