"""The registry says what the functions do, and every operation in it has a call to test."""

import inspect
import re
from operator import attrgetter

import pytest

import dindex as dx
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
def test_parameters_and_defaults_are_those_of_the_signature(op):
    real = inspect.signature(op.function).parameters
    # By their text, as 0 equals 0.0 and False.
    assert [(p.name, repr(p.default)) for p in op.parameters] == [
        (p.name, repr(p.default)) for p in real.values()
    ]
    for array in op.inputs:
        assert array.keyword_only == (real[array.name].kind is inspect.Parameter.KEYWORD_ONLY)


@EVERY_OP
def test_the_call_has_every_input_and_gives_every_result(op):
    assert arrays_of(op.name) == [array.name for array in op.inputs]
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
