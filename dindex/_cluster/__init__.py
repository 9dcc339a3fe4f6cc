"""Start or join a Dask cluster that a YAML config describes."""

from dindex._cluster.start import cluster, has_gpu_workers, is_gpu_worker

__all__ = ["cluster", "has_gpu_workers", "is_gpu_worker"]
