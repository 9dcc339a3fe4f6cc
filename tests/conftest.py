"""The fixtures that say where arrays live, and the Hypothesis profiles.

Compiling is most of what the suite costs, and each dtype and layout compiles its own loops. So
``make test`` takes the profile "quick", which draws one dtype for each test, and leaves out what
is marked ``extended`` or ``slow``. ``make test-all`` and a plain ``pytest`` take "full", and leave
out nothing. ``pytest --hypothesis-profile=thorough`` draws many more examples, from every dtype.
"""

from importlib import import_module

import dask
import hypothesis
import numpy as np
import pytest

from dindex._cluster import has_gpu_workers
from tests.buckets import bucket, bucket_on_cluster, s3_server  # noqa: F401
from tests.places import Place
from tests.trials import EXAMPLES

# The first example of a dtype compiles a kernel, which would trip deadlines and health checks.
hypothesis.settings.register_profile(
    "full",
    max_examples=EXAMPLES["full"],
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
)
for profile in ("quick", "thorough"):
    hypothesis.settings.register_profile(
        profile, hypothesis.settings.get_profile("full"), max_examples=EXAMPLES[profile]
    )
hypothesis.settings.load_profile("full")

EAGER = ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)]
LAZY = ["dask", pytest.param("dask-cupy", marks=pytest.mark.gpu)]


def make_place(name, request):
    if name == "cluster":
        client = request.getfixturevalue("dindex_client")
        xp = import_module("cupy") if has_gpu_workers(client) else np
        return Place(xp, client.get, share_of_examples=0.15)
    xp = import_module("cupy") if name.endswith("cupy") else np
    return Place(xp, dask.get) if name.startswith("dask") else Place(xp)


@pytest.fixture(params=[*EAGER, *LAZY, "cluster"])
def place(request):
    """Every place: NumPy and CuPy, whole and chunked, and a real cluster."""
    return make_place(request.param, request)


@pytest.fixture(params=[*EAGER, *LAZY, pytest.param("cluster", marks=pytest.mark.slow)])
def trial_place(request):
    """Every place, for a property test. On a cluster each example costs many round trips."""
    return make_place(request.param, request)


@pytest.fixture(params=[*EAGER, *LAZY])
def local(request):
    """Every place in this process."""
    return make_place(request.param, request)


@pytest.fixture(params=EAGER)
def eager(request):
    """Whole NumPy or CuPy arrays."""
    return make_place(request.param, request)


@pytest.fixture(params=LAZY)
def lazy(request):
    """Chunks of NumPy or CuPy on the synchronous scheduler, which ``compute`` uses too."""
    with dask.config.set(scheduler="synchronous"):
        yield make_place(request.param, request)


@pytest.fixture
def cluster(request):
    """Chunks on a real cluster: CuPy on a LocalCUDACluster, else NumPy."""
    place = make_place("cluster", request)
    with dask.config.set(scheduler=place.scheduler):
        yield place
