"""The command as a process of its own: on a terminal, interrupted and killed."""

import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from signal import SIGHUP, SIGINT

import psutil
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.cli.files import DATA, IDS, save

pytestmark = pytest.mark.extended

FILES = ["data.zarr", "ids.npy", "one.yaml", "out.zarr"]


@pytest.fixture
def start(tmp_path, monkeypatch, pytestconfig):
    """Start a sum of data.zarr into out.zarr, which exists, on a worker process of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(pytestconfig.rootpath), *sys.path]))
    (tmp_path / "one.yaml").write_text("type: cpu\nn_workers: 1")
    zarr.create_array("data.zarr", data=DATA, chunks=DATA.shape)
    zarr.create_array("out.zarr", data=IDS)
    save(ids=IDS)
    line = "run segment-sum data.zarr ids.npy -o out.zarr --overwrite --cluster"
    jobs = []

    def start(cluster="one.yaml", **options):
        command = [sys.executable, "-m", "dindex", *line.split(), cluster]
        # A job inherits the signals that are ignored here, as in a test run under nohup.
        before = {n: signal.signal(n, signal.default_int_handler) for n in (SIGINT, SIGHUP)}
        jobs.append(subprocess.Popen(command, start_new_session=True, text=True, **options))
        for number, handler in before.items():
            signal.signal(number, handler)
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


def read_to_the_end(screen):
    shown = b""
    with suppress(OSError), open(screen, "rb", 0) as reader:
        while text := reader.read(4096):
            shown += text
    return shown


def hold_in_the_middle(start, **options):
    """A job that waits on a pipe in place of a chunk, its processes, and that pipe."""
    os.rename("data.zarr/c/0/0", "chunk")
    os.mkfifo("data.zarr/c/0/0")
    job = start(**options)
    pipe = wait_until(lambda: open_if_read("data.zarr/c/0/0") or job.poll() is not None)
    assert job.returncode is None, job.communicate()
    os.replace("chunk", "data.zarr/c/0/0")
    children = psutil.Process(job.pid).children(recursive=True)
    assert bool(children) == (options.get("cluster") != "cpu")
    return job, children, open(pipe, "wb")


def assert_old_output_and_no(children):
    wait_until(lambda: all(map(is_gone, children)))
    assert_array_equal(zarr.open_array("out.zarr")[...], IDS)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["one.yaml", "cpu"])
def test_progress_bar_and_repeated_ctrl_c_on_a_terminal(start, cluster):
    screen, terminal = pty.openpty()
    # A bar that nobody reads would fill the terminal's buffer, and stop the job.
    reading = ThreadPoolExecutor(1).submit(read_to_the_end, screen)
    try:
        job, children, pipe = hold_in_the_middle(start, cluster=cluster, stderr=terminal)
    finally:
        os.close(terminal)
    with pipe:
        for _ in range(3):
            os.killpg(job.pid, SIGINT)
            time.sleep(0.1)
    shown = reading.result(timeout=120)
    assert job.wait() == 1
    assert b"100% Completed" in shown
    assert b"Traceback" not in shown
    assert b"distributed." not in shown
    assert_old_output_and_no(children)
    assert sorted(os.listdir()) == FILES


def test_terminated_while_the_cluster_starts(start, monkeypatch):
    # The worker never gets ready, however late the signal comes.
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", '["import time; time.sleep(300)"]')
    job = start(stderr=subprocess.PIPE)
    children = wait_until(lambda: psutil.Process(job.pid).children()[1:])
    job.terminate()
    assert job.communicate(timeout=120)[1].split() == ["Aborted!"]
    assert job.returncode == 1
    assert_old_output_and_no(children)
    assert sorted(os.listdir()) == FILES


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["one.yaml", "cpu"])
def test_hang_up_ends_a_worker_that_is_stuck(start, cluster):
    job, children, pipe = hold_in_the_middle(start, cluster=cluster, stderr=subprocess.PIPE)
    with pipe:
        job.send_signal(SIGHUP)
        assert "Traceback" not in job.communicate(timeout=120)[1]
        assert_old_output_and_no(children)
    assert job.returncode == 1
    assert sorted(os.listdir()) == FILES


@pytest.mark.slow
def test_next_job_clears_up_after_a_killed_one(start, run):
    job, children, pipe = hold_in_the_middle(start)
    with pipe:
        job.kill()
        job.wait()
        assert_old_output_and_no(children)
    assert sorted(os.listdir()) != FILES
    run("segment-sum data.zarr ids.npy -o out.zarr --overwrite")
    assert sorted(os.listdir()) == FILES
