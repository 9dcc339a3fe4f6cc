"""A pytest plugin: the ``dindex_client`` fixture and the ``gpu`` marker.

pytest loads this module into every run, so NumPy, Dask and CuPy are imported only on use.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from distributed import Client

_SIGNATURE = "dindex: needs"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("dindex").addoption(
        "--dindex-cluster",
        default="auto",
        metavar="CLUSTER",
        help="cluster behind dindex_client: a name, a YAML file or a scheduler's address "
        "(default: auto, which uses the GPUs if there are any)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu(count=1): skip unless CuPy can use this many GPUs")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Skip tests that need GPUs, unless the project gives the marker ``gpu`` another meaning."""
    meanings = [line for line in config.getini("markers") if re.match(r"gpu\s*([(:]|$)", line)]
    # Zarr's plugin registers it too, in our sense.
    if not all("cupy" in meaning.lower() for meaning in meanings):
        return
    for item in items:
        for mark in item.iter_markers("gpu"):
            counts = [*mark.args, *mark.kwargs.values()]
            ours = mark.kwargs.keys() <= {"count"} and [*map(type, counts)] in ([], [int])
            if ours and (reason := _lack_of_gpus(*counts)):
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Say how many tests were skipped. Reports are counted, as xdist skips in other processes."""
    count = sum(_SIGNATURE in str(r.longrepr) for r in terminalreporter.stats.get("skipped", []))
    if count:
        terminalreporter.write_line(
            f"dindex skipped {count} test{'s' * (count > 1)} marked gpu, as CuPy cannot use enough "
            "GPUs here. To turn that off, register a gpu marker of your own, "
            f"or pass -p no:{__name__}",
            yellow=True,
        )


def _lack_of_gpus(count: int = 1) -> str | None:
    from dindex._cluster.gpus import find_gpus

    gpus = find_gpus()
    if gpus.visible >= count:
        return None
    return f"{_SIGNATURE} {count} GPU{'s' * (count > 1)}: {gpus.problem or f'found {gpus.visible}'}"


@pytest.fixture(scope="session")
def _dindex_session_client(pytestconfig: pytest.Config) -> Iterator[Client]:
    from dindex._cluster import cluster

    with cluster(pytestconfig.getoption("--dindex-cluster"), set_as_default=False) as client:
        yield client


@pytest.fixture
def dindex_client(_dindex_session_client: Client) -> Iterator[Client]:
    """Provide a ``distributed.Client`` on the cluster that ``--dindex-cluster`` names.

    One cluster serves the whole run. ``compute`` goes to it only in tests that ask for it.
    """
    with _dindex_session_client.as_current():
        yield _dindex_session_client
