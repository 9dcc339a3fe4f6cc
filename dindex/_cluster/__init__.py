"""Start or join a Dask cluster that a YAML config describes."""

from dindex._cluster.start import cluster, has_gpu_workers

__all__ = ["cluster", "has_gpu_workers"]
