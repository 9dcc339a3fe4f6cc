"""One ``dindex run``: check what can be checked, start the cluster, compute, and publish."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import click
from distributed import Client, performance_report

from dindex._cli.failures import WrongCall
from dindex._cli.session import job_session, say, with_progress
from dindex._cluster import has_gpu_workers
from dindex._cluster.gpus import find_gpus
from dindex._io.errors import naming
from dindex._io.job_output import Destination


class Job(ABC):
    """The steps that every job takes. Its ``str`` stands in front of the errors of its work."""

    def run(
        self, output: Path | None, report: Path | None, overwrite: bool, cluster: str, verbose: bool
    ) -> None:
        began = time.perf_counter()
        self.check_call(output)
        if output and report and output.resolve() == report.resolve():
            raise WrongCall(f"{output}: the report needs a path of its own")
        _refuse_replacing_inputs(self.open_inputs(), output, report)
        # Drafts are entered first so that they are removed last, when no worker writes any more.
        with ExitStack() as stack:
            result = stack.enter_context(Destination(output, overwrite)) if output else None
            page = report and stack.enter_context(Destination(report, overwrite))
            if result:
                self.dry_run(result)
            client = stack.enter_context(job_session(cluster, verbose))
            with ExitStack() as recording, naming(self), with_progress():
                if page:
                    recording.enter_context(performance_report(page.draft))
                summary = self.compute(client, result)
            if page:
                page.publish()
            click.echo(f"{summary} in {time.perf_counter() - began:.1f} s")
            for note in self.notes():
                click.echo(note)

    @abstractmethod
    def check_call(self, output: Path | None) -> None:
        """Refuse a wrong command line."""

    @abstractmethod
    def open_inputs(self) -> Mapping[str, list[Path]]:
        """Read the inputs' metadata, and return the files of each by the name that was typed."""

    @abstractmethod
    def dry_run(self, destination: Destination) -> None:
        """Refuse what can be seen to fail before a cluster starts."""

    @abstractmethod
    def compute(self, client: Client, destination: Destination | None) -> str:
        """Write and publish the result, and give the summary."""

    @abstractmethod
    def notes(self) -> Iterable[str]:
        """Return the lines that follow the summary."""


def can_use_gpus(client: Client, on_the_host: Iterable[str] = ()) -> bool:
    """Tell whether to use GPUs. ``on_the_host`` are the inputs with a dtype that CuPy lacks."""
    if not has_gpu_workers(client):
        return False
    if odd := next(iter(on_the_host), None):
        say(f"Using the workers' CPUs: CuPy cannot hold the dtype of {odd}.")
    elif problem := find_gpus().problem:
        say(f"Using the workers' CPUs: a GPU job needs a GPU on this machine too. {problem}.")
    return not odd and not problem


def on_workers(client: Client, gpu: bool) -> str:
    workers = len(client.nthreads())
    return f"on {workers} {'GPU' if gpu else 'CPU'} worker{'s' * (workers > 1)}"


def _refuse_replacing_inputs(
    inputs: Mapping[str, list[Path]], output: Path | None, report: Path | None
) -> None:
    """Refuse an output that holds an input, and a report that is one."""
    result = output and output.resolve()
    old_report = report.resolve() if report and report.exists() else None
    for spec, paths in inputs.items():
        for path in paths:
            if result in path.parents:
                raise WrongCall(f"{output}: it holds the input {spec}, so it is never replaced")
            if old_report and old_report.is_relative_to(path):
                raise WrongCall(f"{report}: the report would replace the input {spec}")
