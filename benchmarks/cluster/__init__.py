"""Chunked jobs, beside Dask's own way and flox.

On the CPU, whatever the device:
  threads    gathers and sums on two threads, in 20 and in 200 chunks
  chunks     a small scatter beside Dask's assignment, and first and last in 1,000 chunks
  step-20    a graph network's step as embedding_bag, with its peak memory; also step-200
  graphs     task counts and build times for a 256 GiB table, and for ten times that
  moved      bytes moved between four workers
On the device:
  worker     gathers and sums on one worker
  units      jobs on a 4 GiB table in units of x + 1; also units-ucx and units-tcp, on two workers
  spill      a 4 GiB table on workers with 1 GiB: bytes read back, and each task's peak memory
  full-card  that job and a lookup, on the config gpu as it ships, with most of the card taken
  link       chunks between two workers over TCP, beside a raw socket
  files      dindex run on Parquet and Zarr, beside its files alone; takes 12 GB of disk
  tcp, ucx   two workers, on one card if the device is the GPU

With no part named, the GPU runs the second list, and the CPU the first list and spill. A time runs
from building the graph until the result is persisted. Each part has a process of its own, which is
ended with all its workers at the time limit.
"""
