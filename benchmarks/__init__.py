"""Benchmarks of dindex's public calls beside its peers: ``python -m benchmarks.NAME --help``.

============= ==========================================================================
``everyday``  the headline: work from real models at seeded sizes, on a GPU or one core
``kernels``   1 GiB calls on one GPU, beside CuPy, PyTorch, JAX and the copy rate
``chart``     draws the JSON that ``kernels`` wrote as an SVG
``sweep``     odd widths, dtypes, views and id patterns, to find cliffs
``latency``   tiny calls, and a fresh process's first call
``cpu``       one core beside NumPy, SciPy and numbagg; two Dask threads against one
``cluster``   graph sizes, times, bytes moved and memory, beside Dask's own way and flox
``layers``    graph layers through ``dindex.torch``, forward and backward, beside PyTorch
``table``     a training step, beside PyTorch's and an empty task's round trip
``summaries`` several reducers in one pass, and a climatology beside flox
``order``     medians and top-k of each group, beside a sort and pandas
``keys``      ``factorize`` and ``dindex run aggregate``, beside pandas, Dask and DuckDB
============= ==========================================================================

Every answer is checked before it is timed. A row that raises is reported, the next one runs, and
the exit status is 1. A missed target is printed and leaves the exit status alone.
"""
