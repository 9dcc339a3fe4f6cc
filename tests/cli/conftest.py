"""``dindex`` called in this process, in an empty folder, with chunks of a few values."""

import shlex
from typing import NamedTuple

import dask
import pandas  # noqa: F401  A job would hide it, and Arrow would not look for it again.
import pytest

from dindex._cli import main
from dindex._io.inputs import Input


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def dindex(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(line, chunk_size="256B"):
        with dask.config.set({"array.chunk-size": chunk_size}), pytest.raises(SystemExit) as stop:
            main(shlex.split(line), prog_name="dindex")
        return Outcome(stop.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def run(dindex, dindex_client):
    """``dindex run`` on the suite's cluster. It must end with ``status``."""

    def call(line, status=0):
        outcome = dindex(f"run {line} --cluster {dindex_client.scheduler.address}")
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def quick(dindex):
    """``dindex run`` on this process's threads, with no cluster."""

    def call(line, status=0):
        outcome = dindex(f"run {line} --cluster cpu")
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The values of an input, which must be those that it declares."""
    monkeypatch.chdir(tmp_path)

    def call(spec, raw=False):
        with dask.config.set({"array.chunk-size": "64B"}):
            lazy = Input(spec, raw).array()
        values = lazy.compute(scheduler="synchronous")
        assert (values.dtype, values.shape) == (lazy.dtype, lazy.shape)
        return values

    return call
