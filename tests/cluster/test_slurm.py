"""The Slurm script, with stand-ins for the programs that it starts."""

import os
import signal
import subprocess

import pytest

from dindex._cluster.config import shipped_configs

SCRIPT = shipped_configs()["multi-node"].with_suffix(".sbatch")


@pytest.fixture
def submit(tmp_path):
    """Run a command through the script, which must leave nothing in its folder."""
    (programs := tmp_path / "bin").mkdir()
    (folder := tmp_path / "work").mkdir()

    def call(command, servers):
        key = 'touch "$DINDEX_CLUSTER_DIR/key.pem"'
        for name, body in ("openssl", key), ("dask", servers), ("srun", servers):
            (programs / name).write_text(f"#!/bin/sh\n{body}\n")
            (programs / name).chmod(0o700)
        slurm = {"SLURM_JOB_NUM_NODES": "3", "SLURM_GPUS_PER_NODE": "a100:4"}
        env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", **slurm}
        line = ["bash", SCRIPT, "sh", "-c", command]
        done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, timeout=20)
        assert not list(folder.iterdir())
        return done

    return call


@pytest.mark.parametrize("servers", ["exec sleep 60", "exit 1"], ids=["running", "dead"])
@pytest.mark.parametrize("status", [0, 3])
def test_the_key_is_removed_and_the_status_is_the_commands(submit, servers, status):
    done = submit(f"sleep 0.1; echo $DINDEX_WORKERS; exit {status}", servers)
    assert (done.returncode, done.stdout) == (status, "12\n")


def test_the_key_is_removed_when_slurm_ends_the_job(submit):
    done = submit("sleep 0.1; kill $PPID; sleep 0.1", "exec sleep 60")
    assert done.returncode == -signal.SIGTERM


def test_it_asks_for_all_of_each_nodes_memory():
    assert "\n#SBATCH --mem=0\n" in SCRIPT.read_text()
