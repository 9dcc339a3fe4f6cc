"""The command as a process of its own: on a terminal, interrupted and killed."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.cli.files import DATA, IDS, SUMS, save


@pytest.fixture
def start(tmp_path, monkeypatch, pytestconfig):
    """Start a sum of data.zarr into out.zarr, which exists, on a worker process of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(pytestconfig.rootpath), *sys.path]))
    (tmp_path / "one.yaml").write_text("type: cpu\nn_workers: 1")
    zarr.create_array("data.zarr", data=DATA, chunks=DATA.shape)
    zarr.create_array("out.zarr", data=IDS)
    save(ids=IDS)
    line = "run segment-sum data.zarr ids.npy -o out.zarr --overwrite --cluster one.yaml"
    jobs = []

    def start(**options):
        command = [sys.executable, "-m", "dindex", *line.split()]
        jobs.append(subprocess.Popen(command, start_new_session=True, text=True, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()
        job.communicate()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def open_if_read(fifo):
    with suppress(OSError):
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)


def test_progress_bar_on_a_terminal(start):
    screen, terminal = pty.openpty()
    job = start(stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", 0) as reader:
        while text := reader.read(4096):
            shown += text
    assert job.wait() == 0
    assert b"100% Completed" in shown
    assert b"distributed." not in shown
    assert_array_equal(zarr.open_array("out.zarr")[...], SUMS)


@pytest.mark.parametrize("how", ["ctrl-c", "terminate", "kill"])
def test_stopped_job_leaves_the_old_output_and_no_worker(start, run, how):
    # A pipe in place of a chunk holds the job in the middle of its work.
    os.rename("data.zarr/c/0/0", "chunk")
    os.mkfifo("data.zarr/c/0/0")
    job = start(stderr=subprocess.PIPE)
    pipe = wait_until(lambda: open_if_read("data.zarr/c/0/0"))
    children = psutil.Process(job.pid).children(recursive=True)
    assert children
    if how == "ctrl-c":
        os.killpg(job.pid, signal.SIGINT)
    else:
        getattr(job, how)()
    shown = job.communicate(timeout=120)[1]
    wait_until(lambda: all(map(is_gone, children)))
    os.close(pipe)

    assert job.returncode == (-signal.SIGKILL if how == "kill" else 1)
    assert "Traceback" not in shown
    assert_array_equal(zarr.open_array("out.zarr")[...], IDS)
    os.replace("chunk", "data.zarr/c/0/0")
    if how == "kill":
        run("segment-sum data.zarr ids.npy -o out.zarr --overwrite")
    assert sorted(os.listdir()) == ["data.zarr", "ids.npy", "one.yaml", "out.zarr"]
