"""The subcommands and their options. Each imports what it needs, so that ``--help`` is quick."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dindex._cli.failures import one_line_errors
from dindex._cli.imports import unused_packages_hidden
from dindex._cli.operations import Operation, operation_names
from dindex._cli.stopping import stoppable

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
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save Dask's performance report, an HTML file.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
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
        return _command(Operation(name)) if name in operation_names() else self.commands.get(name)


@main.group(cls=_Operations, subcommand_metavar="OP INPUT... -o OUTPUT")
def run() -> None:
    """Stream files through an operation, on a cluster.

    An input is a.npy, a.zarr or a.parquet:column. The output is .zarr or .npy.
    Only aggregate takes whole Parquet files, and writes one.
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
    type=click.Path(path_type=Path),
    required=True,
    help="Where the result goes: a .parquet file.",
)
@_overwrite_option
@_report_option
@_cluster_option
@_verbose_option
def aggregate(
    inputs: tuple[str, ...], by: tuple[str, ...], agg: tuple[str, ...], ddof: int, **common: Any
) -> None:
    """Statistics of Parquet columns for each key, as in a group-by.

    An INPUT is a Parquet file or a folder of them. The output has a row for each key, ascending.
    Nulls and NaN are skipped, and a row with a null key is left out.
    """
    with stoppable(), one_line_errors(common["verbose"]), unused_packages_hidden(common["cluster"]):
        from dindex._cli.aggregate import AggregateJob

        AggregateJob(inputs, by, agg, ddof).run(**common)


def _command(operation: Operation) -> click.Command:
    @click.command(help=operation.help, params=operation.click_parameters())
    @_overwrite_option
    @click.option("--raw", is_flag=True, help="Read Zarr as stored, without xarray's encodings.")
    @_report_option
    @_cluster_option
    @_verbose_option
    def command(
        cluster: str,
        verbose: bool,
        overwrite: bool,
        raw: bool,
        report: Path | None,
        output: Path | None = None,
        **arguments: Any,
    ) -> None:
        with stoppable(), one_line_errors(verbose), unused_packages_hidden(cluster):
            from dindex._cli.operation_job import OperationJob

            OperationJob(operation, arguments, raw).run(output, report, overwrite, cluster, verbose)

    if operation.returns_arrays:
        text = "Where the result goes: a .zarr folder or a .npy file."
        path = click.Path(path_type=Path)
        command.params.insert(
            0, click.Option(["-o", "--output"], type=path, required=True, help=text)
        )
    return command
