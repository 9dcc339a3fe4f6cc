"""Cut axes into chunks, and limit how many there are."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

Chunks: TypeAlias = tuple[tuple[Any, ...], ...]

#: The most chunks that dindex cuts an array into: 30 TiB at Dask's default size.
MOST_CHUNKS = 250_000


def require_few(chunks: Sequence[Sequence[float]], given: int = 0) -> None:
    """Refuse too many ``chunks``, unless an input was ``given`` in as many."""
    count = math.prod(map(len, chunks))
    if count > max(MOST_CHUNKS, given):
        raise _too_many(count, *map(sum, chunks))


def split(length: int, step: int) -> tuple[int, ...]:
    """Return chunks of ``step``, and a shorter last one."""
    whole, rest = divmod(length, max(step, 1))
    if whole > MOST_CHUNKS:
        raise _too_many(whole + (rest > 0), length)
    return (max(step, 1),) * whole + ((rest,) if rest or not whole else ())


def grid(shape: Sequence[int], limit: int) -> Chunks:
    """Return blocks of at most ``limit`` values, each an unbroken run of the flat array."""
    if not math.prod(shape):
        return tuple((n,) for n in shape)
    chunks = tuple(split(n, limit // math.prod(shape[k + 1 :])) for k, n in enumerate(shape))
    require_few(chunks)
    return chunks


def _too_many(count: int, *shape: float) -> ValueError:
    return ValueError(
        f"a size of {' × '.join(f'{n:,}' for n in shape)} would take {count:,} chunks, and dindex "
        f"makes at most {MOST_CHUNKS:,}. If it comes from sparse labels, number them with "
        "dindex.factorize first. If it is meant, ask for larger chunks, with chunks= or with "
        "array.chunk-size and dindex.max-task-bytes in dask.config"
    )


def asked_for(size: int, chunks: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Return the chunks that a caller gave for ``size`` segments, as all lengths or as one."""
    if not chunks:
        return None
    return chunks if len(chunks) > 1 else split(size, chunks[0])
