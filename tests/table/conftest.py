"""Where a test's tables live."""

from contextlib import ExitStack
from importlib import import_module

import numpy as np
import pytest

import dindex as dx
from dindex._cluster import has_gpu_workers
from tests.table.reference import threaded_cluster


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu), "cluster"])
def xp(request):
    """The module of the weights. Tables are made in this process, or on a real cluster."""
    if request.param != "cluster":
        return import_module(request.param)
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
