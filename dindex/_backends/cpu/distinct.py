"""Numbering distinct labels."""

import numpy as np

from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT64


def unique(labels: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(concrete(labels), return_inverse=True)
    return distinct, places.astype(INT64, copy=False)
