"""Benchmarks of dindex's public calls beside its peers. ``python -m benchmarks -h`` lists them.

``suites`` declares the rows, ``work`` has the peers' forms of each call, ``inputs`` makes the data,
and ``harness`` checks, times and reports.

Every answer is checked before it is timed. A row that raises is reported, the next one runs, and
the exit status is 1. A missed target is printed and leaves the exit status alone.
"""
