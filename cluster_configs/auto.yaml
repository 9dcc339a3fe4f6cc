# One worker per visible GPU where CuPy and dask-cuda work, else workers on the CPU.
type: auto
