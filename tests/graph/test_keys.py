"""Calls that differ only in what Dask's own tokens overlook still get their own answers."""

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dindex as dx
from dindex._dask.tokens import token
from dindex.xarray import groupby_reduce

# Joined with hyphens, as Dask hashes strings, these are the same text.
WORDS = ["a-b", "c"], ["a", "b-c"]
HOLDERS = {
    "list": list,
    "objects": lambda words: np.array(words, object),
    "variable width": lambda words: np.array(words, np.dtypes.StringDType()),
    "series": pd.Series,
    "categorical": pd.Categorical,
}
SQUARE = np.array([[0, 1], [0, 0]])


def together(*results):
    return dask.compute(*results, scheduler="synchronous")


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_vocabularies_and_labels(holder):
    known = da.from_array(np.array(["c", "a", "a-b", "b-c"]), 2)
    found = together(*(dx.index_of(known, holder(words), mode="fill") for words in WORDS))
    assert [x.tolist() for x in found] == [[1, -1, 0, -1], [-1, 0, -1, 1]]
    found = together(*(dx.index_of(holder(words), known) for words in WORDS))
    assert [x.tolist() for x in found] == [[2, 0], [1, 3]]


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_the_uniques_of_a_key_with_a_lazy_part(holder):
    numbers = da.from_array(np.array([1, 2]), 1)
    found = together(*(dx.factorize(holder(words), numbers)[1][0] for words in WORDS))
    assert tuple(x.tolist() for x in found) == WORDS


def test_equal_values_share_a_token_and_unlike_dtypes_do_not():
    assert token(np.array(WORDS[0], object)) == token(np.array(["-".join("ab"), "c"], object))
    assert token(SQUARE) == token(np.asfortranarray(SQUARE)) != token(SQUARE.T)
    dtypes = ml_dtypes.bfloat16, "V2", "u1,u1", "i1,i1"
    assert len({token(np.dtype(dtype)) for dtype in dtypes}) == len(dtypes)


@pytest.mark.parametrize("pure", [False, True])
def test_the_strings_of_a_dataset(pure):
    by = xr.DataArray([0, 1], dims="row", name="by").chunk()
    words = [np.array(own, object) for own in WORDS]
    obj = xr.Dataset(
        {"a": ("row", words[0]), "b": ("row", words[1])}
        | {"c": ("other", words[0]), "d": ("other", words[1])}
    )
    with dask.config.set(delayed_pure=pure):
        (found,) = together(groupby_reduce(obj, by, groups=[0, 1], reduce="max"))
    assert (found["a"].values.tolist(), found["b"].values.tolist()) == WORDS
    assert (found["c"].values[0].tolist(), found["d"].values[0].tolist()) == WORDS


def test_labels_that_are_each_other_s_transpose():
    x = xr.DataArray(np.arange(8.0).reshape(2, 2, 2), dims=("y", "x", "t"))
    labels = [xr.DataArray(SQUARE, dims=dims, name="by") for dims in (("y", "x"), ("x", "y"))]
    lazy = xr.DataArray(np.zeros((2, 2), int), dims=("y", "x"), name="zero").chunk()
    for before, options in ((), {"dim": "t"}), ((lazy,), {"dim": "t", "groups": {"zero": [0]}}):
        sums = [groupby_reduce(x.chunk(), *before, by, reduce="sum", **options) for by in labels]
        assert [found.values.ravel().tolist() for found in together(*sums)] == [[23, 5], [19, 9]]
