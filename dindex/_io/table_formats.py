"""Refuse Delta Lake, Iceberg and Hudi tables, whose Parquet files are not their rows.

These formats keep deleted, overwritten and uncommitted rows in the folder. Only a table's log says
which rows count.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from dindex._io.locations import Location, children, map_requests

#: The folders by which the formats are known.
TABLE_MARKS = ("_delta_log", ".hoodie", "metadata")
#: The files in an Iceberg table's ``metadata`` folder, as its two kinds of catalog name them.
_ICEBERG_METADATA = re.compile(
    r"(v\d+|\d{5,}(-.+)?)(\.\w+)?\.metadata\.json(\.gz)?|version-hint\.text|snap-\d.*\.avro"
)


def refuse_table_folders(folders: Iterable[Location]) -> None:
    """Raise an error if a folder, given by its real path, is a table or lies within one."""
    suspects = sorted({above for x in folders for above in (x, *x.parents)}, key=str)
    if suspects:
        map_requests(suspects[-1], _refuse_table, suspects)


def refuse_table_files(files: Iterable[Location]) -> None:
    """Raise an error if several files belong to one table, as those of a shell pattern would.

    One file that is named alone is read as the file that it is.
    """
    counts = Counter(folder for file in {x.resolve() for x in files} for folder in file.parents)
    refuse_table_folders(folder for folder, count in counts.items() if count > 1)


def _refuse_table(folder: Location) -> None:
    if table := _table_format(folder):
        raise ValueError(
            f"{folder} is {table} table, whose files may hold rows that were deleted or "
            "overwritten: export its current rows as plain Parquet, to a folder outside it"
        )


def _table_format(folder: Location) -> str | None:
    delta, hudi, iceberg = (folder / name for name in TABLE_MARKS)
    if _is_folder(delta):
        return "a Delta Lake"
    if _is_folder(hudi):
        return "a Hudi"
    with suppress(PermissionError):
        if _is_folder(iceberg) and any(map(_ICEBERG_METADATA.fullmatch, children(iceberg))):
            return "an Iceberg"
    return None


def _is_folder(path: Location) -> bool:
    # A user who may read the data may still be shut out of the folders above it.
    with suppress(PermissionError):
        return path.is_dir()
    return False
