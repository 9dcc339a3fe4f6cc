"""Finding the servers of a local cluster that other machines could reach without TLS."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import dask


def uses_ucx(options: Mapping[str, Any]) -> bool:
    transports = ("enable_tcp_over_ucx", "enable_nvlink", "enable_infiniband")
    return str(options.get("protocol")).startswith("ucx") or any(map(options.get, transports))


def unprotected(options: Mapping[str, Any]) -> list[str]:
    """Return the ``LocalCluster`` options, as text, that open a port to the network with no TLS."""
    keys = []
    if not (options.get("security") or dask.config.get("distributed.comm.require-encryption")):
        keys += ["host", "ip", "interface", "listen_address"]
    if not dask.config.get("distributed.scheduler.dashboard.tls.cert"):
        keys += ["dashboard_address", "worker_dashboard_address"]
    given = [*options.items(), *options.get("scheduler_kwargs", {}).items()]
    wide = [f"{key}: {value}" for key, value in given if key in keys and not _is_loopback(value)]
    # UCX's listener takes a port but no host.
    return wide + ["protocol: ucx"] * uses_ucx(options)


def _is_loopback(address: object) -> bool:
    if address in (None, "lo", "lo0", "::1"):
        return True
    host = urlsplit("//" + str(address).rpartition("://")[2]).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
