"""The registry says what the functions do, and every operation in it has a call to test."""

import inspect
import re
from operator import attrgetter

import pytest

import dindex as dx
from dindex._core.opdef import ArrayMeta, Unknown
from dindex._ops.registry import OPS
from tests.ops.calls import CALLS, arrays_of, results

EVERY_OP = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def test_every_public_function_is_registered_and_has_a_call():
    names = [*dx.__all__, *(f"grad.{name}" for name in dx.grad.__all__)]
    public = {name: attrgetter(name)(dx) for name in names if name != "cluster"}
    functions = {name: value for name, value in public.items() if inspect.isfunction(value)}
    assert {name: op.function for name, op in OPS.items()} == functions
    assert CALLS.keys() == OPS.keys()


@EVERY_OP
@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_the_result_rule_gives_the_shapes_and_dtypes_of_real_results(op, dtype):
    arrays = {name: CALLS[op.name][name] for name in arrays_of(op.name)}
    arrays = {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in arrays.items()}
    metas = {name: ArrayMeta(x.shape, x.dtype) for name, x in arrays.items()}
    real = results(op.function(**CALLS[op.name] | arrays))
    for meta, x in zip(op.result_metas(CALLS[op.name] | metas), real, strict=True):
        lengths = zip(meta.shape, x.shape, strict=True)
        assert all(isinstance(n, Unknown) or n == m for n, m in lengths)
        assert meta.dtype == x.dtype


@EVERY_OP
def test_every_parameter_has_help(op):
    assert [p.name for p in op.parameters if not op.help(p.name)] == []


@EVERY_OP
def test_the_call_has_every_input_and_gives_every_result(op):
    left_out = ["weights"] * (op.name == "grad.segment_reduce")
    assert arrays_of(op.name) + left_out == [array.name for array in op.inputs]
    assert len(results(op.function(**CALLS[op.name]))) == len(op.results)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        pytest.param(name, option, id=f"{name}-{option.name}")
        for name, op in OPS.items()
        for option in op.options
        if isinstance(option.kind, tuple)
    ],
)
def test_choices_are_those_that_the_function_offers(name, option):
    with pytest.raises(ValueError, match=option.name) as caught:
        OPS[name].function(**CALLS[name] | {option.name: "?"})
    assert set(re.findall(r"'(\w+)'", str(caught.value))) == set(option.kind)
