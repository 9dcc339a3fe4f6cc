"""The optimizers of a ``Table``. Each steps only the rows that an update names."""

from dindex._table.optimizers import SGD, Adagrad, Adam, RowwiseAdagrad

__all__ = ["SGD", "Adagrad", "Adam", "RowwiseAdagrad"]
