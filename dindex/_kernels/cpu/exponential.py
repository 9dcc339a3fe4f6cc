"""The exponential of numbers that are at most 0, as a loop that compiles to vector instructions.

LLVM would call the C library for each value. Here x = n ln 2 + r, and exp(x) = 2^n exp(r), where
a Taylor series gives exp(r) to about one unit in the last place.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._core.dtypes import DType
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import view

#: ln 2 in two parts. The first has 15 bits, so its product with n is exact even in float32.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6
#: 2^n is built this many binary places too large, so that it is never subnormal.
_HEADROOM = 64


@cache
def exponentiator(dtype: DType) -> Callable[..., None]:
    """Return the loop that overwrites so many float32 or float64 with their exponentials."""
    limits, number, word = np.finfo(dtype), dtype.type, np.dtype(f"i{dtype.itemsize}").type
    places, bias = int(limits.nmant), int(limits.maxexp) - 1
    degree = 7 if dtype.itemsize == 4 else 13
    # Below this, the result rounds to 0.
    lowest = -(bias + places + 1) * math.log(2)
    # A sum with this is rounded to an integer, which its lowest bits then hold.
    rounder = 1.5 * 2.0**places + bias + _HEADROOM
    series = tuple(number(1 / math.factorial(k)) for k in range(degree, 1, -1))

    def exponentiate(memory: Memory, count: int) -> None:
        values = view(memory, dtype)
        for i in range(count):
            vanishes = values[i] < number(lowest)
            x = number(0) if vanishes else values[i]
            rounded = x * number(1 / math.log(2)) + number(rounder)
            n = rounded - number(rounder)
            r = x - n * number(_LN2_HIGH) - n * number(_LN2_LOW)
            tail = series[0]
            for coefficient in series[1:]:
                tail = tail * r + coefficient
            scale = word(number(rounded).view(word) << places).view(number)
            power = (number(1) + (r + r * r * tail)) * scale * number(2.0**-_HEADROOM)
            values[i] = number(0) if vanishes else power

    return loop(exponentiate, name=dtype.name)
