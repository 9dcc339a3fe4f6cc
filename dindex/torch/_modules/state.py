"""A table in a ``state_dict``, a pickle or a deep copy of its module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from dindex._core.arrays import to_host
from dindex._table import rebuild, state
from dindex.torch._tensors import array_of, tensor_of, torch_dtype

if TYPE_CHECKING:
    from dindex._table import Table
    from dindex._table.optimizers import Optimizer

#: Every key that a table can have in a ``state_dict``.
KEYS = "weight", "squares", "moment", "steps", "version"

_CPU = torch.device("cpu")
#: The rows of a table on workers are read in pieces of this many numbers.
_READ_SIZE = 1 << 22


def export_tensors(table: Table) -> dict[str, Tensor]:
    """Return copies on the CPU of a local table's rows, optimizer state and steps."""
    arrays, steps = state.export_state(table)
    arrays = {"weight": arrays.pop("weights"), **arrays}
    tensors = {name: tensor_of(to_host(x), _CPU, False) for name, x in arrays.items()}
    return tensors | {"steps": torch.tensor(steps, device=_CPU)}


def import_tensors(table: Table, tensors: Mapping[str, Tensor]) -> None:
    """Replace a local table's whole state, converting dtypes as ``load_state_dict`` does."""
    dtype = torch_dtype(table.dtype)
    of_state = torch.promote_types(dtype, torch.float32)
    converted = {
        name: x.to(_CPU, dtype if name == "weight" else of_state)
        for name, x in tensors.items()
        if name != "steps"
    }
    state.import_state(table, _arrays_of(converted), int(tensors["steps"]))


def read_weights(table: Table) -> Iterator[tuple[slice, Tensor]]:
    """Yield consecutive ranges of a table's rows, each with its weights."""
    size, width = table.shape
    for start in range(0, size, each := max(_READ_SIZE // width, 1)):
        rows = table.lookup(np.arange(start, min(start + each, size)))
        yield slice(start, start + each), tensor_of(rows, _CPU, False)


#: Lets the modules that share a table share its tensors in one ``state_dict``, as tied weights do.
_exported: WeakValueDictionary[tuple[int, str, str, str], Tensor] = WeakValueDictionary()


def save(table: Table, destination: dict[str, Any], prefix: str) -> None:
    """Add a table to a ``state_dict``: its state if it is local, and else a token of that state."""
    version = state.version(table)
    if state.is_local(table):
        key = id(destination), state.identity(table), version
        found = {name: _exported.get((*key, name)) for name in _local_keys(table)}
        tensors = {name: x for name, x in found.items() if x is not None}
        if len(tensors) < len(found):
            tensors = export_tensors(table)
            _exported.update({(*key, name): x for name, x in tensors.items()})
    else:
        tensors = {
            "steps": torch.tensor(table.steps, device=_CPU),
            "version": torch.tensor(list(version.encode()), dtype=torch.uint8, device=_CPU),
        }
    destination.update({prefix + name: x for name, x in tensors.items()})


def load(table: Table, saved: dict[str, Tensor]) -> tuple[list[str], list[str]]:
    """Restore a table from its entries in a ``state_dict``. Return the missing and surplus keys.

    Raises ``ValueError`` if the entries do not fit, or cannot be restored.
    """
    for name, x in saved.items():
        if not isinstance(x, Tensor):
            raise ValueError(f"{name} must be a tensor, not a {type(x).__name__}")
    if "version" in saved or (saved and not state.is_local(table)):
        if not _matches_saved(table, saved):
            raise ValueError(
                "the table is not at the saved state, and a state_dict cannot restore rows that "
                "are or were on workers. Call table.save when you take the state_dict, and build "
                "the model over Table.load of that checkpoint"
            )
        return [], []
    expected = _local_keys(table) if state.is_local(table) else ["steps", "version"]
    missing = [name for name in expected if name not in saved]
    surplus = [name for name in saved if name not in expected]
    if not missing and not surplus:
        import_tensors(table, saved)
    elif "weight" in saved:
        # The rows of an nn.Embedding, or of a table with another optimizer.
        import_tensors(table, export_tensors(table) | {"weight": saved["weight"]})
    return missing, surplus


def _matches_saved(table: Table, saved: dict[str, Tensor]) -> bool:
    if "version" in saved:
        return bytes(saved["version"].tolist()) == state.version(table).encode()
    weight, steps = saved.get("weight"), saved.get("steps")
    if weight is None or steps is None or (weight.shape, int(steps)) != (table.shape, table.steps):
        return False
    return all(
        torch.allclose(weight[at].to(rows), rows, rtol=0, atol=0, equal_nan=True)
        for at, rows in read_weights(table)
    )


def _local_keys(table: Table) -> list[str]:
    return ["weight", *(name for name in rebuild.array_names(table) if name != "weights"), "steps"]


def _arrays_of(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {
        "weights" if name == "weight" else name: array_of(x.detach().cpu(), name)
        for name, x in tensors.items()
    }


class TableCopier:
    """Takes a table's place in the state of a module that is being pickled or deep-copied.

    There is one for each table, so that modules that share a table share its copy.
    """

    _alive: ClassVar[WeakValueDictionary[str, TableCopier]] = WeakValueDictionary()

    def __init__(self, table: Table) -> None:
        self._table = table

    @classmethod
    def of(cls, table: Table) -> TableCopier:
        return cls._alive.setdefault(state.identity(table), cls(table))

    def __deepcopy__(self, memo: dict[int, Any]) -> Table:
        return state.clone(self._table)

    def __reduce__(self) -> tuple[Any, ...]:
        """Store a local table whole. One on workers stays a reference, so that tasks share it."""
        table, is_local = self._table, False
        with suppress(ValueError):  # A closed table says so when its copy is used.
            is_local = state.is_local(table)
        if not is_local:
            return _same, (table,)
        marker = torch.tensor(_MARKER, device=_CPU)
        return _restored, (export_tensors(table), table.optimizer, rebuild.is_on_gpu(table), marker)


#: Shows that the tensors of a pickle have been read. PyTorch's format before 1.6 reads them last.
_MARKER = 0x64696E646578


def _same(table: Table) -> Table:
    return table


def _restored(tensors: dict[str, Tensor], optimizer: Optimizer, gpu: bool, marker: Tensor) -> Table:
    if int(marker) != _MARKER:
        raise RuntimeError("a dindex table cannot be read from torch.save's old, unzipped format")
    steps = int(tensors.pop("steps"))
    return rebuild.from_state(
        _arrays_of(tensors), steps, optimizer, gpu and torch.cuda.is_available()
    )
