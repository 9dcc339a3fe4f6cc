"""A graph attention network learns each node's community from noisy features and its neighbours.

The same network in plain PyTorch, which stores a message for every edge, trains beside it.
"""

import torch
from torch.nn import functional

import dindex.torch as dt

NODES, EDGES, CLASSES, HEADS, WIDTH = 1_000, 12_000, 4, 2, 8


def attend(h, scores, sources, targets):
    incoming = dt.Segments.from_ids(targets, len(h))
    return dt.embedding_bag(h, sources, incoming, weights=dt.segment_softmax(scores, incoming))


def attend_plainly(h, scores, sources, targets):
    exps = (scores - scores.max().detach()).exp()
    shares = exps / exps.new_zeros(h.shape[:2]).index_add(0, targets, exps)[targets]
    return torch.zeros_like(h).index_add(0, targets, h[sources] * shares[..., None])


class Layer(torch.nn.Module):
    def __init__(self, inputs, width, attend):
        super().__init__()
        self.linear, self.attend = torch.nn.Linear(inputs, HEADS * width), attend
        self.attention = torch.nn.Parameter(0.1 * torch.randn(2, HEADS, width))

    def forward(self, x, sources, targets):
        h = self.linear(x).view(len(x), HEADS, -1)
        of_source, of_target = (h * self.attention[:, None]).sum(-1)
        scores = functional.leaky_relu(of_source[sources] + of_target[targets], 0.2)
        return self.attend(h, scores, sources, targets)


def train(attend):
    """The loss at each step, and the accuracy on the half of the nodes that has no labels."""
    torch.manual_seed(0)
    labels = torch.arange(NODES) % CLASSES
    features = functional.one_hot(labels) + torch.randn(NODES, CLASSES)
    sources, targets = torch.randint(NODES, (2, EDGES))
    # Three quarters of the edges are moved to start in their target's community.
    sources += (labels[targets] - labels[sources]) * (torch.rand(EDGES) < 0.75)
    layers = torch.nn.ModuleList(
        [Layer(CLASSES, WIDTH, attend), Layer(HEADS * WIDTH, CLASSES, attend)]
    )
    optimizer, losses, half = torch.optim.Adam(layers.parameters(), 0.02), [], NODES // 2
    for _ in range(40):
        hidden = functional.elu(layers[0](features, sources, targets)).flatten(1)
        logits = layers[1](hidden, sources, targets).mean(1)
        loss = functional.cross_entropy(logits[:half], labels[:half])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), (logits.argmax(1) == labels)[half:].float().mean().item()


if __name__ == "__main__":
    (losses, accuracy), (plain, _) = train(attend), train(attend_plainly)
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}, accuracy {accuracy:.0%}")
    print(f"plain PyTorch has the same losses: {torch.allclose(losses, plain, atol=1e-3)}")
