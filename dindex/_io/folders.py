"""Find the Parquet files of an input: one file, a folder, or a glob pattern."""

from __future__ import annotations

import glob
from collections import deque
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from dask.utils import natural_sort_key

from dindex._io.destinations.bucket import MARKER
from dindex._io.locations import Location, children, map_requests, names_below
from dindex._io.table_formats import TABLE_MARKS, refuse_table_folders
from dindex._io.urls import NO_BUCKET, Url

#: How the names of a writer's own notes and drafts begin.
_SKIPPED = ("_", ".")


def is_pattern(path: Location) -> bool:
    """Tell whether a path is a glob pattern. One that exists is not, whatever its characters."""
    return glob.has_magic(str(path)) and not path.exists()


def missing(path: Location) -> FileNotFoundError:
    """Make the error for an input that is not there."""
    if isinstance(path, Url) and path.lacks_bucket():
        return FileNotFoundError(NO_BUCKET)
    if glob.has_magic(str(path)):
        return FileNotFoundError("no file matches the pattern")
    return FileNotFoundError("no such key" if isinstance(path, Url) else "no such file or folder")


def parquet_files(path: Location) -> list[Location]:
    """List an input's files, with part.2 before part.10, and no _metadata or _SUCCESS."""
    if path.is_file():
        return [path]
    found = matches(path) if is_pattern(path) else {path: True} if path.exists() else {}
    if not found:
        raise missing(path)
    files, folders = _walk(found)
    # The folders of files that a pattern names, or that are links.
    folders |= {x.resolve().parent for x in files if x in found or _is_link(x)}
    refuse_table_folders(folders)
    if not files:
        raise ValueError("the folder has no Parquet files")
    if any(file.name == MARKER for file in files):
        raise ValueError("a job is replacing it, or was stopped while it did: run that job again")
    return sorted(files, key=lambda file: natural_sort_key(str(file)))


def is_writers_own(path: Location, inputs: Sequence[Location]) -> bool:
    """Tell whether an input is a writer's note or draft that a shell's ``*`` gave beside the data.

    Examples are ``_SUCCESS`` and ``_temporary``. A name that ends in .parquet is meant to be read.
    """
    if not path.name.startswith(_SKIPPED) or path.name.endswith(".parquet"):
        return False
    return any(x.parent == path.parent and not x.name.startswith(_SKIPPED) for x in inputs)


def without_repeats(inputs: Sequence[Sequence[Location]]) -> list[list[Location]]:
    """Keep each file in only one of several inputs, which overlap if a shell expanded ``**``.

    As within one input, a folder counts once, under its own name rather than that of a link.
    """
    real = {folder: folder.resolve() for folder in {x.parent for files in inputs for x in files}}
    places = [(n, file) for n, files in enumerate(inputs) for file in files]
    first: dict[Location, tuple[int, Location]] = {}
    # A link's name may lack the partition keys that the folder's own name has.
    for n, file in sorted(places, key=lambda x: _count_links(x[1].parent, real[x[1].parent])):
        first.setdefault(real[file.parent] / file.name, (n, file))
    kept = set(first.values())
    return [[file for file in files if (n, file) in kept] for n, files in enumerate(inputs)]


def _count_links(folder: Location, real: Location) -> int:
    """Count the names in a folder's path that are not in its real path, such as those of links."""
    return len({*folder.parts} - {*real.parts, ".."})


def is_read_with(path: Location, file: Location) -> bool:
    """Tell whether a file is among those of a folder or pattern, or would be once it is written."""
    file = file.resolve()
    if isinstance(path, Url) != isinstance(file, Url):
        return False
    if is_pattern(path):
        root = _existing_parent(path)
        below = root.resolve() in file.parents
        return below and _is_match(names_below(root, path), names_below(root.resolve(), file))
    if not path.is_dir():
        return False
    files, folders = _walk({path: True}) if isinstance(path, Path) else ([], {path})
    is_listed = any(_is_match((), names_below(x, file)) for x in folders if x in file.parents)
    return is_listed or file in (x.resolve() for x in files)


def matches(pattern: Location) -> dict[Location, bool]:
    """Return what a pattern matches, and whether each is a folder.

    ``glob`` would pass over a folder that cannot be read, and count a linked one twice.
    """
    root = _existing_parent(pattern)
    found = {root: True} if root.is_dir() else {}
    for part in names_below(root, pattern):
        folders = _distinct(x for x, is_folder in found.items() if is_folder)
        if part == "**":
            found = dict.fromkeys(_with_subfolders(folders), True)
        else:
            inside = _inside(folders).items()
            found = {x: is_folder for x, is_folder in inside if _is_name_match(part, x.name)}
    return found


def _existing_parent(pattern: Location) -> Location:
    """Return the folder at which a pattern starts: the last before its first wildcard."""
    plain = (x for x in pattern.parents if not is_pattern(x))
    return next(plain, pattern)


def _is_name_match(part: str, name: str) -> bool:
    is_hidden = name.startswith(_SKIPPED) and not part.startswith(_SKIPPED)
    return name == part or (fnmatchcase(name, part) and not is_hidden)


def _is_match(parts: Sequence[str], names: Sequence[str]) -> bool:
    """Tell whether a pattern's parts match a path, or a folder in which the path is listed."""
    if not parts:
        return not any(name.startswith(_SKIPPED) for name in names)
    if parts[0] == "**" and _is_match(parts[1:], names):
        return True
    rest = parts if parts[0] == "**" else parts[1:]
    return bool(names) and _is_name_match(parts[0], names[0]) and _is_match(rest, names[1:])


def _inside(folders: Sequence[Location]) -> dict[Location, bool]:
    listings = map_requests(folders[0], _children, folders) if folders else []
    pairs = zip(folders, listings, strict=True)
    return {folder / name: kind for folder, listing in pairs for name, kind in listing.items()}


def _with_subfolders(folders: list[Location]) -> list[Location]:
    level, seen = folders, {x.resolve() for x in folders}
    while level:
        inside = (x for x, is_folder in _inside(level).items() if is_folder)
        level = _distinct(x for x in inside if not x.name.startswith(_SKIPPED))
        folders = folders + level
        # A link may lead back up.
        level = [x for x in level if x.resolve() not in seen]
        seen |= {x.resolve() for x in level}
    return _distinct(folders)


def _distinct(folders: Iterable[Location]) -> list[Location]:
    """Keep each folder once, under its own name rather than that of a link."""
    found: dict[Location, Location] = {}
    for folder in sorted(folders, key=lambda x: (x.resolve() != x.absolute(), _is_link(x), str(x))):
        found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _children(folder: Location) -> dict[str, bool]:
    try:
        return children(folder)
    except OSError as error:
        raise ValueError(f"{folder.name} cannot be read ({error.strerror})") from error


def _walk(entries: dict[Location, bool]) -> tuple[list[Location], set[Location]]:
    """Return the files at or below some entries, and the real folders that may be in a table."""
    files: list[Location] = []
    seen: set[Location] = set()
    pending = deque(sorted(entries, key=lambda x: (not _is_link(x), str(x))))
    while pending:
        if isinstance(entry := pending.pop(), Url):
            keys = entry.objects() if entries[entry] else {"": {}}
            files += [entry / key for key in keys if _is_match((), key.split("/"))]
            seen |= {entry, *_marked_folders(entry, keys)} if entries[entry] else set()
        elif entry.is_file():
            files.append(entry)
        # A folder counts once, and under its own name rather than that of a link.
        elif entry.resolve() not in seen:
            seen.add(entry.resolve())
            for name in sorted(_children(entry)):
                if not name.startswith(_SKIPPED):
                    inner = entry / name
                    (pending.appendleft if inner.is_symlink() else pending.append)(inner)
    return list(dict.fromkeys(files)), seen


def _marked_folders(prefix: Url, keys: Iterable[str]) -> Iterable[Url]:
    """Pick the folders that may be tables from a listing, which saves asking about each."""
    for names in (key.split("/")[:-1] for key in keys):
        for n, name in enumerate(names):
            if name in TABLE_MARKS and _is_match((), names[:n]):
                yield prefix / "/".join(names[:n])
