"""``factorize``, which alone takes any number of tensors."""

import inspect
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from dindex._ops import dimensions
from dindex._ops.keys import api
from dindex.torch._autograd import refuse_gradient
from dindex.torch._functions import function_of
from dindex.torch._operators import MAY_WAIT
from dindex.torch._tangents import call_checked, refusing_forward_mode, require_no_tangent
from dindex.torch._tensors import array_of, running_on, tensor_like, tensor_of

_of_one = function_of("factorize")


def factorize(labels: Any, *more: Any) -> tuple[Tensor, Any]:
    """Turn labels into dense segment ids. This is ``dindex.factorize`` for tensors."""
    if not more:
        return _of_one(labels)
    for before, other in combinations([x for x in (labels, *more) if not isinstance(x, Tensor)], 2):
        dimensions.paired(before, other, ("labels", "more"))
    first = tensor_like(labels, "labels")
    parts = [first, *(tensor_like(x, "more", first.device) for x in more)]
    for x in parts:
        require_no_tangent(x)
    ids, *uniques = call_checked(_together, parts)
    return ids, tuple(uniques)


vars(factorize)["__signature__"] = inspect.signature(api.factorize)


@torch.library.custom_op("dindex::factorize_together", mutates_args=(), tags=MAY_WAIT)
@refusing_forward_mode
def _together(parts: list[Tensor]) -> list[Tensor]:
    with running_on(device := parts[0].device):
        ids, uniques = api.factorize(*(array_of(x.to(device), "labels") for x in parts))
        return [tensor_of(x, device, True) for x in (ids, *uniques)]


@_together.register_fake
def _(parts: list[Tensor]) -> list[Tensor]:
    first, count = parts[0], torch.library.get_ctx().new_dynamic_size()
    uniques = (first.new_empty(count, dtype=x.dtype) for x in parts)
    return [first.new_empty(first.shape, dtype=torch.int64), *uniques]


_together.register_autograd(partial(refuse_gradient, "factorize"))
