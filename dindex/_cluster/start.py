"""Turn a config into a connected client, and close whatever that started."""

from __future__ import annotations

import logging
import os
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dask.utils import parse_timedelta
from distributed import Client, LocalCluster, Nanny, Scheduler, Security, Worker
from distributed.core import Server

from dindex._cluster.config import check_count, check_keys, check_options, load_config
from dindex._cluster.exposure import unprotected, uses_ucx
from dindex._cluster.gpus import auto_finds_gpus, cuda_cluster_problem, ucx_problem
from dindex._cluster.joining import wait_for_count
from dindex._cluster.spilling import fractions_of_slices, spilling_defaults
from dindex._core import dask_compat

logger = logging.getLogger("dindex")


class ClusterClient(Client):
    """A ``distributed.Client`` that also closes the cluster that was started for it."""

    def __init__(self, started: ExitStack, **options: Any) -> None:
        self._started_for_client = started
        super().__init__(**options)

    def close(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().close(*args, **kwargs)
        finally:
            if not self.asynchronous:  # The event loop cannot wait for itself.
                self._started_for_client.close()


def cluster(
    config: str | os.PathLike[str] = "auto", *, set_as_default: bool = True, **options: Any
) -> Client:
    """Start or join a Dask cluster, and return a client that is connected to it.

    Parameters
    ----------
    config : str or path
        A YAML file, a scheduler's address, or the name of a config that comes with dindex:
        ``"auto"`` (every visible GPU, else the CPU), ``"cpu"``, ``"gpu"``, ``"multi-gpu"``,
        ``"nvlink"`` or ``"multi-node"``.
    set_as_default : bool
        Whether ``compute`` and ``persist`` use this cluster until the client is closed.
    **options
        Added to the config's own, which they override.

    Returns
    -------
    distributed.Client
        Its ``close()``, or the end of a ``with`` block, also closes the cluster, unless that was
        only joined.

    Raises
    ------
    ValueError
        If the config cannot be read, or has a wrong key or value.
    RuntimeError
        If it asks for GPUs and none work.
    TimeoutError
        If a cluster to join has not started, or has fewer than ``n_workers``, in time.

    Examples
    --------
    >>> import dask.array as da
    >>> import dindex as dx
    >>> with dx.cluster("cpu", processes=False):
    ...     print(da.arange(4, chunks=2).sum().compute())
    6
    >>> client = dx.cluster("cpu", processes=False)  # In a notebook, with no block.
    >>> client.close()
    """
    started = ExitStack()
    with ExitStack() as on_failure:
        on_failure.push(started)
        try:
            options = load_config(config) | options
            kind = _choose_type(options)
            if isinstance(options.get("security"), dict):
                options["security"] = _security(options["security"])
            expected = None
            if kind == "remote":
                _check_remote(options)
                expected = options.pop("n_workers", None)
                patience = parse_timedelta(options.pop("worker_timeout", None) or "10m")
            else:
                options = {"address": started.enter_context(_start(kind, options))}
        except ValueError as error:
            raise ValueError(f"cluster {os.fspath(config)!r}: {error}") from None
        client = ClusterClient(started, set_as_default=set_as_default, **options)
        on_failure.callback(client.close)
        if expected:
            wait_for_count(client, expected, patience)
        if kind == "cuda" or (kind == "remote" and _any_gpu_worker(client)):
            # This imports dask.array, which a cluster of CPUs need not wait for.
            from dindex._dask.direct_transfers import configure_transfers

            configure_transfers(client)
        on_failure.pop_all()
        return client


def has_gpu_workers(client: Client) -> bool:
    """Return whether dask-cuda started every worker, on this machine or another."""
    answers = client.run(is_gpu_worker)
    return bool(answers) and all(answers.values())


def is_gpu_worker(dask_worker: Worker) -> bool:
    return any(type(p).__module__.startswith("dask_cuda") for p in dask_worker.plugins.values())


def _any_gpu_worker(client: Client) -> bool:
    """Return whether dask-cuda started any worker that can also import dindex."""
    return any(client.run(is_gpu_worker, on_error="ignore").values())


def _choose_type(options: dict[str, Any]) -> str:
    """Remove ``type`` from ``options`` and return it, with ``auto`` resolved."""
    joins = "address" in options or "scheduler_file" in options
    kind = str(options.pop("type", "remote" if joins else "auto")).lower()
    if kind not in ("auto", "cpu", "cuda", "remote"):
        raise ValueError(f"type must be auto, cpu, cuda or remote, not {kind!r}")
    if kind != "auto":
        return kind
    return "cuda" if auto_finds_gpus() else "cpu"


def _security(options: dict[str, Any]) -> Security:
    check_keys(options, dask_compat.security_options())
    for key, value in options.items():
        if key.endswith(("_file", "_cert", "_key")) and value and not Path(value).is_file():
            raise ValueError(f"{key}: there is no file {value}")
    return Security(**options)


def _check_remote(options: dict[str, Any]) -> None:
    of_client = ["address", "scheduler_file", "security", "timeout", "direct_to_workers"]
    check_keys(options, [*of_client, "n_workers", "worker_timeout"])
    if options.get("n_workers") is not None:
        check_count("n_workers", options["n_workers"])
    file = options.get("scheduler_file")
    if bool(file) == bool(options.get("address")):
        raise ValueError("give either address or scheduler_file")
    # The client would wait for the file for ever.
    deadline = time.monotonic() + parse_timedelta(options.get("timeout") or "30s")
    while file and not Path(file).exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"no scheduler has written {file}")
        time.sleep(0.1)


def _start(kind: str, options: dict[str, Any]) -> LocalCluster:
    cls = _cuda_cluster_class(options) if kind == "cuda" else LocalCluster
    check_options(options, Worker, Nanny, LocalCluster, cls)
    check_options(options.get("scheduler_kwargs") or {}, Server, Scheduler)
    # Workers would wait for a scheduler other than the one that starts here.
    if joining := [key for key in ("scheduler_file", "scheduler_ip") if options.get(key)]:
        raise ValueError(f"{joining[0]} is for joining a running cluster: use type: remote")
    if options.get("asynchronous"):
        raise ValueError("asynchronous must be false: dindex.cluster returns a client that blocks")
    if isinstance(level := options.get("silence_logs"), str):
        options["silence_logs"] = level.upper()
    # Left to itself, Dask serves the dashboard on every interface.
    options = {"dashboard_address": "127.0.0.1:0"} | options
    if not options.keys() & {"host", "ip", "interface"}:
        options["host"] = "127.0.0.1"
    if options.get("processes") is False:
        # Dask's default here, inproc, takes no host and serves HTTP on the network's address.
        options.setdefault("protocol", "tls" if options.get("security") else "tcp")
    if wide := unprotected(options):
        warnings.warn(
            f"this cluster is open to the network without TLS ({', '.join(wide)}): whoever "
            "reaches its ports can see its work or run code as you",
            stacklevel=3,
        )
    if kind == "cuda":
        if env := options.get("env"):
            cls = _with_environment(cls, env)
            if "CUDA_VISIBLE_DEVICES" in env:
                options.setdefault("CUDA_VISIBLE_DEVICES", str(env["CUDA_VISIBLE_DEVICES"]))
        options = spilling_defaults(options) | options | fractions_of_slices(options)
    logger.info("starting a %s", cls.__name__)
    return cls(**options)


def _cuda_cluster_class(options: dict[str, Any]) -> type[LocalCluster]:
    if problem := cuda_cluster_problem():
        raise RuntimeError(f"a GPU cluster cannot start: {problem}")
    if uses_ucx(options) and (problem := ucx_problem()):
        raise RuntimeError(problem)
    from dask_cuda import LocalCUDACluster

    return LocalCUDACluster


def _with_environment(cls: Any, env: dict[str, Any]) -> type[LocalCluster]:
    """Return a subclass that keeps ``env``, which dask-cuda replaces with the worker's GPU."""

    class LocalCUDACluster(cls):
        def new_worker_spec(self) -> dict[Any, Any]:
            specs = super().new_worker_spec()
            for spec in specs.values():
                spec["options"]["env"] = env | spec["options"]["env"]
            return specs

    return LocalCUDACluster
