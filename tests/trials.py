"""Property tests. A ``Trial`` draws a call's inputs, and then how they are stored and chunked.

Hypothesis draws and shrinks the structure: shapes, options, layouts and chunks. The elements come
from a NumPy generator that it seeds, which is many times faster than drawing each of them.
"""

import inspect
import math
import zlib

import dask
import dask.array as da
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from tests.places import chunked, hide_sizes, to_numpy

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REAL = ["bool", *INTEGERS, *FLOATS]
NUMERIC = [*REAL, *COMPLEX]

EXAMPLES = {"quick": 10, "full": 20, "thorough": 300}
LAYOUTS = ["plain", "fortran", "stepped", "reversed", "offset", "swapped"]
# These arguments may stay on the host when the data is on a GPU.
FOLLOW_THE_DATA = {"indices", "ids", "lengths", "offsets", "i", "j"}


def slow_except(values, *quick):
    """``values`` for parametrize, of which ``make test`` takes only a few."""
    return [pytest.param(v, marks=() if v in quick else pytest.mark.slow) for v in values]


def at_most(profile):
    return hypothesis.settings().max_examples <= EXAMPLES[profile]


def for_all(body):
    """Make ``body(trial, ...)`` a test that runs on seeded examples in every place."""

    def test(trial_place, **parameters):
        examples = math.ceil(hypothesis.settings().max_examples * trial_place.share_of_examples)

        @hypothesis.seed(zlib.crc32(f"{body.__name__}{parameters}".encode()))
        @hypothesis.settings(max_examples=examples)
        @hypothesis.given(st.data())
        def example(data):
            body(Trial(trial_place, data.draw), **parameters)

        example()

    trial, *others = inspect.signature(body).parameters.values()
    test.__signature__ = inspect.Signature([trial.replace(name="trial_place"), *others])
    return test


def lay_out(x, layout, xp):
    """A fresh buffer, and a view of it that equals ``x``. No kernel runs, so none is compiled."""
    if layout == "fortran":
        buffer = xp.asarray(x.T.copy())
        return buffer, buffer.T
    if layout == "stepped":
        buffer = xp.asarray(np.stack([x, np.zeros_like(x)], axis=-1).copy())
        return buffer, buffer[..., 0]
    if layout == "reversed" and x.ndim:
        buffer = xp.asarray(x[::-1].copy())
        return buffer, buffer[::-1]
    if layout == "offset":
        buffer = xp.asarray(np.concatenate([np.zeros(1, x.dtype), x.ravel()]))
        return buffer, buffer[1:].reshape(x.shape)
    if layout == "swapped" and xp is np:
        x = x.astype(x.dtype.newbyteorder())
    buffer = xp.asarray(x.copy())
    return buffer, buffer


class Trial:
    def __init__(self, place, draw):
        self.place = place
        self.draw = draw
        self.rng = np.random.default_rng(draw(st.integers(0, 2**16)))

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def flag(self):
        return self.draw(st.booleans())

    def integer(self, low, high):
        """From ``low`` to ``high``, both included."""
        return self.draw(st.integers(low, high))

    def axis(self, axis, ndim):
        """``axis``, counted from either end."""
        return self.pick(axis, axis - ndim)

    def side(self, empty=True):
        return self.pick(2, 1, 3, 4, 2, 3, 0 if empty else 1)

    def rows(self, empty=True):
        """The length of an axis that is indexed or labelled."""
        return self.pick(5, 1, 2, 3, 8, 13, 21, 0 if empty else 4)

    def shape(self, min_ndim=0, max_ndim=2, empty=True):
        return tuple(self.side(empty) for _ in range(self.integer(min_ndim, max_ndim)))

    def ids_shape(self, empty=True):
        """Mostly one long axis, sometimes two or three short ones."""
        return self.shape(2, 3, empty) if self.pick(0, 0, 1) else (self.rows(empty),)

    def dtype(self, usual, every):
        """Each costs a compilation: the quick profile takes the first, and only thorough all."""
        options = usual[:1] if at_most("quick") else usual if at_most("full") else every
        return np.dtype(self.pick(*options))

    def bits(self, shape, dtype):
        """Any bit patterns, NaN payloads among them."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return self.numbers(shape, dtype)
        raw = self.rng.integers(0, 256, math.prod(shape) * dtype.itemsize, np.uint8)
        return raw.view(dtype).reshape(shape)

    def numbers(self, shape, dtype, extremes=False):
        """Small numbers with many ties; ``extremes`` may add NaN, infinities or integer limits."""
        dtype = np.dtype(dtype)
        pool = {
            "b": [0, 1],
            "u": [0, 1, 1, 2, 3, 5],
            "i": [-3, -1, 0, 1, 1, 2, 5],
            "c": [0, 1, -1, 1j, 0.5 - 1j, -0.5 + 0.5j, 1 + 1j],
        }.get(dtype.kind, [-2, -1.25, -1, -0.5, 0, 0.25, 0.75, 1, 1.5, 2])
        if extremes and dtype.kind == "f":
            pool += self.pick([], [np.nan] * 3, [np.inf, -np.inf], [np.nan, np.inf, -np.inf])
        if extremes and dtype.kind in "iu":
            pool += self.pick([], [np.iinfo(dtype).min, np.iinfo(dtype).max])
        return np.asarray(self.rng.choice(np.array(pool, dtype), shape))

    def ids(self, shape, low, high, sorted=False):
        """From ``low`` to below ``high``: even, skewed, or in order."""
        dtype = self.dtype(["int64"], INTEGERS if low >= 0 else INTEGERS[:4])
        ids = self.rng.integers(low, max(high, low + 1), math.prod(shape)).astype(dtype)
        spread = self.pick("even", "even", "skewed", "sorted")
        if spread == "skewed":
            ids = np.where(self.rng.random(ids.size) < 0.6, ids[:1], ids)
        if sorted or spread == "sorted":
            ids.sort()
        return ids.reshape(shape)

    def spoil(self, ids, *values):
        """A copy of ``ids`` that holds one of ``values``, with that value and its position."""
        value, position = self.pick(*values), self.integer(0, ids.size - 1)
        spoiled = ids.astype(np.int64, order="C")
        spoiled.flat[position] = value
        return spoiled, value, position

    def chunks(self, shape):
        """Uneven chunks, some of length zero, and more of them along long axes."""
        chunks = []
        for n in shape:
            count = self.pick(1, 0, 2, 3, 5) if n > 4 else self.pick(0, 0, 1, 1, 2)
            cuts = np.sort(self.rng.integers(0, n + 1, count))
            chunks.append(tuple(np.diff([0, *cuts, n]).tolist()))
        return tuple(chunks)

    def settings(self):
        """Tiny limits make small inputs take the plans that are meant for large ones."""
        drawn = {
            "dindex.max-task-bytes": self.pick(None, 256, 64, 16),
            "dindex.max-fan-out": self.pick(None, 2, 3),
            "array.chunk-size": self.pick(None, None, "128B"),
        }
        return {key: value for key, value in drawn.items() if value is not None}

    def run(self, function, *args, **kwargs):
        """As ``Place.run``, with a drawn layout, device and chunking for each array."""
        names = list(inspect.signature(function).parameters)[: len(args)]
        given = {**dict(zip(names, args, strict=True)), **kwargs}
        hypothesis.note(f"{function!r} of {given}")
        arrays = [name for name, value in given.items() if isinstance(value, np.ndarray)]
        buffers = {}
        for name in arrays:
            on_host = name in FOLLOW_THE_DATA and name != arrays[0] and self.flag()
            # Strided ids double the loops to compile.
            dense = name in FOLLOW_THE_DATA and at_most("quick")
            layout = self.pick("plain", "offset") if dense else self.pick(*LAYOUTS)
            hypothesis.note(f"{name}: {layout} layout, kept on the host: {on_host}")
            buffers[name], given[name] = lay_out(
                given[name], layout, np if on_host else self.place.xp
            )
        before = {name: to_numpy(buffer).tobytes() for name, buffer in buffers.items()}

        def call(values):
            positional = [values[name] for name in names]
            return self.place.call(function, *positional, **{k: values[k] for k in kwargs})

        result = self._call_chunked(call, given, arrays) if self.place.lazy else call(given)
        for name, buffer in buffers.items():
            assert to_numpy(buffer).tobytes() == before[name], f"{name} was written to"
        return result

    def _call_chunked(self, call, given, arrays):
        always_lazy = self.pick(*arrays)
        known, unknown = dict(given), {}
        hide = self.pick(False, False, False, True)
        for name in arrays:
            if name == always_lazy or self.pick(True, True, False):
                known[name] = x = chunked(given[name], self.chunks(given[name].shape))
                if hide and x.ndim and self.flag():
                    unknown[name] = hide_sizes(x, self.integer(0, x.ndim - 1))
        settings = self.settings()
        for values in (known, unknown):
            hypothesis.note({k: x.chunks for k, x in values.items() if isinstance(x, da.Array)})
        hypothesis.note(settings)
        with dask.config.set(settings):
            try:
                return call(known | unknown)
            except ValueError as error:
                # test_unknown_sizes.py lists the calls that may not ask for the sizes.
                if not unknown or "compute_chunk_sizes" not in str(error):
                    raise
            return call(known)
