"""Refuse an output or a report that would destroy an input, or become a part of one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

from dindex._cli.failures import WrongCall
from dindex._io.errors import naming
from dindex._io.folders import is_read_with
from dindex._io.job_output import JobOutput
from dindex._io.locations import Location


def refuse_output_within(spec: str, path: Location, output: JobOutput) -> None:
    """Refuse a Parquet output that a later job would take for a part of this job's input."""
    with naming(spec):
        if is_read_with(path, output.path):
            raise WrongCall(f"{output}: later jobs would read it as a part of the input {spec}")


def refuse_replacing_inputs(
    inputs: Mapping[str, list[Location]], output: JobOutput | None, report: JobOutput | None
) -> None:
    """Refuse to replace an input, except an array that one atomic step replaces by the result.

    A Parquet file is a table, of which a job reads only some columns. Zarr in a bucket is replaced
    in many steps, and a stop among them would leave the same command with no input to run on.
    """
    for spec, paths in inputs.items():
        files = {x.resolve() for x in paths}
        folders = {folder for x in {*files, *(x.absolute() for x in paths)} for folder in x.parents}
        if output:
            is_updatable = output.is_npy or (output.is_zarr and isinstance(output.path, Path))
            if _is_among(output, folders if is_updatable else folders | files):
                raise WrongCall(
                    f"{output}: it holds the input {spec}, so it is never replaced: "
                    "choose another output"
                )
        if report and _is_among(report, files, or_within=True):
            raise WrongCall(f"{report}: the report would replace the input {spec}")


def _is_among(output: JobOutput, paths: Iterable[Location], or_within: bool = False) -> bool:
    with naming(output):
        if not (path := output.path.resolve()).exists():
            return False
        places = {path, *path.parents} if or_within else {path}
        return not {*map(_identity, places)}.isdisjoint(map(_identity, paths))


def _identity(path: Location) -> object:
    """Return what is equal for all names of a file, as on a disk that ignores their case."""
    if not isinstance(path, Path):
        return path
    status = path.stat()
    # Some mounts number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else path
