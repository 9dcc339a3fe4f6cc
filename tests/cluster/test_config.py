"""A config reads the same however it was saved, and a wrong one is refused with its cause."""

import pytest
from dask.utils import parse_bytes
from distributed import Worker

import dindex as dx
from dindex._cluster.config import check_options, load_config, shipped_configs
from dindex._cluster.exposure import unprotected

PLAIN = "type: cpu\nn_workers: 2\nprocesses: false\nmemory_limit: 0.25\n"


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        b"\xfe\xff" + PLAIN.encode("utf-16-be"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.replace("_", "-").encode(),
        b"'type': 'cpu'\nn_workers: '2'\nprocesses: 'False'\nmemory_limit: \"0.25\"",
        b'{"type": "cpu", "n_workers": 2, "processes": false, "memory_limit": 25e-2}',
    ],
    ids=["plain", "bom", "utf-16", "utf-16-be", "crlf", "hyphens", "quoted", "json"],
)
def test_reads_the_same_however_saved(tmp_path, saved):
    (path := tmp_path / "c.yaml").write_bytes(saved)
    expected = {"type": "cpu", "n_workers": 2, "processes": False, "memory_limit": 0.25}
    assert repr(load_config(path)) == repr(expected)


@pytest.mark.parametrize(
    ("size", "nbytes"),
    [("1GB", 10**9), ("1 GiB", 2**30), ("1\xa0gib", 2**30), ("'1e9'", 10**9), ("0", 0)],
)
def test_sizes_reach_dask_however_written(tmp_path, size, nbytes):
    (path := tmp_path / "c.yaml").write_bytes(f"memory_limit: {size}".encode())
    check_options(options := load_config(path), Worker)
    assert parse_bytes(options["memory_limit"]) == nbytes


@pytest.mark.parametrize("value", ["0", "'0'"])
def test_one_visible_device_stays_text(tmp_path, value):
    (path := tmp_path / "c.yaml").write_text(f"CUDA_VISIBLE_DEVICES: {value}")
    assert load_config(path) == {"CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: cpu\nn_worker: 2", "unknown option 'n_worker'; did you mean 'n_workers'"),
        ("tpye: cpu", "did you mean 'type'"),
        ("type: tpu", "type must be auto, cpu, cuda or remote, not 'tpu'"),
        ("type: cpu\nn_workers: 0", "n_workers must be a whole number above 0"),
        ("type: cpu\nn_workers: two", "n_workers must be a whole number above 0"),
        ("type: cpu\nprocesses: maybe", "processes must be true or false"),
        ("type: cpu\nmemory_limit: 4 gigs", "memory_limit must be a size"),
        ("type: cpu\nmemory_limit: 1,5 GB", "memory_limit must be a size"),
        ("type: cpu\nmemory_limit: 4", "memory_limit must be a size"),
        ("type: cpu\nmemory_limit:", "memory_limit has no value.*line 2"),
        ("type: cpu\nscheduler_kwargs: 3", "scheduler_kwargs must be lines of"),
        ("type: cpu\nscheduler_kwargs: {idle_timout: 3}", "did you mean 'idle_timeout'"),
        ("type: cpu\nscheduler_file: s.json", "use type: remote"),
        ("type: cpu\nasynchronous: true", "asynchronous must be false"),
        ("type: cpu\nsilence_logs: quiet", "silence_logs must be one of .*ERROR"),
        ("type: cpu\ndashboard_address: false", "must be an address, or null"),
        ("n_workers: 1\nn-workers: 2", "n_workers is given twice.*line 2"),
        ("type: [cpu", "not valid YAML.*line 1"),
        ("type: !!python/object/apply:os.getcwd []", "not valid YAML.*python/object"),
        ("", "must be lines of `option: value`"),
        ("type: remote", "either address or scheduler_file"),
        ("address: x:1\nn_workers: all", "n_workers must be a whole number above 0"),
        ("type: cpu\nenv: A=1", "env must be lines of"),
        ("type: remote\nadress: x", "did you mean 'address'"),
        ("address: ${DINDEX_NO_SUCH_VARIABLE}", "needs the environment variable DINDEX_NO_SUCH"),
        ("type: remote\nsecurity: {tls_ca: x}", "did you mean 'tls_ca_file'"),
        ("type: remote\nsecurity: {tls_ca_file: none.pem}", "there is no file none.pem"),
    ],
)
def test_wrong_config_names_file_and_cause(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ValueError, match=f"mine.yaml.*{message}"), dx.cluster(path):
        pass


@pytest.mark.parametrize(("given", "expected"), [("", None), ("8", 8)])
def test_multi_node_takes_its_size_from_a_variable(monkeypatch, given, expected):
    monkeypatch.setenv("DINDEX_CLUSTER_DIR", "folder")
    monkeypatch.setenv("DINDEX_WORKERS", given)
    assert load_config("multi-node")["n_workers"] == expected


def test_wrong_name_lists_the_right_ones():
    with pytest.raises(ValueError, match=r"auto, cpu.*did you mean 'nvlink'"), dx.cluster("nvlnk"):
        pass


def test_shipped_configs_are_found_by_name(monkeypatch):
    monkeypatch.setenv("DINDEX_CLUSTER_DIR", "folder")
    assert {name: load_config(name)["type"] for name in shipped_configs()} == {
        "auto": "auto",
        "cpu": "cpu",
        "gpu": "cuda",
        "multi-gpu": "cuda",
        "nvlink": "cuda",
        "multi-node": "remote",
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"host": "127.0.0.1", "dashboard_address": "localhost:8787"}, []),
        ({"host": "tcp://[::1]:0", "dashboard_address": None}, []),
        ({"interface": "lo"}, []),
        ({"host": "0.0.0.0"}, ["host: 0.0.0.0"]),
        ({"host": "0.0.0.0", "security": True}, []),
        ({"interface": "eth0"}, ["interface: eth0"]),
        ({"dashboard_address": ":8787", "security": True}, ["dashboard_address: :8787"]),
        ({"dashboard_address": 8787}, ["dashboard_address: 8787"]),
        ({"scheduler_kwargs": {"host": "0.0.0.0"}}, ["host: 0.0.0.0"]),
        ({"host": "127.0.0.1", "enable_nvlink": True}, ["protocol: ucx"]),
    ],
)
def test_options_that_open_a_port_without_tls(options, expected):
    assert unprotected(options) == expected
