"""The one way in which every suite is checked, timed and reported."""

from benchmarks.harness.device import Array, Device
from benchmarks.harness.model import ANY_FORM, BEST_PEER, Call, Case, Row, Run

__all__ = ["ANY_FORM", "BEST_PEER", "Array", "Call", "Case", "Device", "Row", "Run"]
