"""The name by which pickles of ``Segments`` from commit a5984b3, as in saved models, open."""

from torch import Tensor

from dindex.torch._prepared import Prepared, Spec, _restored


def _kept(tensor: Tensor, spec: Spec, _: None) -> Prepared:
    return _restored((tensor.contiguous(),), spec)
