"""A table as plain loops, and what else the tests of tables share."""

import math
import time

import numpy as np
import pytest

import dindex as dx
from tests.places import to_numpy

OPTIMIZERS = {
    "SGD": dx.optim.SGD(0.1),
    "Adagrad": dx.optim.Adagrad(0.1, eps=1e-3),
    "RowwiseAdagrad": dx.optim.RowwiseAdagrad(0.1, eps=1e-3),
    "Adam": dx.optim.Adam(0.1, betas=(0.8, 0.95), eps=1e-3),
}


class Reference:
    def __init__(self, weights, optimizer):
        self.dtype, self.optimizer, self.t = weights.dtype, optimizer, 0
        self.w = weights.astype(float)
        self.m, self.s = np.zeros_like(self.w), np.zeros_like(self.w)

    def update(self, indices, g, lr=None):
        sums, o, name = {}, self.optimizer, type(self.optimizer).__name__
        for row, part in zip(np.ravel(indices), np.reshape(g, (-1, self.w.shape[1])), strict=True):
            if 0 <= row < len(self.w):
                sums[row] = sums.get(row, 0) + part.astype(float)
        self.t, lr = self.t + 1, o.lr if lr is None else lr
        for row, total in sums.items():
            if name == "SGD":
                step = total
            elif name == "Adam":
                a, b = o.betas
                self.m[row] = a * self.m[row] + (1 - a) * total
                self.s[row] = b * self.s[row] + (1 - b) * total**2
                correction = math.sqrt(1 - b**self.t) / (1 - a**self.t)
                step = correction * self.m[row] / (np.sqrt(self.s[row]) + o.eps)
            else:
                self.s[row] += total**2 if name == "Adagrad" else np.mean(total**2)
                step = total / (np.sqrt(self.s[row]) + o.eps)
            self.w[row] = (self.w[row] - lr * step).astype(self.dtype)

    @property
    def weights(self):
        return self.w.astype(self.dtype)


def slow_but(cases, *quick):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def batch(step, rows, width, size=24):
    """Indices with repeats, and their gradients."""
    indices = np.random.default_rng(step).integers(0, rows, size)
    return indices, normal(size, width, seed=step + 1000)


def train(table, steps):
    for step in steps:
        table.update(*batch(step, *table.shape))


def rows_of(table):
    return table.lookup(np.arange(table.shape[0]))


def computed(x):
    return to_numpy(x.compute())


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def threaded_cluster(workers, **options):
    """Workers in this process, which still talk over sockets."""
    options = {"threads_per_worker": 1, "silence_logs": "critical"} | options
    return dx.cluster("cpu", processes=False, n_workers=workers, **options)
