"""PyTorch and CuPy are optional, so pytest looks for no doctests in what imports them."""

from importlib.util import find_spec

collect_ignore = ["dindex/torch/_gpu.py" if find_spec("torch") else "dindex/torch"]
