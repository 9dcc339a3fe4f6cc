"""The name that pickles of ``Segments`` from commit a5984b3 ask for, so that they fail clearly."""

import pickle


class Segments:
    def __new__(cls) -> "Segments":
        raise pickle.UnpicklingError(
            "this pickle holds dindex.Segments in the form of an earlier version: "
            "make them again from their ids, lengths or offsets"
        )
