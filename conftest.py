"""PyTorch is optional, so without it pytest does not look for doctests in ``dindex.torch``."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("torch") else ["dindex/torch"]
