"""The errors of dindex's own. They keep their fields when pickled, so they cross from a worker."""


class Rejected(Exception):
    """A back end has met a bad value. Its caller finds and names it, off the fast path."""


class IndexRangeError(IndexError):
    """An index or id outside the allowed range.

    Attributes
    ----------
    value
        The bad index.
    position
        Its flat position in the whole array of indices.
    """

    __module__ = "dindex"

    def __init__(self, value: int, position: int, low: int, high: int, noun: str = "index") -> None:
        super().__init__(value, position, low, high, noun)
        self.value = value
        self.position = position

    def __str__(self) -> str:
        value, position, low, high, noun = self.args
        return f"{noun} {value} at position {position} is out of range: {_allowed(low, high)}"


class UnsortedIdsError(ValueError):
    """A segment id that is smaller than the one before it, where ids must be sorted.

    Attributes
    ----------
    value
        The smaller id.
    position
        Its flat position in the whole array of ids.
    """

    __module__ = "dindex"

    def __init__(self, value: int, position: int, previous: int) -> None:
        super().__init__(value, position, previous)
        self.value = value
        self.position = position

    def __str__(self) -> str:
        value, position, previous = self.args
        return (
            f"segment id {value} at position {position} is out of order: "
            f"sorted ids allow {previous} or more there"
        )


class TableLostError(RuntimeError):
    """A worker that held rows of a ``Table`` is gone, and they with it.

    Attributes
    ----------
    checkpoint
        The path of the last checkpoint that the table saved or was loaded from, or ``None``.
    """

    __module__ = "dindex"

    def __init__(self, why: str, checkpoint: str | None = None, steps: int = 0) -> None:
        super().__init__(why, checkpoint, steps)
        self.checkpoint = checkpoint

    def __str__(self) -> str:
        why, checkpoint, steps = self.args
        if checkpoint is None:
            return f"the table is lost: {why}. It has no checkpoint, as it was never saved"
        return (
            f"the table is lost: {why}. Its last checkpoint is {checkpoint}, at step {steps}: "
            "go on from there with Table.load"
        )


#: The bound on ids where the caller gives none.
UNBOUNDED = 2**63 - 1


def _allowed(low: int, high: int) -> str:
    if high == UNBOUNDED:
        return f"allowed are {low} and up"
    return f"allowed are {low} to {high - 1}" if low < high else "the size is 0, so none is allowed"
