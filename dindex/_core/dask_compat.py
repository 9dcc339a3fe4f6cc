"""Every use of Dask's internals. ``tests/graph/test_dask_compat.py`` fails if a release moves one.

Each function imports what it needs, as an eager call must not pay for importing Dask.
"""

from __future__ import annotations

import inspect
import logging
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import dask.array as da
    from dask.typing import Key
    from distributed import Client, Scheduler, SchedulerPlugin, Worker, WorkerPlugin
    from distributed.scheduler import TaskState, WorkerState

# Graphs and tokens

#: The functions of Dask and xarray that call a user's function on made-up blocks.
META_INFERENCE = frozenset({"apply_infer_dtype", "compute_meta", "emulate", "infer_template"})


def in_meta_inference() -> bool:
    """Return whether Dask is calling the user's function only to infer its result's type."""
    return any(
        frame.f_code.co_name in META_INFERENCE
        and frame.f_globals["__name__"].startswith(("dask.", "xarray."))
        for frame in _stack()
    )


def tokenize_scope() -> dict[str, Any] | None:
    """Return a dict that lives as long as the running call of ``tokenize``, if there is one."""
    from dask.tokenize import tokenize

    return next((frame.f_locals for frame in _stack() if frame.f_code is tokenize.__code__), None)


def _stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def stored_block(x: da.Array, *index: int) -> Any:
    """Return a block's value or future if the graph holds one, and ``None`` if a task makes it."""
    from dask.core import istask
    from dask.highlevelgraph import MaterializedLayer

    layer = x.dask.layers.get(x.name)
    block = layer.get((x.name, *index)) if isinstance(layer, MaterializedLayer) else None
    return None if istask(block) else block


class Unfused:
    """A base for a subclass of ``Task`` that Dask never fuses with the tasks around it."""

    block_fusion = True


# The scheduler

#: Work stealing never moves a task whose name has this prefix. Only a name lasts, as Dask drops
#: annotations when it optimizes an array's graph.
NO_STEAL_PREFIX = "split-stage"


def workers_of(client: Client) -> dict[str, Any]:
    """Return each worker's description. ``Client.scheduler_info`` may answer from a stale cache."""
    scheduler: Any = client.scheduler
    return client.sync(scheduler.identity, n_workers=-1)["workers"]


class WorkerLoad(NamedTuple):
    """What a worker last told the scheduler."""

    #: Whether it has paused for lack of memory, and runs no task.
    is_stuck: bool
    #: The bytes of the results in its memory, those of its whole process, and its limit.
    managed_bytes: int
    process_bytes: int
    memory_limit: int


def worker_loads(client: Client) -> list[WorkerLoad]:
    def load(worker: dict[str, Any]) -> WorkerLoad:
        metrics = worker["metrics"]
        is_busy = any(map(metrics["task_counts"].get, ["executing", "long-running"]))
        sizes = metrics["managed_bytes"], metrics["memory"], worker["memory_limit"]
        return WorkerLoad(worker["status"] == "paused" and not is_busy, *sizes)

    return [*map(load, workers_of(client).values())]


async def who_has(server: Client | Worker, keys: Sequence[Key]) -> dict[Key, list[str]]:
    """Return the workers that hold each key. Raise ``OSError`` if the scheduler is out of reach."""
    return await call_scheduler(server, "who_has", keys=keys)


async def call_scheduler(server: Client | Worker, handler: str, /, **arguments: Any) -> Any:
    """Call a handler of the scheduler. Raise ``OSError`` if that is out of reach."""
    if server.scheduler is None:
        raise OSError("the connection to the scheduler is closed")
    return await getattr(server.scheduler, handler)(**arguments)


def running_clients() -> list[tuple[Client, str | None]]:
    """Return the clients of this process that are connected, each with its scheduler's id."""
    from distributed import Client

    clients = [client for client in list(Client._instances) if client.status == "running"]
    return [(client, client._scheduler_identity.get("id")) for client in clients]


def worker_states(scheduler: Scheduler) -> Mapping[str, WorkerState]:
    return scheduler.workers


def has_task(scheduler: Scheduler, key: Key) -> bool:
    """Return whether the scheduler knows a key, which it does until nothing needs it any more."""
    return key in scheduler.tasks


def actor_keys(worker: WorkerState) -> list[Key]:
    """Return the keys of the actors that the scheduler has given to a worker."""
    return [task.key for task in worker.actors]


def reset_idle_time(scheduler: Scheduler) -> None:
    """Start the scheduler's ``idle_timeout`` anew, as a task would."""
    scheduler.idle_since = None


def newly_ready(scheduler: Scheduler, key: Key, state: str, named: str) -> list[TaskState]:
    """Return the tasks that became ready when ``key`` entered ``state``, and have no worker yet.

    They have ``named`` in their names. A task that Dask has fused with others has their names too.
    """
    if state not in ("waiting", "memory"):
        return []
    changed = scheduler.tasks[key]
    tasks = (changed,) if state == "waiting" else changed.waiters or ()
    return [task for task in tasks if not task.waiting_on and named in task.prefix.name]


def input_bytes(task: TaskState, named: str = "") -> tuple[int, Counter[str]]:
    """Return the bytes of a task's inputs with ``named`` in their keys, and each worker's part."""
    held: Counter[str] = Counter()
    sources = [source for source in task.dependencies if named in str(source.key)]
    for source in sources:
        held.update({worker.address: source.get_nbytes() for worker in source.who_has or ()})
    return sum(source.get_nbytes() for source in sources), held


def prefer_workers(task: TaskState, addresses: set[str]) -> None:
    """Run a task on one of these workers if any is left, unless the user has restricted it."""
    if not (task.worker_restrictions or task.host_restrictions or task.resource_restrictions):
        task.worker_restrictions, task.loose_restrictions = addresses, True


async def register_scheduler_plugin(worker: Worker, plugin: SchedulerPlugin, name: str) -> None:
    """Register a plugin from a worker, which has no client, unless the scheduler has it already."""
    await call_scheduler(
        worker, "register_scheduler_plugin", plugin=pickle.dumps(plugin), name=name, idempotent=True
    )


# Workers


def current_task_run() -> tuple[Key, float] | None:
    """Return the key and start time of the task in this thread. An actor's method is no task."""
    from distributed.utils import thread_state

    key = getattr(thread_state, "key", None)
    if key is None or getattr(thread_state, "actor", False):
        return None
    return key, thread_state.start_time


def running_workers() -> list[Worker]:
    """Return the workers of this process, from any thread. ``get_worker`` needs a task's."""
    from distributed import Worker
    from distributed.worker import WORKER_ANY_RUNNING

    return [worker for worker in list(Worker._instances) if worker.status in WORKER_ANY_RUNNING]


def local_actor(worker: Worker, key: Key) -> Any:
    """Return the actor that this worker holds under ``key``, or ``None``."""
    return worker.state.actors.get(key)


async def call_actor(server: Client | Worker, address: str, key: Key, name: str, arg: Any) -> Any:
    """Call an actor's method without a trip to the scheduler, and return its result or exception.

    Raise ``OSError`` if its worker is out of reach, and ``KeyError`` if that has no such actor.
    """
    from distributed.protocol import to_serialize

    reply = await server.rpc(address).actor_execute(
        actor=key, function=name, args=[to_serialize(arg)]
    )
    return reply["result" if reply["status"] == "OK" else "exception"]


async def store_for_client(worker: Worker, key: Key, value: Any, client_id: str) -> None:
    """Store a value on this worker as if the client had scattered it there."""
    nbytes = worker.update_data({key: value})["nbytes"]
    holders = {key: [worker.address]}
    await worker.scheduler.update_data(who_has=holders, nbytes=nbytes, client=client_id)


async def add_worker_plugin(worker: Worker, plugin: WorkerPlugin, name: str) -> None:
    """Set up a plugin on this worker alone."""
    await worker.plugin_add(plugin, name)


def process_memory_limit() -> int:
    """Return the machine's memory, or less if a container or a resource limit allows less."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def memory_limit(worker: Worker) -> int:
    """Return a worker's ``memory_limit`` in bytes, or 0 if it has none."""
    return worker.memory_manager.memory_limit or 0


def pause_limit(worker: Worker) -> int:
    """Return the bytes past which a worker pauses, or else is killed, or 0 if there are none."""
    return int(memory_limit(worker) * (worker.memory_manager.memory_pause_fraction or 1))


def spillable_bytes(worker: Worker) -> int:
    """Return the bytes in a worker's memory that it could spill to disk."""
    return int(getattr(getattr(worker.data, "fast", None), "total_weight", 0))


def device_memory_limit(dask_worker: Worker) -> int:
    """Return the bytes that a dask-cuda worker keeps on its GPU before it spills, or else 0."""
    buffer: Any = getattr(dask_worker.data, "device_buffer", None)
    if not getattr(buffer, "n", None):
        return 0
    return int(max(buffer.n - buffer.offset, buffer.n // 8))  # Tables may have taken all of it.


def reserve_device_memory(worker: Worker, nbytes: int) -> None:
    """Count more bytes, or fewer, towards a dask-cuda worker's limit, and spill down to that."""
    buffer: Any = getattr(worker.data, "device_buffer", None)
    if hasattr(buffer, "offset"):  # It is a plain dict if there is no limit.
        buffer.offset += nbytes
        buffer.evict_until_below_target()


# Clusters


def security_options() -> Sequence[str]:
    """Return the keywords of ``Security``, whose signature names few of them."""
    from distributed import Security

    return Security.__slots__


def gpus_in_order_of_workers(visible: Sequence[int | str] | None) -> list[int | str]:
    """Return the GPUs in the order in which dask-cuda starts workers, whatever order they have."""
    from dask_cuda import utils

    names = utils.cuda_visible_devices(0, visible).split(",")
    return sorted(map(utils.parse_cuda_visible_device, names))


def parse_device_bytes(size: Any) -> int | None:
    """Return the bytes that dask-cuda takes a size in its options for."""
    from dask_cuda import utils

    return utils.parse_device_bytes(size)


def specified_worker(cluster: Any, gpu: bool) -> tuple[int, int] | None:
    """Return the memory and threads of the workers that a cluster will start, if it says."""
    from dask.system import CPU_COUNT
    from dask.utils import parse_bytes
    from distributed import LocalCluster
    from distributed.worker_memory import parse_memory_limit

    options = (getattr(cluster, "new_spec", None) or {}).get("options", {})
    threads = options.get("nthreads") or options.get("cores") or CPU_COUNT
    if gpu:
        memory = getattr(cluster, "device_memory_limit", None)
    elif isinstance(cluster, LocalCluster):
        given = options.get("memory_limit", "auto")
        memory = parse_memory_limit(given, threads, logger=logging.getLogger("distributed"))
    elif options.get("memory") and options.get("cores"):
        # A batch job's memory, which its processes share by their cores.
        memory, threads = parse_bytes(options["memory"]) // threads, 1
    else:
        # On another machine, "auto" and fractions say nothing yet.
        given = options.get("memory_limit")
        memory = None if given in (None, "auto") else parse_bytes(given)
    return (memory, threads) if memory and memory > 1 else None


# Messages


def add_handlers(server: Scheduler | Worker, **handlers: Callable[..., Any]) -> None:
    """Let workers call these functions on the event loop of this scheduler or worker."""
    server.handlers.update(handlers)


async def call_handler(worker: Worker, address: str, name: str, **arguments: Any) -> Any:
    """Call a handler of another worker. The result is ``None`` if that has no such handler."""
    return await getattr(worker.rpc(address), name)(**arguments)


def intercept_get_data(
    worker: Worker,
    rewrite: Callable[[str, dict[Key, Any]], AbstractAsyncContextManager[tuple[Any, Any] | None]],
) -> Callable[[], None]:
    """Rewrite the values that a worker sends to other workers, and return how to undo that.

    ``rewrite(peer, values)`` gives ``None``, or other values and an object that the peer unpickles
    after them. Its block ends when the peer has read both and answered, or else with an error.
    """
    from distributed.protocol import to_serialize

    original = worker.handlers["get_data"]

    async def get_data(comm: Any, keys: Any, who: Any = None, serializers: Any = None) -> Any:
        async def write(reply: dict[str, Any], **options: Any) -> Any:
            values = {key: wrapped.data for key, wrapped in reply["data"].items()}
            if rewritten := await stack.enter_async_context(rewrite(who, values)):
                data = {key: to_serialize(value) for key, value in rewritten[0].items()}
                reply = reply | {"data": data, "trailer": to_serialize(rewritten[1])}
            return await comm.write(reply, **options)

        # Only a worker gives its address as ``who``.
        applies = who is not None and "pickle" in (serializers or ["pickle"])
        async with AsyncExitStack() as stack:
            given = _CommWithWrite(comm, write) if applies else comm
            return await original(given, keys=keys, who=who, serializers=serializers)

    worker.handlers["get_data"] = get_data
    return lambda: worker.handlers.update(get_data=original)


class _CommWithWrite:
    """A connection with another ``write`` method."""

    def __init__(self, comm: Any, write: Callable[..., Any]) -> None:
        self._comm, self.write = comm, write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._comm, name)


def serializers_of(kind: type) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return Dask's own ``cuda`` serializer and ``dask`` deserializer for a type of GPU array."""
    from distributed.protocol import cuda_serialize, dask_deserialize

    return cuda_serialize.dispatch(kind), dask_deserialize.dispatch(kind)


def hook_tcp_receive(
    allocate: Callable[[int], memoryview], edit_frames: Callable[[list[Any]], None]
) -> None:
    """Receive TCP messages into ``allocate``'s buffers, and edit their frames before decoding."""
    from distributed.comm import tcp, utils

    def from_frames(frames: list[Any], *args: Any, **kwargs: Any) -> Any:
        edit_frames(frames)
        return utils.from_frames(frames, *args, **kwargs)

    # In this order, as the event loop may be reading a message on another thread.
    tcp.from_frames = from_frames
    tcp.host_array = lambda n: allocate(n)


def message_buffers(frames: list[Any]) -> Iterator[tuple[str | None, slice]]:
    """Yield the type that each buffer of a message belongs to, and which frames are its shards.

    After the message's own frame, each object has a header and then the shards of its buffers.
    """
    import msgpack

    at = 1
    while at < len(frames):
        header = msgpack.loads(frames[at], use_list=False, strict_map_key=False)
        counts = header.get("split-num-sub-frames", (1,) * header["num-sub-frames"])
        at += 1
        for count, kind in zip(counts, _buffer_types(header, len(counts)), strict=True):
            yield kind, slice(at, at + count)
            at += count


def _buffer_types(header: dict[str, Any], count: int) -> list[str | None]:
    """Return the name of the type that each of an object's ``count`` buffers belongs to."""
    if "is-collection" not in header:
        return [header.get("type")] * count
    items = zip(header["sub-headers"], header["frame-lengths"], strict=True)
    return [kind for item in items for kind in _buffer_types(*item)]
