"""One ``dindex run``: check what can be checked, compute on threads or a cluster, and publish."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

import dindex
from dindex import _cluster
from dindex._cli.clobbering import refuse_replacing_inputs
from dindex._cli.failures import WrongCall
from dindex._cli.memory import TooLargeForThreads
from dindex._cli.scheduling import on_cluster, on_threads
from dindex._cli.session import Session, is_local_cpu, say, starts_local_workers, without_plan_logs
from dindex._cluster.gpus import find_gpus
from dindex._io.errors import naming
from dindex._io.job_output import JobOutput
from dindex._io.locations import Location

if TYPE_CHECKING:
    from distributed import Client


class Job(ABC):
    """The steps that every job takes. Its ``str`` stands in front of the errors of its work."""

    #: Whether it runs in one process on this machine's CPUs. It is known from ``open_inputs`` on.
    on_local_cpu: bool

    def run(
        self, output: JobOutput | None, report: JobOutput | None, cluster: str, verbose: bool
    ) -> None:
        began = time.perf_counter()
        if output:
            output.restore()  # It may be an input too.
        self.check_call(output)
        if output and report and output.path.resolve() == report.path.resolve():
            raise WrongCall(f"{output}: the report needs a path of its own")
        # A job's tasks release the GIL, so on the CPU they share a process, and no chunk is sent.
        self.on_local_cpu = on_cpu = is_local_cpu(cluster)
        session = Session("cpu", verbose, n_workers=1) if on_cpu else Session(cluster, verbose)
        try_threads = on_cpu and not report
        # Drafts are entered first so that they are removed last, when no worker writes any more.
        with ExitStack() as drafts, session:
            starting = (
                session.start() if not try_threads and starts_local_workers(cluster) else None
            )
            refuse_replacing_inputs(inputs := self.open_inputs(), output, report)
            for draft in filter(None, [output, report]):
                drafts.enter_context(draft)
            if output and output.resume:
                with naming(self):
                    if why := output.resume.begin(self.command(), inputs):
                        say(f"Starting again, and not from the kept draft: {why}.")
            if starting:
                wait([starting])  # A dry run lifts limits in Dask's config, which workers inherit.
            if output:
                with without_plan_logs():
                    self.dry_run(output)
            summary = self._compute_on_threads(output) if try_threads else None
            if summary is None:
                client = session.connect()
                with ExitStack() as recording, naming(self), on_cluster():
                    if report:
                        recording.enter_context(_reporting(report))
                    summary = self.compute(client, output)
            if report:
                report.publish()
            click.echo(f"{summary} in {time.perf_counter() - began:.1f} s")
            if output and (resume := output.resume) and resume.reused:
                click.echo(
                    f"Resumed: {resume.reused} of {resume.total} chunks were already written."
                )
            for note in self.notes():
                click.echo(note)

    def _compute_on_threads(self, destination: JobOutput | None) -> str | None:
        """Run the job in this process. Return ``None`` if it needs a worker that can spill."""
        with naming(self), on_threads(), suppress(TooLargeForThreads):
            return self.compute(None, destination)
        return None

    def command(self) -> Mapping[str, object]:
        """Return all that decides the result, apart from the inputs' files, by its typed name."""
        return {"the version of dindex": dindex.__version__, "the command": str(self)}

    @abstractmethod
    def check_call(self, output: JobOutput | None) -> None:
        """Refuse a wrong command line."""

    @abstractmethod
    def open_inputs(self) -> Mapping[str, list[Location]]:
        """Read the inputs' metadata, and return the files of each by the name that was typed."""

    @abstractmethod
    def dry_run(self, destination: JobOutput) -> None:
        """Refuse what can be seen to fail before any work is done."""

    @abstractmethod
    def compute(self, client: Client | None, destination: JobOutput | None) -> str:
        """Write and publish the result, and return the summary.

        With no client, call ``require_memory`` before holding much, and before writing anything.
        """

    @abstractmethod
    def notes(self) -> Iterable[str]:
        """Return the lines that follow the summary."""


def can_use_gpus(client: Client | None, on_the_host: Iterable[str] = ()) -> bool:
    """Tell whether to use GPUs. ``on_the_host`` are the inputs with a dtype that CuPy lacks."""
    if not client or not _cluster.has_gpu_workers(client):
        return False
    if odd := next(iter(on_the_host), None):
        say(f"Using the workers' CPUs: CuPy cannot hold the dtype of {odd}.")
    elif problem := find_gpus().problem:
        say(f"Using the workers' CPUs: a GPU job needs a GPU on this machine too. {problem}.")
    return not odd and not problem


def on_workers(client: Client | None, gpu: bool) -> str:
    workers = len(client.nthreads()) if client else 1
    return f"on {workers} {'GPU' if gpu else 'CPU'} worker{'s' * (workers > 1)}"


@contextmanager
def _reporting(report: JobOutput) -> Iterator[None]:
    from distributed import performance_report

    with TemporaryDirectory() as folder:
        with performance_report(page := Path(folder, "report.html")):
            yield
        with report.writing():
            report.draft.write_bytes(page.read_bytes())
