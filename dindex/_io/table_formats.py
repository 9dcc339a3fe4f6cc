"""Refuse Delta Lake, Iceberg and Hudi tables, whose Parquet files are not their rows.

These formats keep deleted, overwritten and uncommitted rows in the folder. Only a table's log says
which rows count.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

#: The files in an Iceberg table's ``metadata`` folder, as its two kinds of catalog name them.
_ICEBERG_METADATA = re.compile(
    r"(v\d+|\d{5,}(-.+)?)(\.\w+)?\.metadata\.json(\.gz)?|version-hint\.text|snap-\d.*\.avro"
)


def refuse_table_folders(folders: Iterable[Path]) -> None:
    """Raise an error if a folder, given by its real path, is a table or lies within one."""
    for folder in sorted({above for x in folders for above in (x, *x.parents)}):
        _refuse_table(folder)


def refuse_table_files(files: Iterable[Path]) -> None:
    """Raise an error if several files belong to one table, as those of a shell pattern would.

    One file that is named alone is read as the file that it is.
    """
    counts = Counter(folder for file in {x.resolve() for x in files} for folder in file.parents)
    refuse_table_folders(folder for folder, count in counts.items() if count > 1)


def _refuse_table(folder: Path) -> None:
    if table := _table_format(folder):
        raise ValueError(
            f"{folder} is {table} table, whose files may hold rows that were deleted or "
            "overwritten: export its current rows as plain Parquet, to a folder outside it"
        )


def _table_format(folder: Path) -> str | None:
    if os.path.isdir(folder / "_delta_log"):
        return "a Delta Lake"
    if os.path.isdir(folder / ".hoodie"):
        return "a Hudi"
    with suppress(OSError):
        if any(map(_ICEBERG_METADATA.fullmatch, os.listdir(folder / "metadata"))):
            return "an Iceberg"
    return None
