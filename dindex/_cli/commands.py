"""The subcommands and their options. Each imports what it needs, so that ``--help`` is quick."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dindex._cli.failures import one_line_errors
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
    from dindex._cli.session import session

    with stoppable(), one_line_errors(verbose), session(cluster, verbose) as client:
        _demo.run(paths, client)


@main.command()
def info() -> None:
    """Show versions, GPUs and the back ends that work here."""
    from dindex._cli.info import describe

    for label, text in describe():
        click.echo(f"{label:<18}{text}")


class _Operations(click.Group):
    """One command for each public function."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name.replace("_", "-") for name in operation_names()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        return _command(Operation(name)) if name in operation_names() else None


@main.group(cls=_Operations, subcommand_metavar="OP INPUT... -o OUTPUT")
def run() -> None:
    """Stream files through an operation, on a cluster.

    An input is a.npy, a.zarr or a.parquet:column. The output is .zarr or .npy.
    `dindex run OP --help` lists an operation's inputs and options.
    """


def _command(operation: Operation) -> click.Command:
    @click.command(help=operation.help, params=operation.click_parameters())
    @click.option("--overwrite", is_flag=True, help="Replace old outputs once the new are whole.")
    @click.option("--raw", is_flag=True, help="Read Zarr as stored, without xarray's encodings.")
    @click.option(
        "--report",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Save Dask's performance report, an HTML file.",
    )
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
        from dindex._cli.job import Job

        with stoppable(), one_line_errors(verbose):
            Job(operation, arguments, raw).run(output, report, overwrite, cluster, verbose)

    if operation.returns_arrays:
        text = "Where the result goes: a .zarr folder or a .npy file."
        path = click.Path(path_type=Path)
        command.params.insert(
            0, click.Option(["-o", "--output"], type=path, required=True, help=text)
        )
    return command
