"""The optimizers as users give them: settings, and the rule that the back ends follow."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from dindex._core.optimizers import Coefficients, Rule, Squares


def setting(value: Any, name: str, below: float = math.inf) -> float:
    """Return ``value`` as a float from 0 up to ``below``."""
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= float(value) < below:
        bound = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be 0 or more, and {bound}; got {value}")
    return float(value)


@dataclass(frozen=True)
class Optimizer:
    _rule: ClassVar[Rule]
    lr: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, self._checked(name, value))

    def _checked(self, name: str, value: Any) -> Any:
        return setting(value, name)

    def _coefficients(self, lr: float, t: int) -> Coefficients:
        """Return the coefficients of step ``t``, counted from 1."""
        return Coefficients(lr, getattr(self, "eps", 0.0))


@dataclass(frozen=True)
class SGD(Optimizer):
    """``w -= lr * g``, with no state."""

    _rule = Rule(Squares.NONE)


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """``s += g**2; w -= lr * g / (sqrt(s) + eps)``, with one ``s`` for each weight."""

    _rule = Rule(Squares.SUM)
    eps: float = 1e-10


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """``Adagrad`` with one ``s`` for each row: ``s += mean(g**2)``."""

    _rule = Rule(Squares.ROW_SUM)
    eps: float = 1e-10


@dataclass(frozen=True)
class Adam(Optimizer):
    """As ``torch.optim.SparseAdam``: only the averages of the rows in a step decay in it."""

    _rule = Rule(Squares.AVERAGE, moment=True)
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def _checked(self, name: str, value: Any) -> Any:
        if name != "betas":
            return super()._checked(name, value)
        if not hasattr(value, "__len__") or len(value) != 2:
            raise ValueError(f"betas must be two numbers; got {value!r}")
        return tuple(setting(beta, "each of betas", below=1) for beta in value)

    def _coefficients(self, lr: float, t: int) -> Coefficients:
        first, second = self.betas
        rate = lr * math.sqrt(1 - second**t) / (1 - first**t)
        return Coefficients(rate, self.eps, 1 - first, 1 - second)


OPTIMIZERS = {kind.__name__: kind for kind in (SGD, Adagrad, RowwiseAdagrad, Adam)}
for _kind in OPTIMIZERS.values():
    _kind.__module__ = "dindex.optim"
