"""Every op, by its name. Importing an op's module defines it, so this imports them all."""

from importlib import import_module
from pathlib import Path

from dindex._core.opdef import OPS as ALL_OPS

for _path in sorted(Path(__file__).parent.glob("*/*.py")):
    if _path.stem in ("api", "grad"):
        import_module(f"dindex._ops.{_path.parent.name}.{_path.stem}")

#: The ops that users call.
OPS = {name: op for name, op in ALL_OPS.items() if op.public}

__all__ = ["ALL_OPS", "OPS"]
