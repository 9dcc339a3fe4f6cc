"""Two graph attention layers: each node becomes a weighted mean of the nodes that point to it.

``attend`` takes NumPy, CuPy or Dask arrays. Here it runs on whole arrays and then on chunks.
"""

import dask.array as da
import numpy as np

import dindex as dx

NODES, EDGES, WIDTH = 5_000, 60_000, 16


def attend(features, weight, attention, sources, targets, incoming):
    h = features @ weight
    scores = dx.gather(h @ attention[0], sources) + dx.gather(h @ attention[1], targets)
    shares = dx.segment_softmax(np.maximum(scores, 0.2 * scores), incoming)
    # Gathers, weighs and sums in one pass: the EDGES × WIDTH messages are never stored.
    return dx.embedding_bag(h, sources, incoming, weights=shares)


def network(features, sources, targets, layers):
    # The edges are checked and grouped once, for every layer.
    incoming = dx.Segments.from_ids(targets, NODES).persist()
    for weight, attention in layers:
        features = np.tanh(attend(features, weight, attention, sources, targets, incoming))
    return features


def main() -> None:
    rng = np.random.default_rng(0)
    features = rng.normal(size=(NODES, WIDTH))
    sources, targets = rng.integers(0, NODES, (2, EDGES))
    layers = [(rng.normal(0, 0.25, (WIDTH, WIDTH)), rng.normal(size=(2, WIDTH))) for _ in range(2)]

    whole = network(features, sources, targets, layers)
    edges = da.from_array(sources, 20_000), da.from_array(targets, 20_000)
    chunked = network(da.from_array(features, (2_500, WIDTH)), *edges, layers).compute()
    print(f"node 0: {whole[0, :4].round(3)}")
    print(f"chunks give the same answer: {np.allclose(whole, chunked)}")


if __name__ == "__main__":
    with dx.cluster("cpu", processes=False):
        main()
