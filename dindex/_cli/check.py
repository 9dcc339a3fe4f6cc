"""``dindex check``: each family of ops on a cluster's workers, and the links between their GPUs."""

from __future__ import annotations

import time
from collections.abc import Iterator
from importlib import import_module
from itertools import cycle
from typing import Any

import click
import dask.array as da
import numpy as np
from dask.utils import format_bytes
from distributed import Client

from dindex._cli.check_cases import FAMILIES, Case, Sample
from dindex._cli.job import can_use_gpus, on_workers
from dindex._cluster import is_gpu_worker
from dindex._core import dask_compat
from dindex._core.arrays import Array, to_host
from dindex._dask.direct_transfers import configure_transfers, links_within_machines
from dindex._io.errors import cause_of

#: Each input has two chunks for each worker, within these bounds.
MIN_CHUNKS, MAX_CHUNKS = 4, 64
#: The size of the chunk that measures a link, unless a worker would spill four of them.
LINK_BYTES = 256 << 20


class WrongAnswer(Exception):
    pass


def run_checks(client: Client) -> bool:
    """Print a line for each family of ops and each link, and return whether all were right."""
    gpu = can_use_gpus(client)
    click.echo(f"Checking {on_workers(client, gpu)}. The first calls compile their kernels.")
    sample = Sample(_Spreader(client, gpu))
    results = [_check_family(client, name, cases(sample)) for name, cases in FAMILIES.items()]
    results += _check_links(client)
    failed = results.count(False)
    click.echo(f"{failed} of {len(results)} checks failed." if failed else "All checks passed.")
    return not failed


class _Spreader:
    """Turns NumPy arrays into Dask arrays whose chunks are dealt out to all workers."""

    def __init__(self, client: Client, gpu: bool) -> None:
        workers = list(client.nthreads())
        self._client, self._workers = client, cycle(workers)
        self._chunks = min(max(2 * len(workers), MIN_CHUNKS), MAX_CHUNKS)
        self._module = "cupy" if gpu else "numpy"

    def __call__(self, x: np.ndarray[Any, Any]) -> da.Array:
        meta, chunks = _as_array(self._module, x[:0]), []
        for block, worker in zip(np.array_split(x, self._chunks), self._workers, strict=False):
            where: dict[str, Any] = {"workers": [worker], "allow_other_workers": True}
            future = self._client.submit(_as_array, self._module, block, pure=False, **where)
            chunks.append(da.from_delayed(future, block.shape, meta=meta))
        return da.concatenate(chunks)


def _as_array(module: str, block: np.ndarray[Any, Any]) -> Array:
    return import_module(module).asarray(block)


def _check_family(client: Client, family: str, cases: Iterator[Case]) -> bool:
    began, names = time.perf_counter(), []
    try:
        for name, result, expected in cases:
            names.append(name)
            if isinstance(result, da.Array):
                result = client.compute(result).result()
            _compare(name, np.asarray(to_host(result)), expected)
    except Exception as error:
        click.echo(f"{family:<12}FAILED  {cause_of(error)}")
        return False
    seconds = time.perf_counter() - began
    click.echo(f"{family:<12}ok  {seconds:5.1f} s  {', '.join(dict.fromkeys(names))}")
    return True


def _compare(name: str, actual: np.ndarray[Any, Any], expected: np.ndarray[Any, Any]) -> None:
    if actual.shape != expected.shape:
        raise WrongAnswer(f"{name} gave the shape {actual.shape}, and NumPy {expected.shape}")
    tolerance = 1e-4 if expected.dtype.kind == "f" else 0
    wrong = np.argwhere(~np.isclose(actual, expected, tolerance, tolerance))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        raise WrongAnswer(f"{name} gave {actual[at]} at {at}, and NumPy {expected[at]}")


def _check_links(client: Client) -> list[bool]:
    """Send a chunk each way between each two GPU workers of a machine, one pair at a time."""
    on_gpus = {address for address, is_gpu in client.run(is_gpu_worker).items() if is_gpu}
    if len(on_gpus) < 2:
        return []
    configure_transfers(client)
    names = {address: w["name"] for address, w in dask_compat.workers_of(client).items()}
    limits = filter(None, client.run(dask_compat.device_memory_limit).values())
    nbytes, results = min([LINK_BYTES, *(limit // 4 for limit in limits)]), []
    for (sender, receiver), link in sorted(links_within_machines(client, on_gpus).items()):
        pair = f"worker {names[sender]} -> {names[receiver]}: {link.kind}"
        try:
            # The first transfer also maps and pins memory.
            seconds = min(_time_transfer(client, sender, receiver, nbytes) for _ in range(2))
        except Exception as error:
            click.echo(f"{'link':<12}FAILED  {pair}: {cause_of(error)}")
            results.append(False)
            continue
        rate, cause = format_bytes(int(nbytes / seconds)), link.cause and f" ({link.cause})"
        click.echo(f"{'link':<12}ok  {pair}, {rate}/s{cause}")
        results.append(True)
    return results


def _time_transfer(client: Client, sender: str, receiver: str, nbytes: int) -> float:
    """Return how long a task waits for a chunk from another worker, and check what arrives."""
    chunk = client.submit(_numbers, nbytes // 4, workers=[sender], pure=False)
    client.submit(len, chunk, workers=[sender]).result()
    began = time.perf_counter()
    client.submit(len, chunk, workers=[receiver], pure=False).result()
    seconds = time.perf_counter() - began
    if not client.submit(_holds_numbers, chunk, workers=[receiver]).result():
        raise WrongAnswer("a chunk arrived with wrong values")
    return seconds


def _numbers(count: int) -> Array:
    return import_module("cupy").arange(count, dtype="int32")


def _holds_numbers(chunk: Array) -> bool:
    return bool((chunk == _numbers(len(chunk))).all())
