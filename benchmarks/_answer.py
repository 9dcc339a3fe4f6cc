"""The comparison that every result passes before it is timed."""

from dataclasses import dataclass

from benchmarks._device import Array


class WrongAnswerError(Exception):
    """A result differs from the reference."""


@dataclass(frozen=True)
class Answer:
    """Reference values, and how far each may be missed; without a tolerance, not at all."""

    values: Array
    tolerance: Array = None

    def check(self, result: Array) -> None:
        """Raise unless ``result`` holds these values, in any dtype."""
        if result.shape != self.values.shape:
            raise WrongAnswerError(f"shape {result.shape}, expected {self.values.shape}")
        if self.tolerance is None:
            wrong = result != self.values
        else:
            wrong = ~(abs(result - self.values) <= self.tolerance)  # so that NaN is wrong
            wrong &= (result == result) | (self.values == self.values)  # unless it is expected
        # Unlike any(), CuPy's max() needs no kernel compiled.
        if wrong.size and wrong.max():
            at = int(wrong.argmax())
            found, expected = result.ravel()[at], self.values.ravel()[at]
            raise WrongAnswerError(f"{found} at flat position {at}, expected {expected}")

    def check_strictly(self, result: Array) -> None:
        """Raise unless ``result`` also has this array type and dtype."""
        found, expected = ((type(x), x.dtype) for x in (result, self.values))
        if found != expected:
            raise WrongAnswerError(f"got {found}, expected {expected}")
        self.check(result)
