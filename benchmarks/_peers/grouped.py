"""numbagg's grouped reductions, on one thread."""

from collections.abc import Iterator

import numba
import numbagg
import numpy as np

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._peers import Form
from benchmarks._peers.arrays import export, wait

__all__ = ["export", "forms", "wait"]


def forms(job: _jobs.Work, device: Device) -> Iterator[Form]:
    """Yield the ways to do ``job``."""
    if not isinstance(job, _jobs.Reduce) or job.reproducible:
        return
    numba.set_num_threads(1)
    data, name = job.view(job.data), f"group_nan{job.reduce}"

    def run() -> Array:
        out = getattr(numbagg, name)(data, job.ids, axis=0, num_labels=job.segments).T
        # numbagg gives an empty segment a maximum of NaN.
        return np.fmax(out, -np.inf, out=out) if job.reduce == "max" else out

    yield Form(name, run)
