"""Train an embedding table that is split over a cluster, from a lookup and its gradient.

Each basket of items has a target vector. The model's guess is the mean of its items' rows.
"""

import dask.array as da
import numpy as np

import dindex as dx

ITEMS, BASKETS, BASKET_SIZE, WIDTH = 2_000, 10_000, 4, 16


def main() -> None:
    rng = da.random.default_rng(0)
    items = rng.integers(0, ITEMS, size=BASKETS * BASKET_SIZE, chunks=20_000).persist()
    baskets = dx.Segments.from_lengths(np.full(BASKETS, BASKET_SIZE))
    truth = rng.standard_normal((ITEMS, WIDTH), chunks=(1_000, WIDTH))
    targets = dx.embedding_bag(truth, items, baskets, reduce="mean").persist()

    table = da.zeros_like(truth)
    for step in range(8):
        error = (dx.embedding_bag(table, items, baskets, reduce="mean") - targets).persist()
        print(f"step {step}: loss {(error**2).mean().compute():.4f}")
        # The error is the gradient of half the squared error.
        gradient = dx.grad.embedding_bag(error, table, items, baskets, reduce="mean")
        table = (table - 0.3 * gradient).persist()

    learnt, true = da.compute(dx.gather(table, 7), dx.gather(truth, 7))
    print(f"item 7: learnt {learnt[:3].round(2)}, true {true[:3].round(2)}")


if __name__ == "__main__":
    with dx.cluster("cpu", processes=False):
        main()
