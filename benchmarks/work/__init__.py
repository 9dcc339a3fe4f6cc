"""Calls of dindex, each with every form of it that a skilled user of a peer knows.

Whatever such a user could prepare once (ids in the peer's own dtype, compilation, constants that
follow from shapes) is left out of the timing. Allocating the result is not.
"""
