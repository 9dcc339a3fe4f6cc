"""The comparison that every result passes before it is timed."""

from typing import Any

import numpy as np

from benchmarks.harness.device import Array


class WrongAnswerError(Exception):
    """A result differs from the reference."""


def assert_close(result: Any, expected: Any, rtol: float = 0, atol: float | Array = 0) -> None:
    """Raise unless the values agree, in any dtype and library. NaN equals NaN.

    Of a tuple of arrays, a peer may leave out the first ones.
    """
    results, references = (x if isinstance(x, tuple) else (x,) for x in (result, expected))
    for found, reference in zip(reversed(results), reversed(references), strict=False):
        _compare(_convert(found, like=reference), reference, rtol, atol)


def _convert(array: Array, like: Array) -> Array:
    library = type(like).__module__.partition(".")[0]
    if type(array).__module__.partition(".")[0] == library:
        return array
    if library == "numpy":
        return np.asarray(array)
    return __import__(library).from_dlpack(array)


def _compare(found: Array, expected: Array, rtol: float, atol: float | Array) -> None:
    if tuple(found.shape) != tuple(expected.shape):
        raise WrongAnswerError(f"shape {tuple(found.shape)}, expected {tuple(expected.shape)}")
    wrong = (found != expected) & ((found == found) | (expected == expected))
    if rtol or not isinstance(atol, int | float) or atol:
        with np.errstate(invalid="ignore"):
            error = abs(found - expected)
            # Written so that a NaN or an infinity on one side only stays wrong.
            wrong &= ~(error - rtol * abs(expected) <= atol)
    # Unlike any(), CuPy's max() needs no kernel compiled.
    if 0 not in wrong.shape and wrong.max():
        at = int((wrong.reshape(-1) * 1).argmax())
        values = found.reshape(-1)[at], expected.reshape(-1)[at]
        raise WrongAnswerError(f"{values[0]} at flat position {at}, expected {values[1]}")
