"""Where a test's tables live."""

from contextlib import ExitStack
from importlib import import_module

import numpy as np
import pytest

import dindex as dx
from dindex._cluster import has_gpu_workers
from tests.table.reference import threaded_cluster


@pytest.fixture
def by_messages(monkeypatch):
    """Make this process call tables as one on another machine would."""
    monkeypatch.setattr("dindex._table.mappings.map_table", lambda *args: None)


@pytest.fixture(params=["mapped", "messages"])
def route(request):
    """Run a test on mapped shards, and again by messages."""
    if request.param == "messages":
        request.getfixturevalue("by_messages")


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("cupy", marks=pytest.mark.gpu),
        "cluster",
        pytest.param("messages", marks=pytest.mark.slow),
    ]
)
def xp(request):
    """The module of the weights. Tables are made in this process, or on a real cluster."""
    if request.param in ("numpy", "cupy"):
        return import_module(request.param)
    if request.param == "messages":
        request.getfixturevalue("by_messages")
    client = request.getfixturevalue("dindex_client")
    return import_module("cupy") if has_gpu_workers(client) else np


@pytest.fixture
def make(xp):
    """Makes tables from NumPy weights, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda weights, *args: stack.enter_context(dx.Table(xp.asarray(weights), *args))


@pytest.fixture
def three_workers():
    """A cluster of its own, for a test to look into or to break."""
    with threaded_cluster(3) as client:
        yield client
