"""Open the stored pickles of sharded tables that name this module, such as those inside a model."""

from typing import Self


class SpreadRows(str):
    """Stands for rows whose workers ran an earlier version. Its text is the error of any call."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(
            cls,
            "the table was pickled by an earlier version of dindex, and a pickle holds no rows: "
            "load its checkpoint with Table.load",
        )
