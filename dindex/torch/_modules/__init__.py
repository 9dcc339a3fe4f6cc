"""The PyTorch modules over a ``Table``.

The rows cannot be a parameter: they may be on other machines, and DDP, ``.to()`` and optimizers
would each allocate all of them. So a module (``base``, ``embedding``, ``collection``) registers an
empty parameter, its anchor, and keeps the sparse ``gradient`` beside it. What a program does to the
anchor's ``.grad`` reaches that gradient through a ``proxy``. ``step`` applies it, for a module or
for the ``optimizer``.
"""

from dindex.torch._modules.collection import EmbeddingBagCollection
from dindex.torch._modules.embedding import Embedding, EmbeddingBag
from dindex.torch._modules.optimizer import TableOptimizer

__all__ = ["Embedding", "EmbeddingBag", "EmbeddingBagCollection", "TableOptimizer"]
