"""Find, read and check cluster configs."""

from __future__ import annotations

import difflib
import inspect
import logging
import os
import re
import string
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from dask.utils import parse_bytes

from dindex._cluster.spilling import GPU_SIZES

_COUNTS = {"n_workers", "threads_per_worker"}
_SIZES = {"memory_limit", *GPU_SIZES}
_LEVELS = list(logging.getLevelNamesMapping())
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}


def shipped_configs() -> dict[str, Path]:
    """Return the paths of the configs that come with dindex, by name."""
    here = Path(__file__).parent
    in_wheel, in_checkout = here / "shipped", here.parents[1] / "cluster_configs"
    folder = in_wheel if in_wheel.is_dir() else in_checkout
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(spec: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the options that a name, a YAML path or a scheduler's address stands for."""
    text, shipped = os.fspath(spec), shipped_configs()
    path = shipped.get(text.replace("_", "-")) or Path(text).expanduser()
    if path.is_file():
        return _read(path)
    if "://" in text or (":" in text and text.rpartition(":")[2].isdigit()):
        return {"type": "remote", "address": text}
    raise ValueError(
        f"not a YAML file, a scheduler's address or one of {', '.join(shipped)}"
        + _did_you_mean(text, shipped)
    )


def check_options(options: Mapping[str, Any], *classes: type) -> None:
    """Refuse keys that none of ``classes`` takes, and values that Dask would misread or hang on."""
    defaults = {
        name: parameter.default
        for cls in classes
        for name, parameter in inspect.signature(cls).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }
    check_keys(options, defaults)
    for key, value in options.items():
        if value is None:
            continue
        is_switch = isinstance(defaults[key], bool) or key.startswith(("enable_", "processes"))
        if is_switch and not isinstance(value, bool):
            raise ValueError(f"{key} must be true or false, not {value!r}")
        if key in _COUNTS:
            check_count(key, value)
        if (key == "env" or key.endswith("_kwargs")) and not isinstance(value, Mapping):
            raise ValueError(f"{key} must be lines of `option: value`, not {value!r}")
        if key.endswith("_address") and isinstance(value, bool):
            raise ValueError(f"{key} must be an address, or null for none, not {value!r}")
        if (
            key == "silence_logs"
            and not isinstance(value, int)
            and str(value).upper() not in _LEVELS
        ):
            raise ValueError(f"{key} must be one of {', '.join(_LEVELS)}, not {value!r}")
        if key in _SIZES and not _is_size(value):
            raise ValueError(f"{key} must be a size such as 4GB or 4 GiB, not {value!r}")


def check_count(key: str, value: object) -> None:
    if not (type(value) is int and value > 0):
        raise ValueError(f"{key} must be a whole number above 0, not {value!r}")


def check_keys(options: Mapping[str, Any], known: Collection[str]) -> None:
    for key in options:
        if key not in known:
            raise ValueError(f"unknown option {key!r}{_did_you_mean(key, [*known, 'type'])}")


def _did_you_mean(word: str, known: Collection[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {by_lower[matches[0]]!r}?" if matches else ""


def _is_size(value: object) -> bool:
    with suppress(ValueError):
        if value in ("auto", "default"):
            return True
        # A bare 4 is 4 bytes to Dask, whose workers would then be restarted for ever.
        is_fraction = isinstance(value, int | float) and 0 <= value <= 1
        return is_fraction or parse_bytes(str(value)) >= 10**6
    return False


class _Loader(yaml.SafeLoader):
    """A safe loader that refuses a key given twice or with no value: both hide a slip."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            key = self.construct_scalar(key_node).replace("-", "_")
            if key in mapping:
                raise yaml.MarkedYAMLError(None, None, f"{key} is given twice", key_node.start_mark)
            if value_node.tag.endswith(":null") and not value_node.value:
                problem = f"{key} has no value; give one, or null, or remove the line"
                raise yaml.MarkedYAMLError(None, None, problem, key_node.start_mark)
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping


def _read(path: Path) -> dict[str, Any]:
    try:
        # Given bytes, PyYAML tells UTF-8 from UTF-16 by the byte order mark.
        with path.open("rb") as file:
            options = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(options, dict):
        raise ValueError("a config must be lines of `option: value`, such as `type: cpu`")
    return {key: _interpret(key, value) for key, value in options.items()}


def _expand_variables(text: str) -> str:
    """Expand ``${NAME}`` and ``${NAME:-default}``, as in a shell."""

    def choose(found: re.Match[str]) -> str:
        name, default = found.groups()
        return found[0] if not name else f"${{{name}}}" if os.environ.get(name) else default

    return string.Template(re.sub(r"\$\$|\$\{(\w+):-(.*?)\}", choose, text)).substitute(os.environ)


def _interpret(key: str, value: Any) -> Any:
    """Return ``value`` with its variables expanded, and a quoted number or switch converted."""
    if key == "env":
        return value
    if isinstance(value, dict):
        return {inner: _interpret(inner, item) for inner, item in value.items()}
    if key == "CUDA_VISIBLE_DEVICES" and isinstance(value, int):
        return str(value)
    if not isinstance(value, str):
        return value
    try:
        text = os.path.expanduser(_expand_variables(value.strip()))
    except KeyError as error:
        raise ValueError(f"{key} needs the environment variable {error.args[0]}") from None
    if key == "CUDA_VISIBLE_DEVICES":
        return text
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _WORDS.get(text.lower(), text)
