"""The subcommands and their options. Each imports what it needs, so that ``--help`` is quick."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dindex._cli.failures import RedactingGroup, one_line_errors
from dindex._cli.imports import unused_packages_hidden
from dindex._cli.operations import Operation, operation_names
from dindex._cli.stopping import stoppable

if TYPE_CHECKING:
    from dindex._cli.job import Job

#: The options that are for the job, and not for its operation.
_JOB_OPTIONS = ("cluster", "verbose", "overwrite", "storage_options", "report", "output", "resume")

_cluster_option = click.option(
    "--cluster",
    default="auto",
    show_default=True,
    help="auto, cpu, gpu, multi-gpu, nvlink, multi-node, a YAML file or a scheduler's address.",
)
_verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show plans, the workers' logs and tracebacks."
)
_overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace old outputs once the new are whole."
)
_report_option = click.option(
    "--report",
    type=click.Path(dir_okay=False),
    help="Save Dask's performance report, an HTML file.",
)


def _parse_storage_options(_: click.Context, __: object, pairs: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for key, equals, value in (pair.partition("=") for pair in pairs):
        if not key or not equals:
            raise click.BadParameter("write KEY=VALUE")  # What was typed may be a secret.
        options[key] = value
        with suppress(ValueError):
            options[key] = json.loads(value)
        if key in ("key", "secret", "token") and type(options[key]) in (int, float):
            options[key] = value  # A credential may be all digits, and no store takes a number.
    return options


_storage_option = click.option(
    "--storage-option",
    "storage_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_storage_options,
    help="An option of fsspec for s3:// and gs:// URLs. The value is JSON or text. Repeatable.",
)


def _run_job(
    job: Job,
    cluster: str,
    verbose: bool,
    overwrite: bool,
    storage_options: dict[str, Any],
    report: str | None,
    output: str | None = None,
    resume: bool = False,
) -> None:
    from dindex._io.job_output import JobOutput
    from dindex._io.locations import using_storage_options

    with using_storage_options(storage_options):
        result = None if output is None else JobOutput(output, overwrite, resume)
        job.run(result, JobOutput(report, overwrite) if report else None, cluster, verbose)


@click.group(
    cls=RedactingGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
def main() -> None:
    """Gather, scatter and segment operations on files, across CPUs and GPUs."""


@main.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@_cluster_option
@_verbose_option
def demo(paths: tuple[Path, ...], cluster: str, verbose: bool) -> None:
    """Embed and classify the text files under PATHS (default: Python's standard library)."""
    from dindex import _demo
    from dindex._cli.session import Session

    with stoppable(), one_line_errors(verbose), Session(cluster, verbose) as session:
        _demo.run(paths, session.connect())


@main.command()
@_cluster_option
@_verbose_option
def check(cluster: str, verbose: bool) -> None:
    """Test each family of operations on a cluster, and measure the links between its GPUs."""
    from dindex._cli.check import run_checks
    from dindex._cli.session import Session

    with stoppable(), one_line_errors(verbose), Session(cluster, verbose) as session:
        passed = run_checks(session.connect())
    if not passed:
        raise click.exceptions.Exit(1)


@main.command()
def info() -> None:
    """Show versions, GPUs and the back ends that work here."""
    from dindex._cli.info import describe

    for label, text in describe():
        click.echo(f"{label:<18}{text}")


class _Operations(click.Group):
    """One command for each public function, beside those that are added by hand."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *(name.replace("_", "-") for name in operation_names())]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        if name in self.commands or name not in operation_names():
            return self.commands.get(name)
        return _command(Operation(name))


@main.group(cls=_Operations, subcommand_metavar="OP INPUT... -o OUTPUT")
def run() -> None:
    """Stream files through an operation, on a cluster.

    An input is a.npy, a.zarr or a.parquet:column. The output is .zarr, .npy or .parquet.
    Each may be an s3:// or gs:// URL. Only aggregate takes whole Parquet files.
    `dindex run OP --help` lists an operation's inputs and options.
    """


@run.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option(
    "--by", multiple=True, required=True, metavar="COLUMN", help="A column of the key. Repeatable."
)
@click.option(
    "--agg",
    multiple=True,
    required=True,
    metavar="COLUMN:REDUCER[,REDUCER]",
    help="A column, and any reducers of segment-reduce, as in amount:mean,max. Repeatable.",
)
@click.option(
    "--ddof",
    type=click.IntRange(min=0),
    default=1,
    show_default=True,
    metavar="INTEGER",
    help="For var and std: the divisor is the count less this.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    required=True,
    help="Where the result goes: NAME.parquet for one file, or NAME.parquet/ for parts.",
)
@_overwrite_option
@_storage_option
@_report_option
@_cluster_option
@_verbose_option
def aggregate(
    inputs: tuple[str, ...], by: tuple[str, ...], agg: tuple[str, ...], ddof: int, **common: Any
) -> None:
    """Statistics of Parquet columns for each key, as in a group-by.

    An INPUT is a Parquet file, a folder or a pattern. The output has a row for each key, ascending.
    Nulls and NaN are skipped, and a row with a null key is left out.
    """
    with stoppable(), one_line_errors(common["verbose"]), unused_packages_hidden(common["cluster"]):
        from dindex._cli.aggregate import AggregateJob

        _run_job(AggregateJob(inputs, by, agg, ddof), **common)


def _command(operation: Operation) -> click.Command:
    @click.command(help=operation.help, params=operation.click_parameters())
    @_overwrite_option
    @click.option("--raw", is_flag=True, help="Read Zarr as stored, without xarray's encodings.")
    @_storage_option
    @_report_option
    @_cluster_option
    @_verbose_option
    def command(raw: bool, **arguments: Any) -> None:
        common = {name: arguments.pop(name) for name in _JOB_OPTIONS if name in arguments}
        verbose, cluster = common["verbose"], common["cluster"]
        with stoppable(), one_line_errors(verbose), unused_packages_hidden(cluster):
            from dindex._cli.bag_job import BagJob
            from dindex._cli.operation_job import OperationJob

            job = BagJob if operation.name.endswith("embedding_bag") else OperationJob
            _run_job(job(operation, arguments, raw), **common)

    if operation.returns_arrays:
        text = "Where the result goes: NAME.zarr, NAME.npy, NAME.parquet or NAME.parquet/."
        output = click.Option(["-o", "--output"], type=click.Path(), required=True, help=text)
        text = "Keep the draft of a Zarr output if the job stops, and go on from such a draft."
        command.params[:0] = [output, click.Option(["--resume"], is_flag=True, help=text)]
    return command
