"""Benchmarks of dindex's public calls beside its peers: ``python -m benchmarks.NAME --help``.

=========== ==========================================================================
``kernels`` the headline rows on one GPU, beside CuPy, PyTorch, JAX and the copy rate
``chart``   draws the JSON that ``kernels`` wrote as an SVG
``sweep``   odd widths, dtypes, views and id patterns, to find cliffs
``latency`` tiny calls, and a fresh process's first call
``cpu``     one core beside NumPy, SciPy and numbagg; two Dask threads against one
``cluster`` graph sizes, times, bytes moved and memory, beside Dask's own way and flox
=========== ==========================================================================

Every answer is checked before it is timed. A row that raises is reported, the next one runs, and
the exit status is 1. A missed target is printed and leaves the exit status alone.
"""
