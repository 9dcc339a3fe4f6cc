"""Labels of any kind as dense ids."""

from dindex._blocks.context import working_on
from dindex._ops.inputs import ArrayLike, Result, engine, integers


def factorize(labels: ArrayLike) -> tuple[Result, Result]:
    """Turn sparse labels, such as user ids or hashes, into dense segment ids.

    Parameters
    ----------
    labels
        Integers, of any shape.

    Returns
    -------
    ids
        int64, of the shape of ``labels``: each one's position in ``uniques``.
    uniques
        The distinct labels, ascending. With Dask, their number is unknown until computed.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.factorize([30, 999, 30, -4])
    (array([1, 2, 1, 0]), array([ -4,  30, 999]))
    """
    labels = integers(labels, "labels")
    e, axes = engine(labels), range(labels.ndim)
    with working_on(labels):
        ids, uniques = e.factorize(e.to_rows(labels, axes))
        return e.from_rows(ids, labels.shape, axes), uniques


def index_of(
    labels: ArrayLike, vocabulary: ArrayLike, *, mode: str = "raise", fill_value: int = -1
) -> Result:
    raise NotImplementedError
