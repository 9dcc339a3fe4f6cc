"""Half floats as their bits, since Numba has no such type, and their stochastic rounding.

optimizer_step.cu draws the same random bits, and rounds alike.
"""

import numpy as np

from dindex._kernels.cpu.jit import inlined

_INFINITY = 0x7F800000
#: As bits of a float32: the largest finite bfloat16 and float16, and the least normal float16.
_BFLOAT16_MAX, _FLOAT16_MAX, _FLOAT16_NORMAL = 0x7F7F0000, 0x477FE000, 0x38800000
#: The difference of the exponent biases of float32 and float16, in its place in a float32.
_REBIAS = 112 << 23
#: The noise that rounds to the nearest value.
_HALFWAY = 0x8000


@inlined
def mix(seed: np.uint64, number: int) -> np.uint64:
    """Return output ``number`` of the SplitMix64 generator that starts at ``seed``."""
    x = seed + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> np.uint64(31)


@inlined
def widen(half: np.uint16, bfloat16: bool) -> np.float32:
    """Return the value of a half float's bits."""
    bits = np.int64(half)
    if bfloat16:
        return np.uint32(bits << 16).view(np.float32)
    sign, magnitude = (bits & 0x8000) << 16, bits & 0x7FFF
    if magnitude < 0x400:
        wide = np.int64(np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.uint32))
    else:
        wide = (magnitude << 13) + (_REBIAS if magnitude < 0x7C00 else 2 * _REBIAS)
    return np.uint32(sign | wide).view(np.float32)


@inlined
def round_stochastically(x: np.float32, random: np.uint64, bfloat16: bool) -> np.uint16:
    """Return the bits of one of the two half floats around ``x``, so that their mean is ``x``.

    Noise is added to the bits that are then cut off. Past the largest finite value, rounding is to
    the nearest, so that chance never makes a weight infinite.
    """
    bits = np.int64(np.float32(x).view(np.uint32))
    sign, magnitude = bits >> 16 & 0x8000, bits & 0x7FFFFFFF
    largest = _BFLOAT16_MAX if bfloat16 else _FLOAT16_MAX
    noise = _HALFWAY if magnitude > largest else np.int64(random >> np.uint64(48))
    if magnitude > _INFINITY:
        return np.uint16(0x7FC0 if bfloat16 else 0x7E00)
    if bfloat16:
        return np.uint16(sign | (magnitude + noise) >> 16)
    if magnitude < _FLOAT16_NORMAL:  # These are the multiples of 2**-24.
        return np.uint16(sign | (np.int64(abs(x) * np.float32(2.0**40)) + noise) >> 16)
    half = (magnitude - _REBIAS + (noise >> 3)) >> 13
    return np.uint16(sign | (half if half < 0x7C00 else 0x7C00))
